//! The stage in which a TLS hello meets the limits of its server name. See
//! [`filter_common::hello`].

pub mod names;
mod reading;
mod state;
mod verdict;

use filter_common::{
    hello::Finding,
    verdict::{Decision, Reason},
};

pub use self::state::State;
use super::handover::{Match, Response, Step};
use crate::{parse::Fragment, steps::context::Context};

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
    (state.rule, state.is_proxy, state.decision) = (rule.slot, rule.is_proxy, passed);
    if !reading::read(cx, state) {
        return Step::Decided(passed);
    }
    match state.finding {
        Finding::WAITING | Finding::PLAIN => {}
        Finding::REFUSED => state.decision = Decision::new(rule.slot, Reason::RefusedConnection),
        _ => names::judge(cx, state, state.name_length()),
    }
    verdict::conclude(cx, state, response)
}
