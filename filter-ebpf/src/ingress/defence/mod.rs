//! Step 6, second half, for a rule with subnet or total limits or a ban.
//!
//! All of it is out of line, so that other rules pay nothing for it. Each step is a function of
//! its own, because together they would not fit the stack.

mod bans;
mod case;
mod challenge;
mod limits;
mod standing;
mod total;

use filter_common::{
    branchless::at,
    defence::Plan,
    rank::Rank,
    verdict::{Decision, Reason},
};

use self::{
    case::{Case, Pass},
    limits::{ADMITTED, OUTRANKED},
};
use super::{Arrival, out_of_line};
use crate::parse::Role;

const IS_PROXY: u64 = 1 << 16;
const IS_FOLLOWER: u64 = 1 << 17;

/// A follower is a later fragment of an admitted datagram.
#[inline(always)]
pub fn decide(arrival: &Arrival, slot: u16, is_proxy: bool, is_follower: bool) -> Decision {
    let flags = u64::from(is_proxy) * IS_PROXY + u64::from(is_follower) * IS_FOLLOWER;
    Decision(defend(arrival, u64::from(slot) | flags))
}

out_of_line! {
    fn defend(arrival, argument) -> u32 {
        let slot = argument as u16;
        let defence = arrival.generation.defence(slot);
        let rank = if argument & IS_FOLLOWER != 0 {
            Rank::FOLLOWER
        } else if argument & IS_PROXY != 0 {
            Rank::PROXY
        } else if defence.ladder.after != 0 && bans::is_banned(arrival, slot.into()) != 0 {
            return Decision::new(slot, Reason::Banned).0;
        } else {
            match standing::rank(arrival, slot.into()) {
                standing::ANSWERS_CHALLENGE => return Decision::new(slot, Reason::ChallengeAnswer).0,
                rank => Rank(rank as u8),
            }
        };
        let plans = at(&arrival.generation.defence(slot).plans, usize::from(argument & IS_PROXY != 0));
        let plan = *at(plans, usize::from(arrival.packet.role == Role::Syn));
        meet_limits(arrival, Case::new(slot, rank, plan)).0
    }
}

/// Charges every bucket of the case's plan, or none.
#[inline(always)]
fn meet_limits(arrival: &Arrival, whole: Case) -> Decision {
    const ALL: Plan = Plan(0);

    let (mut answer, mut left) = sweep(arrival, whole, ALL);
    if answer == ADMITTED {
        (answer, left) = sweep(arrival, whole.in_pass(Pass::Take), ALL);
        if answer != ADMITTED {
            // Another CPU took the last tokens since they were looked at.
            sweep(arrival, whole.in_pass(Pass::Refund), left);
        }
    }
    let case = whole.with(left);
    if answer == ADMITTED {
        if case.rank() == Rank::ANSWERED || case.rank() == Rank::REPEATED {
            challenge::spend_cookie(arrival, 0);
        }
        return Decision::new(case.slot(), Reason::WithinLimits);
    }
    if answer == OUTRANKED && case.rank().is_unvouched() {
        return Decision(challenge::challenge(arrival, case.0));
    }
    if case.plan().first() == 0 && case.defence(arrival).ladder.after != 0 {
        bans::strike(arrival, case.0);
    }
    case.refusal(arrival)
}

/// Meets limits until one refuses or only `end` is left. Returns the last answer, and what is left.
#[inline(always)]
fn sweep(arrival: &Arrival, mut case: Case, end: Plan) -> (u32, Plan) {
    while !case.plan().is_empty() && case.plan() != end {
        match limits::meet(arrival, case) {
            ADMITTED => case = case.with(case.plan().rest()),
            answer => return (answer, case.plan()),
        }
    }
    (ADMITTED, end)
}
