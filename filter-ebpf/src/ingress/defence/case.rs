//! What a defence's steps know of a packet, packed into the one argument that a step takes.

use filter_common::{
    branchless::opaque,
    defence::{Defence, Plan, ScopedLimit},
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
}

/// From the top: the limits that are still to be met, the pass, the rank, and the rule's slot.
#[derive(Clone, Copy)]
pub struct Case(pub u64);

impl Case {
    const RANK_SHIFT: u32 = 16;
    const PASS_SHIFT: u32 = 24;
    const PLAN_SHIFT: u32 = 28;

    #[inline(always)]
    pub fn new(slot: u16, rank: Rank, plan: Plan) -> Self {
        Self(u64::from(slot) | u64::from(rank.0) << Self::RANK_SHIFT).with(plan)
    }

    #[inline(always)]
    pub fn with(self, plan: Plan) -> Self {
        Self(opaque(self.0 & ((1 << Self::PLAN_SHIFT) - 1) | plan.0 << Self::PLAN_SHIFT))
    }

    /// It must be in the first pass.
    #[inline(always)]
    pub fn in_pass(self, pass: Pass) -> Self {
        Self(self.0 | (pass as u64) << Self::PASS_SHIFT)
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
        self.0 >> Self::PASS_SHIFT & 0xf == pass as u64
    }

    #[inline(always)]
    pub fn plan(self) -> Plan {
        Plan(self.0 >> Self::PLAN_SHIFT)
    }

    #[inline(always)]
    pub fn defence<'a>(self, arrival: &Arrival<'a>) -> &'a Defence {
        arrival.generation.defence(self.slot())
    }

    /// The next limit to meet.
    #[inline(always)]
    pub fn limit<'a>(self, arrival: &Arrival<'a>) -> Option<&'a ScopedLimit> {
        limit(self.defence(arrival), self.plan().first())
    }

    /// The decision if that limit refuses.
    #[inline(always)]
    pub fn refusal(self, arrival: &Arrival) -> Decision {
        self.limit(arrival).map_or(Reason::NoRule.into(), |it| it.limit.refusal)
    }
}

#[inline(always)]
pub fn limit(defence: &Defence, index: u64) -> Option<&ScopedLimit> {
    defence.limits.get(opaque(index) as usize)
}
