//! Step 6, second half, for a rule with subnet or total limits or a ban.
//!
//! All of it is out of line, so that other rules pay nothing for it. Each step is a function of
//! its own, because together they would not fit the stack.

mod bans;
mod buckets;
mod case;
mod challenge;
mod hints;
mod limits;
mod segments;
mod survey;
mod total;

use core::ops::ControlFlow;

use filter_common::{
    branchless::opaque,
    rank::Rank,
    verdict::{Decision, Reason},
};

use self::{
    case::{Case, Pass},
    hints::Outlook,
    limits::Answer,
    survey::Survey,
};
use super::{Arrival, out_of_line};

#[inline(always)]
pub fn decide(arrival: &Arrival, slot: u16, is_proxy: bool, is_follower: bool) -> Decision {
    let rank = match (is_proxy, is_follower) {
        (true, _) => Rank::PROXY,
        (false, true) => Rank::FOLLOWER,
        (false, false) => Rank::STRAY,
    };
    Decision(defend(arrival, Case::new(slot).ranked(rank).0))
}

out_of_line! {
    fn defend(arrival, case) -> u32 {
        let mut case = Case(case);
        if case.rank() == Rank::STRAY {
            case = match screen(arrival, case) {
                ControlFlow::Continue(ranked) => ranked,
                ControlFlow::Break(decision) => return decision.0,
            };
        }
        // The barrier leaves only the case itself to keep, and so the stack small.
        meet_limits(arrival, Case(opaque(case.0))).0
    }
}

/// Ranks a source's packet, unless something decides it before its limits do.
#[inline(always)]
fn screen(arrival: &Arrival, case: Case) -> ControlFlow<Decision, Case> {
    let banned = |case: Case| ControlFlow::Break(Decision::new(case.slot(), Reason::Banned));
    let survey = Survey::of(arrival, case);
    if survey.is_banned() {
        return banned(case);
    }
    let mut case = case.ranked(match survey.rank() {
        rank @ (Rank::STRAY | Rank::FAMILIAR) => segments::rank(arrival, case, rank)?,
        rank => rank,
    });
    if survey.is(Outlook::Pressed) {
        if case.rank().is_lowest() {
            let answer = total::meet(arrival, case);
            if answer != Answer::ADMITTED {
                return ControlFlow::Break(refuse(arrival, case, answer));
            }
            // A second look would count it twice towards the pressure.
            case = case.in_pass(Pass::Take);
        }
        if case.defence(arrival).ladder.after != 0 && bans::is_banned(arrival, case.0) != 0 {
            return banned(case);
        }
    }
    ControlFlow::Continue(if survey.is(Outlook::Calm) {
        case.in_pass(Pass::LookAndTake)
    } else {
        case
    })
}

/// Charges every bucket that the packet meets, or none.
#[inline(always)]
fn meet_limits(arrival: &Arrival, case: Case) -> Decision {
    let sweep = #[inline(always)]
    |case: Case| {
        let is_proxy = case.rank() == Rank::PROXY;
        let narrow = if is_proxy { Answer::ADMITTED } else { buckets::meet(arrival, case) };
        if narrow == Answer::ADMITTED { total::meet(arrival, case) } else { narrow }
    };
    let mut answer = if case.is(Pass::Look) { sweep(case) } else { Answer::ADMITTED };
    if answer == Answer::ADMITTED {
        answer = sweep(if case.is(Pass::Look) { case.in_pass(Pass::Take) } else { case });
        if answer != Answer::ADMITTED {
            // It was not looked at first, or another CPU has taken the last tokens since.
            sweep(case.in_pass(Pass::Refund).at(answer.index()));
        }
    }
    if answer != Answer::ADMITTED {
        return refuse(arrival, case, answer);
    }
    if case.rank() == Rank::ANSWERED || case.rank() == Rank::REPEATED {
        challenge::spend_cookie(arrival, 0);
    }
    Decision::new(case.slot(), Reason::WithinLimits)
}

#[inline(always)]
fn refuse(arrival: &Arrival, case: Case, answer: Answer) -> Decision {
    let case = case.at(answer.index());
    if answer.is_for_rank() && case.rank().is_unvouched() {
        return Decision(challenge::challenge(arrival, case.0));
    }
    if case.index() == 0 && case.defence(arrival).ladder.after != 0 {
        bans::strike(arrival, case.0);
    }
    case.refusal(arrival)
}
