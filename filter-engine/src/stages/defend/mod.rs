//! The stage for a rule with subnet, destination or total limits, `open` or a ban. It ranks the sender, charges the
//! limits, and challenges or bans where they refuse.

mod bans;
pub mod challenges;
pub mod connections;
pub mod datagrams;
pub mod hints;
pub mod limits;
pub mod open;
pub mod source;
mod state;
pub mod totals;

use core::ops::ControlFlow::{self, Break, Continue};

use filter_common::{
    generation::{MAX_LIMITS, Stage},
    limit::LimitSet,
    rank::Rank,
    verdict::{Decision, Reason},
};

pub use self::state::{Order, State};
use super::{
    handover::{Match, Response, Step},
    shed,
};
use crate::{
    parse::Role,
    steps::context::Context,
    tables::token_bucket::{look_at_all, take_from_all},
};

/// Why the packet is not admitted.
enum Refusal {
    For(Decision),
    /// The index of a limit.
    ByLimit(u8),
}

pub fn run(cx: &Context, rule: Match, state: &mut State, response: &mut Response) -> Step {
    match admit(cx, rule, state) {
        Continue(()) => {
            if state.was_refused && cx.packet.is_syn() && state.defence(cx).bans() {
                bans::withdraw_strike(cx, state);
            }
            let next = Step::admitted(cx, cx.generation.rule(rule.slot), rule);
            // The autopilot ranks the sender again, and must find its challenge unspent.
            if rule.is_proxy || matches!(next, Step::Stage(Stage::Protect)) {
                return next;
            }
            let next = datagrams::skip_recording(cx, state, next);
            record_admitted(cx, state);
            next
        }
        Break(Refusal::For(decision)) => Step::Decided(decision),
        Break(Refusal::ByLimit(index)) => {
            state.limit = index;
            let refusal = state.limit(cx).map_or(Reason::NoRule.into(), |it| it.refusal);
            if state.defence(cx).totals.contains(index) && shed::may_follow(cx, &state.sender) {
                totals::remember_refusal(cx, state);
            }
            if challenges::is_due(cx, state) {
                return challenges::challenge(
                    cx,
                    state,
                    refusal,
                    response,
                    challenges::record_challenge,
                );
            }
            if index == 0 && state.defence(cx).bans() && bans::completes_offence(cx, state) {
                bans::impose_ban(cx, state);
            }
            Step::Decided(refusal)
        }
    }
}

pub fn record_admitted(cx: &Context, state: &mut State) {
    if state.sender.rank == Rank::ANSWERED || state.sender.rank == Rank::REPEATED {
        challenges::spend_cookie(cx);
    }
    if cx.packet.role == Role::Datagram {
        datagrams::record(cx, state);
    }
}

/// Charges every bucket that the packet meets, or none.
fn admit(cx: &Context, rule: Match, state: &mut State) -> ControlFlow<Refusal> {
    let unless_refused =
        |met: Result<(), u8>| met.map_or_else(|it| Break(Refusal::ByLimit(it)), Continue);
    let refused = |reason| Break(Refusal::For(Decision::new(rule.slot, reason)));
    if source::look_up(cx, rule, state) {
        return refused(Reason::Banned);
    }
    totals::find_destination(cx, state);
    if let Some(decision) = open::meet(cx, state) {
        return Break(Refusal::For(decision));
    }
    if matches!(state.sender.rank, Rank::STRAY | Rank::FAMILIAR) {
        if connections::is_connected(cx, state) {
            state.sender.rank = Rank::CONNECTED;
        } else if challenges::is_answer(cx, state) {
            return refused(Reason::ChallengeAnswer);
        }
    }

    let all = state.limits(cx);
    let mut to_look_at = if state.order == Order::LookFirst { all } else { LimitSet::NONE };
    if state.order == Order::TotalsFirst {
        if state.sender.rank.is_lowest() {
            let totals = all.and(state.defence(cx).totals);
            unless_refused(look_at_all::<MAX_LIMITS>(totals, limits::meeting(cx, state)))?;
        } else if state.sender.is_in_session() {
            // The flood is not theirs, so a refusal is unlikely.
            state.order = Order::TakeAtOnce;
        } else {
            to_look_at = all;
        }
        if source::is_banned(cx, state) {
            return refused(Reason::Banned);
        }
    }
    unless_refused(look_at_all::<MAX_LIMITS>(to_look_at, limits::meeting(cx, state)))?;
    unless_refused(take_from_all::<MAX_LIMITS>(all, limits::meeting(cx, state)))
}
