//! Taking and refunding tokens, exactly and without waiting, from any number of CPUs.

use filter_common::{
    branchless::forgotten,
    limit::{Charge, EPOCH_MASK, LimitSet, debt},
};

use crate::platform::{Word, unoptimised};

#[derive(Clone, Copy, Default, PartialEq, Eq, bytemuck::Zeroable)]
#[repr(u8)]
pub enum Pass {
    #[default]
    Look,
    Take,
    Refund,
}

/// Shows a packet to a set of `MOST` limits or fewer. The error is the first that would refuse it.
///
/// Looking first lets a refusal write nothing. Where none is likely, it can be left out.
pub fn look_at_all<const MOST: usize>(
    limits: LimitSet,
    mut meet: impl FnMut(u8, Pass) -> bool,
) -> Result<(), u8> {
    until_refused::<MOST>(limits, |index| meet(index, Pass::Look))
}

/// Charges every limit of a set, or none. The error is the one that refused.
pub fn take_from_all<const MOST: usize>(
    limits: LimitSet,
    mut meet: impl FnMut(u8, Pass) -> bool,
) -> Result<(), u8> {
    until_refused::<MOST>(limits, |index| meet(index, Pass::Take)).inspect_err(|&refusing| {
        // It was not looked at first, or another CPU has taken its last tokens since.
        let _ = until_refused::<MOST>(limits.before(refusing), |index| meet(index, Pass::Refund));
    })
}

fn until_refused<const MOST: usize>(
    limits: LimitSet,
    mut admits: impl FnMut(u8) -> bool,
) -> Result<(), u8> {
    // The barrier keeps this a loop. The verifier sees it end because it counts from a constant.
    let mut index = 0;
    while index < MOST as u64 && limits.0 >> index != 0 {
        if limits.contains(index as u8) && !admits(index as u8) {
            return Err(forgotten(index) as u8);
        }
        index = unoptimised(index + 1);
    }
    Ok(())
}

/// A bucket's timestamp, and the epoch under which its owner knows it.
#[derive(Clone, Copy)]
pub struct TokenBucket<'a> {
    pub full_at: &'a Word,
    pub epoch: u64,
}

impl<'a> TokenBucket<'a> {
    /// A timestamp that never changes hands.
    pub fn alone(full_at: &'a Word) -> Self {
        Self { full_at, epoch: 0 }
    }

    fn debt(self, full_at: u64, charge: Charge) -> u64 {
        if full_at & EPOCH_MASK == self.epoch { debt(full_at, charge.now) } else { 0 }
    }

    pub fn owes(self, charge: Charge) -> u64 {
        self.debt(self.full_at.load(), charge)
    }

    /// Returns false for a refusal.
    pub fn meet(self, pass: Pass, charge: Charge) -> bool {
        match pass {
            Pass::Look => return self.admits(charge),
            Pass::Take => return self.take(charge),
            Pass::Refund => self.refund(charge),
        }
        true
    }

    pub fn admits(self, charge: Charge) -> bool {
        self.owes(charge) <= charge.headroom
    }

    /// Spends the charge if the bucket admits it. A refusal writes nothing, so under a flood the
    /// cache line stays shared between the CPUs.
    pub fn take(self, charge: Charge) -> bool {
        let seen = self.full_at.load();
        let owed = self.debt(seen, charge);
        if owed > charge.headroom {
            return false;
        }
        // A full bucket restarts from now. A CPU that loses this race finds that done, and adds.
        let restarted = charge.now.wrapping_add(charge.cost) | self.epoch;
        if owed == 0 && self.full_at.replace(seen, restarted) {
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

    pub fn refund(self, charge: Charge) {
        self.full_at.add(charge.cost.wrapping_neg());
    }
}
