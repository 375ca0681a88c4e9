//! The tables of sample and hold. See [`filter_common::churn`].

use filter_common::{
    branchless::at,
    churn::{self, NewSources, SAMPLE_GAP},
    flow::flow_time,
    table::Table,
};

use crate::platform::{self, HalfWord, Tables, Word};

/// One source at one rule.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub tables: Tables<'a>,
    pub hash: u64,
    pub now_ns: u64,
}

impl<'a> Source<'a> {
    /// `None` if the packet is to pass uncharged. Otherwise how many packets it stands for under
    /// churn, or 0 if there is none.
    pub fn weight(self) -> Option<u32> {
        if self.tables.word(Table::Churn, 0).is_none_or(|until| until.load() <= self.now_ns) {
            return Some(0);
        }
        if self.tracked_until().is_none_or(|it| it.load() > flow_time(self.now_ns)) {
            return Some(1);
        }
        let Some([sequence, ..]) = counts(self.tables) else { return Some(1) };
        let next = sequence.load() + 1;
        sequence.store(next);
        churn::is_sampled(self.hash, next).then_some(SAMPLE_GAP as u32)
    }

    pub fn track(self, debt: u64) {
        let until = churn::tracked_until(debt, self.now_ns);
        if let Some(slot) = self.tracked_until().filter(|it| it.load() < until) {
            slot.update(until);
        }
    }

    fn tracked_until(self) -> Option<&'a HalfWord> {
        let halves = self.tables.word(Table::TrackedSources, self.hash)?.halves();
        Some(at(halves, (self.hash >> 63) as usize))
    }
}

/// `weight` is the packet's [`Source::weight`].
pub fn count_new_source(tables: Tables, weight: u32, now_ns: u64) {
    let Some([_, made, ..]) = counts(tables) else { return };
    let new = NewSources(made.load()).plus(weight.max(1).into(), now_ns);
    made.store(new.0);
    if let Some(until) = new.churn_until() {
        tables.word(Table::Churn, 0).inspect(|it| it.update(until));
    }
}

/// This CPU's own, up to 256 CPUs. Beyond that a lost count only delays the start of churn.
fn counts(tables: Tables<'_>) -> Option<&[Word; 8]> {
    tables.words(Table::ChurnCounts, platform::cpu().into())
}
