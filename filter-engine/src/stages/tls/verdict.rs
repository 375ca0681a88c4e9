//! Records what became of a hello, and has a refused one turned into a reset.

use filter_common::{
    generation::{BLOCKED_NAMES, Stage},
    hello::{Finding, Phase},
    sample::{HELLO_QUOTA, HelloSample, Pace, Sampling},
    table::Table,
    verdict::{Decision, Reason},
};

use super::state::State;
use crate::{
    parse::Fragment,
    platform::{subprogram, write_words},
    stages::handover::{Response, ResponseKind, Step},
    steps::{context::Context, counting::random},
    tables::samples,
};

/// A sequence number this far on fits no SYN cookie, so the bare ACK opens nothing.
const FAR: u32 = 1 << 30;

pub fn conclude(cx: &Context, state: &mut State, response: &mut Response) -> Step {
    if state.is_followed() {
        sample_hello(cx, state);
    }
    let owner = if state.decision.rule() == BLOCKED_NAMES { BLOCKED_NAMES } else { state.rule };
    let enforces = state.finding == Finding::REFUSED || cx.generation.section(owner).enforces != 0;
    if !state.decision.resets() || !enforces {
        record_hello(cx, state);
        return Step::Decided(state.decision);
    }
    // Dropping it makes TCP send it again, in its turn.
    let deferred = Decision::new(state.rule, Reason::HelloDeferred);
    if state.finding == Finding::UNTIMELY || cx.packet.fragment != Fragment::Whole {
        return Step::Decided(deferred);
    }
    (response.if_sent, response.otherwise) = (state.decision, deferred);
    prepare_reset(cx, state, response);
    Step::Stage(Stage::Respond)
}

subprogram!(
    /// For a segment that goes to the server as it is.
    fn record_hello(cx: &Context, state: &mut State) {
        let (hello, now) = (state.hello(cx), cx.flow_time());
        if state.finding != Finding::WAITING {
            hello.set_past(now);
        }
        let Some(pending) = hello.pending().filter(|_| state.speaks_for_connection()) else {
            return;
        };
        match state.finding {
            Finding::WAITING => pending.keep(state.is_proven, now),
            Finding::PLAIN => state.progress.phase = Phase::PLAIN,
            _ if state.is_proven => return pending.forget(),
            _ => state.progress.phase = Phase::PASSED,
        }
        state.progress.passed = state.end;
        pending.set_progress(state.progress);
    }
);

subprogram!(
    fn prepare_reset(cx: &Context, state: &mut State, response: &mut Response) {
        let Some(segment) = cx.segment() else { return };
        let mut numbers = (ResponseKind::Reset, segment.sequence, 0);
        if let Some(pending) = state.hello(cx).pending().filter(|_| state.speaks_for_connection()) {
            let progress = &mut state.progress;
            // Linux takes a reset only at the very byte that it expects next.
            let expected = progress.start.wrapping_add(progress.passed);
            (numbers, progress.phase) = if progress.phase == Phase::ACK_DUE {
                (
                    (ResponseKind::Ack, expected.wrapping_add(FAR), segment.acknowledgement),
                    Phase::RESET_DUE,
                )
            } else {
                ((ResponseKind::Reset, expected, 0), Phase::ACK_DUE)
            };
            pending.set_progress(*progress);
            pending.keep(false, cx.flow_time());
        }
        (response.kind, response.sequence, response.acknowledgement) = numbers;
    }
);

subprogram!(
    fn sample_hello(cx: &Context, state: &State) {
        let is_refused = state.decision.resets();
        let kind =
            if is_refused { Sampling::PaceOfRefusedHellos } else { Sampling::PaceOfPassedHellos };
        let Some(word) = cx.tables().word(Table::Sampling, kind as u64) else { return };
        let pace = Pace(word.load()).at(cx.now_ns(), HELLO_QUOTA);
        let weight = pace.gap(HELLO_QUOTA);
        if random(weight) != 0 {
            return;
        }
        word.store(pace.after(weight).0);
        samples::HELLOS.write(cx.tables(), |[_, rest @ ..]| {
            let Some((header, name)) = rest.split_first_chunk::<4>() else { return };
            let sample = HelloSample {
                time_ns: cx.now_ns(),
                source: cx.packet.source,
                weight,
                counter: cx.generation.outcome(state.decision).counter,
                length: state.name_length() as u8,
                family: cx.packet.family as u8,
            };
            write_words(header, sample);
            name.iter().zip(&state.name).for_each(|(to, &from)| to.store(from));
        });
    }
);
