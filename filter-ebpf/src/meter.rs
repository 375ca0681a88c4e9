//! Charging one bucket, exactly and without waiting, from any number of CPUs.

use filter_common::{
    branchless::at,
    generation::Generation,
    limit::{Charge, EPOCH_MASK, debt},
};

use crate::{
    maps,
    word::{Word, words},
};

/// A bucket's timestamp, and the epoch under which its owner knows it.
#[derive(Clone, Copy)]
pub struct Meter {
    pub full_at: &'static Word,
    pub epoch: u64,
}

impl Meter {
    /// A timestamp that never changes hands.
    #[inline(always)]
    pub fn alone(full_at: &'static Word) -> Self {
        Self { full_at, epoch: 0 }
    }

    #[inline(always)]
    fn debt(self, full_at: u64, charge: Charge) -> u64 {
        if full_at & EPOCH_MASK == self.epoch { debt(full_at, charge.now) } else { 0 }
    }

    #[inline(always)]
    pub fn owes(self, charge: Charge) -> u64 {
        self.debt(self.full_at.load(), charge)
    }

    #[inline(always)]
    pub fn admits(self, charge: Charge) -> bool {
        self.owes(charge) <= charge.headroom
    }

    /// Spends the charge if the bucket admits it. A refusal writes nothing, so under a flood the
    /// cache line stays shared between the CPUs.
    #[inline(always)]
    pub fn take(self, charge: Charge) -> bool {
        let seen = self.full_at.load();
        let owed = self.debt(seen, charge);
        if owed > charge.headroom {
            return false;
        }
        // A full bucket restarts from now. A CPU that loses this race finds that done, and adds.
        let restarted = charge.now.wrapping_add(charge.cost) | self.epoch;
        if owed == 0 && self.full_at.compare_and_swap(seen, restarted) == seen {
            return true;
        }
        // Adding cannot fail, where a compare-and-swap would need a loop with no bound.
        let before = self.full_at.fetch_add(charge.cost);
        let admitted = self.debt(before, charge) <= charge.headroom;
        if !admitted || before & EPOCH_MASK != self.epoch {
            self.refund(charge);
        }
        admitted
    }

    #[inline(always)]
    pub fn refund(self, charge: Charge) {
        self.full_at.add(charge.cost.wrapping_neg());
    }
}

/// One packet's claim on a [`Budget`](filter_common::generation::Budget), given by its number.
#[inline(always)]
pub fn budget(generation: &Generation, budget: u32, now_ns: u64) -> Option<(Meter, Charge)> {
    let [full_at, ..] = words::<8, _, _, _>(&maps::BUDGETS, budget)?;
    let rate = at(&generation.budgets, budget as usize);
    Some((Meter::alone(full_at), Charge::new(rate, 0, 0, now_ns)))
}

/// Spends one packet of a budget, if it has one left.
#[inline(always)]
pub fn spend(generation: &Generation, which: u32, now_ns: u64) -> bool {
    budget(generation, which, now_ns).is_some_and(|(meter, charge)| meter.take(charge))
}
