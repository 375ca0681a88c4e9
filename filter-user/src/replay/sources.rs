//! Counts by source, in bounded memory.

use std::{cmp::Reverse, collections::HashMap, net::IpAddr};

use serde::Serialize;

use super::trial::Counts;
use crate::{policy::PrefixLengths, range::AddressRange};

/// Fills a hash table of 131,072 places.
const MAX_TRACKED: usize = 114_000;
const MAX_REPORTED: usize = 1000;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Source {
    pub address: AddressRange,
    pub packets: u64,
    #[serde(flatten)]
    pub counts: Counts,
    /// The same packets under the second policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Counts>,
}

#[derive(Debug, Serialize)]
pub struct Ranking {
    /// Those that lost the most come first, and then those that sent the most.
    pub top: Vec<Source>,
    /// How many more there were, at least.
    pub others: usize,
    /// Whether light sources were forgotten on the way, which makes each count a lower bound.
    pub estimated: bool,
}

#[derive(Default)]
pub struct Sources {
    tracked: HashMap<AddressRange, Source>,
    estimated: bool,
}

impl Sources {
    /// Counts a packet, whose verdicts the caller adds.
    pub fn count(&mut self, sender: IpAddr) -> &mut Source {
        let address = PrefixLengths::SOURCE.around(sender);
        if self.tracked.len() >= MAX_TRACKED && !self.tracked.contains_key(&address) {
            self.forget_the_lighter_half();
        }
        let new = || Source { address, packets: 0, counts: Counts::default(), against: None };
        let source = self.tracked.entry(address).or_insert_with(new);
        source.packets += 1;
        source
    }

    fn forget_the_lighter_half(&mut self) {
        let mut weights: Vec<_> = self.tracked.values().map(|it| it.packets).collect();
        let median = *weights.select_nth_unstable(MAX_TRACKED / 2).1;
        // Removing in place would leave marks in the table that make it grow.
        let kept: Vec<_> = self.tracked.drain().filter(|it| it.1.packets > median).collect();
        self.tracked.extend(kept);
        self.estimated = true;
    }

    pub fn rank_by(self, weight: impl Fn(&Source) -> u64) -> Ranking {
        let mut top: Vec<_> = self.tracked.into_values().collect();
        top.sort_unstable_by_key(|it| (Reverse((weight(it), it.packets)), it.address));
        let others = top.len().saturating_sub(MAX_REPORTED);
        top.truncate(MAX_REPORTED);
        Ranking { top, others, estimated: self.estimated }
    }
}
