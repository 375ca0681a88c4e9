//! What a defence's steps know of a packet, packed into the one argument that a step takes.

use filter_common::{
    branchless::opaque,
    defence::{Defence, ScopedLimit},
    rank::Rank,
    verdict::{Decision, Reason},
};

use super::Arrival;

#[derive(Clone, Copy)]
pub enum Pass {
    /// Every bucket is looked at before any is charged, so that a refusal spends nothing.
    Look,
    Take,
    Refund,
    /// Both at once, where a refusal is unlikely.
    LookAndTake,
}

/// From the top: the index of a limit, the pass, the rank, and the rule's slot.
#[derive(Clone, Copy)]
pub struct Case(pub u64);

impl Case {
    const RANK_SHIFT: u32 = 16;
    const PASS_SHIFT: u32 = 24;
    const INDEX_SHIFT: u32 = 32;

    #[inline(always)]
    pub fn new(slot: u16) -> Self {
        Self(slot.into())
    }

    #[inline(always)]
    pub fn ranked(self, rank: Rank) -> Self {
        Self(self.0 & !(0xff << Self::RANK_SHIFT) | u64::from(rank.0) << Self::RANK_SHIFT)
    }

    #[inline(always)]
    pub fn at(self, index: u8) -> Self {
        Self(u64::from(self.0 as u32) | u64::from(index) << Self::INDEX_SHIFT)
    }

    #[inline(always)]
    pub fn in_pass(self, pass: Pass) -> Self {
        Self(self.0 & !(0xff << Self::PASS_SHIFT) | (pass as u64) << Self::PASS_SHIFT)
    }

    #[inline(always)]
    pub fn slot(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    pub fn rank(self) -> Rank {
        Rank((self.0 >> Self::RANK_SHIFT) as u8)
    }

    #[inline(always)]
    pub fn is(self, pass: Pass) -> bool {
        (self.0 >> Self::PASS_SHIFT) as u8 == pass as u8
    }

    #[inline(always)]
    pub fn takes(self) -> bool {
        self.is(Pass::Take) || self.is(Pass::LookAndTake)
    }

    #[inline(always)]
    pub fn index(self) -> u8 {
        (self.0 >> Self::INDEX_SHIFT) as u8
    }

    #[inline(always)]
    pub fn defence<'a>(self, arrival: &Arrival<'a>) -> &'a Defence {
        arrival.generation.defence(self.slot())
    }

    #[inline(always)]
    pub fn limit<'a>(self, arrival: &Arrival<'a>) -> Option<&'a ScopedLimit> {
        limit(self.defence(arrival), self.index().into())
    }

    /// The decision if its limit refuses.
    #[inline(always)]
    pub fn refusal(self, arrival: &Arrival) -> Decision {
        self.limit(arrival).map_or(Reason::NoRule.into(), |it| it.limit.refusal)
    }
}

#[inline(always)]
pub fn limit(defence: &Defence, index: u64) -> Option<&ScopedLimit> {
    defence.limits.get(opaque(index) as usize)
}
