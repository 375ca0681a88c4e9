//! What the limits of all scopes have in common.

use core::ops::Range;

use filter_common::{
    defence::{Defence, ScopedLimit},
    limit::{Charge, OVERDRAFT},
    rank::Rank,
};

use super::{Arrival, Case, Pass, case::limit};
use crate::{parse::Role, word::afresh};

/// Whether a limit refused, above that limit's index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Answer(pub u32);

impl Answer {
    pub const ADMITTED: Self = Self(0);
    pub const REFUSED: Self = Self(1 << 8);
    pub const OUTRANKED: Self = Self(1 << 9);

    #[inline(always)]
    pub fn index(self) -> u8 {
        self.0 as u8
    }

    /// Whether a higher rank might have been admitted.
    #[inline(always)]
    pub fn is_for_rank(self) -> bool {
        self.0 & Self::OUTRANKED.0 != 0
    }
}

/// Shows the packet to the limits in a range that apply to it, until one refuses. A refund ends at
/// the case's own limit.
#[inline(always)]
pub fn sweep(
    arrival: &Arrival,
    case: Case,
    range: impl Fn(&Defence) -> Range<u8>,
    refusal: impl Fn(&Arrival, Case, &ScopedLimit) -> Option<Answer>,
) -> Answer {
    let mut index = u64::from(range(case.defence(arrival)).start);
    loop {
        // Whatever the compiler works out ahead of the loop, it has to keep on the stack.
        let (case, arrival) =
            (Case(afresh(case.0)), &Arrival { now_ns: afresh(arrival.now_ns), ..*arrival });
        let defence = case.defence(arrival);
        let is_over = index >= range(defence).end.into()
            || (case.is(Pass::Refund) && index >= case.index().into());
        let Some(scoped) = limit(defence, index).filter(|_| !is_over) else {
            return Answer::ADMITTED;
        };
        if (scoped.syns_only == 0 || arrival.packet.role == Role::Syn)
            && let Some(answer) = refusal(arrival, case, scoped)
        {
            return Answer(answer.0 | index as u32);
        }
        index = afresh(index + 1);
    }
}

#[inline(always)]
pub fn charge(arrival: &Arrival, limit: &ScopedLimit, rank: Rank) -> Charge {
    arrival.charge(&limit.limit.rate, if rank == Rank::FOLLOWER { OVERDRAFT } else { 0 })
}
