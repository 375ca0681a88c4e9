//! Records what became of a hello, and turns a refused one into a reset.

use filter_common::{
    flow::flow_time,
    hello::{Finding, NAME_QUOTA, NAME_SAMPLES, Phase},
    sample::{Pace, Tally},
    verdict::{Decision, Reason},
};

use super::{
    Arrival, Desk,
    gate::name_length,
    out_of_line,
    reading::{REFUSED, UNTIMELY, copy_name},
};
use crate::{
    answer::{self, Numbers},
    hellos::Pending,
    ingress::counting::random,
    maps,
    parse::Fragment,
    tallies,
};

/// A sequence number this far on fits no SYN cookie, so the bare ACK opens nothing.
const FAR: u32 = 1 << 30;

#[inline(always)]
pub fn conclude(arrival: &Arrival) -> u32 {
    sample_name(arrival, 0);
    if is_to_reset(arrival, 0) == 0 { remember_hello(arrival, 0) } else { reset_hello(arrival, 0) }
}

out_of_line! {
    fn is_to_reset(arrival, _) -> u32 {
        let Some(desk) = Desk::own() else { return 0 };
        if desk.finding == REFUSED {
            desk.decision = Decision::new(desk.rule, Reason::RefusedConnection);
        }
        (desk.decision.resets() && arrival.generation.gate(desk.rule).enforces != 0).into()
    }
}

out_of_line! {
    /// For a segment that goes to the server as it is.
    fn remember_hello(arrival, _) -> u32 {
        let Some(desk) = Desk::own() else { return 0 };
        remember(desk, flow_time(arrival.now_ns));
        desk.decision.0
    }
}

#[inline(always)]
fn remember(desk: &Desk, now: u32) -> Option<()> {
    let pending = Pending::by_hash(desk.flow_hash)?;
    if desk.finding != Finding::WAITING {
        pending.greet(now);
    }
    let awaited = pending.find()?;
    let progress = awaited.progress().filter(|progress| desk.speaks_for(progress))?;
    match desk.finding {
        Finding::WAITING => awaited.keep(desk.is_proven != 0, now),
        Finding::PLAIN => progress.phase = Phase::PLAIN,
        _ if desk.is_proven != 0 => awaited.forget(),
        _ => progress.phase = Phase::PASSED,
    }
    progress.passed = desk.end;
    Some(())
}

out_of_line! {
    fn reset_hello(arrival, _) -> u32 {
        let Some(desk) = Desk::own() else { return 0 };
        // Dropping it makes TCP send it again, in its turn.
        let can_reset = desk.finding != UNTIMELY && arrival.packet.fragment == Fragment::Whole;
        match can_reset.then(|| reset(arrival, desk)).flatten() {
            Some(()) => desk.decision.0,
            None => Decision::new(desk.rule, Reason::HelloDeferred).0,
        }
    }
}

#[inline(always)]
fn reset(arrival: &Arrival, desk: &Desk) -> Option<()> {
    let segment = arrival.segment()?;
    let mut numbers = Numbers::reset(segment.sequence);
    if let Some(awaited) = Pending::by_hash(desk.flow_hash)?.find()
        && let Some(progress) = awaited.progress()
        && desk.speaks_for(progress)
    {
        // Linux takes a reset only at the very byte that it expects next.
        let expected = progress.start.wrapping_add(progress.passed);
        (numbers, progress.phase) = if progress.phase == Phase::ACK_DUE {
            (Numbers::ack(expected.wrapping_add(FAR), segment.acknowledgement), Phase::RESET_DUE)
        } else {
            (Numbers::reset(expected), Phase::ACK_DUE)
        };
        awaited.keep(false, flow_time(arrival.now_ns));
    }
    answer::replace(arrival.ctx, arrival.packet, numbers)
}

out_of_line! {
    fn sample_name(arrival, _) -> u32 {
        Desk::own().and_then(|desk| sample(arrival, desk));
        0
    }
}

#[inline(always)]
fn sample(arrival: &Arrival, desk: &Desk) -> Option<()> {
    let length = match desk.finding {
        Finding::NAMED => name_length(desk)?,
        Finding::NAMELESS => 0,
        _ => return None,
    };
    let word = if desk.decision.resets() {
        tallies::word(Tally::PaceOfRefusedNames)
    } else {
        tallies::word(Tally::PaceOfPassedNames)
    };
    let pace = Pace(word.load()).at(arrival.now_ns, NAME_QUOTA);
    let weight = pace.gap(NAME_QUOTA);
    (random(weight) == 0).then(|| word.store(pace.after(weight).0))?;

    let number = tallies::word(Tally::Names).fetch_add(1);
    let place = maps::NAMES.get_ptr_mut(number as u32 % NAME_SAMPLES as u32)?;
    // SAFETY: the pointer is to a live map value, and the number gave this CPU the place.
    unsafe {
        (&raw mut (*place).number).write_volatile(0);
        let sample = &mut *place;
        (sample.time_ns, sample.weight, sample.length) = (arrival.now_ns, weight, length as u8);
        (sample.source, sample.family) = (arrival.packet.source, arrival.packet.family as u8);
        sample.counter = arrival.generation.outcome(desk.decision).counter() as u16;
        copy_name(&desk.name, &mut sample.name);
        (&raw mut (*place).number).write_volatile(number + 1);
    }
    Some(())
}
