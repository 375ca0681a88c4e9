//! The stage in which a TLS hello meets the limits of its server name. See
//! [`filter_common::hello`].

mod ceiling;
pub mod names;
mod reading;
mod state;
mod verdict;

use filter_common::{
    generation::NO_RULE,
    hello::Finding,
    verdict::{Decision, Reason},
};

pub use self::state::State;
use super::handover::{Match, Response, Step};
use crate::{parse::Fragment, steps::context::Context};

/// The slot whose sections a hello meets. Unless its rule reads hellos, it has come for the autopilot
/// or the block list.
pub fn slot_for(cx: &Context, rule: Match) -> u16 {
    if cx.generation.rule(rule.slot).reads_hellos == 0 { NO_RULE } else { rule.slot }
}

/// For a packet that its rule would pass.
pub fn run(cx: &Context, rule: Match, state: &mut State, response: &mut Response) -> Step {
    let passed = cx.generation.rule(rule.slot).decision;
    let is_bare = cx.packet.fragment == Fragment::Whole
        && cx.segment().is_some_and(|it| it.data_length(cx.packet) == 0);
    if cx.packet.is_syn() {
        reading::await_hello(cx);
    }
    if is_bare {
        return Step::Decided(passed);
    }
    (state.rule, state.is_proxy, state.decision) = (slot_for(cx, rule), rule.is_proxy, passed);
    state.is_watched = cx.generation.rule(rule.slot).is_watched != 0;
    if !reading::read(cx, state) {
        return Step::Decided(passed);
    }
    match state.finding {
        Finding::WAITING | Finding::PLAIN => {}
        Finding::REFUSED => state.decision = Decision::new(state.rule, Reason::RefusedConnection),
        _ => names::judge(cx, state, state.name_length()),
    }
    verdict::conclude(cx, state, response)
}
