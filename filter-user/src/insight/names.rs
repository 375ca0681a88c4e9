//! Counts hellos by server name, in bounded memory.

use std::collections::HashMap;

use filter_common::verdict::Verdict;

use crate::{
    samples::{Batch, SampledHello},
    stats::NameTally,
};

/// A few MB, however long the names.
const MOST: usize = 4096;

#[derive(Default)]
pub struct Names {
    /// By verdict.
    counts: HashMap<String, [u64; 3]>,
    is_estimate: bool,
}

impl Names {
    pub fn record(&mut self, batch: Batch<SampledHello>) {
        self.is_estimate |= batch.is_cut;
        for SampledHello { name, weight, cause, .. } in batch.samples {
            if self.counts.len() == MOST && !self.counts.contains_key(&name) {
                self.forget_the_lighter_half();
            }
            self.is_estimate |= weight > 1;
            self.counts.entry(name).or_default()[cause.verdict as usize] += u64::from(weight);
        }
    }

    fn forget_the_lighter_half(&mut self) {
        let mut weights: Vec<u64> = self.counts.values().map(|it| it.iter().sum()).collect();
        let median = *weights.select_nth_unstable(MOST / 2).1;
        self.counts.retain(|_, counts| counts.iter().sum::<u64>() > median);
        self.is_estimate = true;
    }

    pub fn heaviest(&self, count: usize) -> Vec<NameTally> {
        let mut all: Vec<_> = self.counts.iter().collect();
        all.sort_unstable_by_key(|(name, counts)| {
            (std::cmp::Reverse(counts.iter().sum::<u64>()), *name)
        });
        let tally = |(name, counts): (&String, &[u64; 3])| {
            let [passed, dropped, would_drop] = Verdict::ALL.map(|it| counts[it as usize]);
            NameTally {
                name: name.clone(),
                passed,
                dropped,
                would_drop,
                estimated: self.is_estimate,
            }
        };
        all.into_iter().take(count).map(tally).collect()
    }
}
