//! Reads what each destination has had. See [`filter_common::destination`].

use std::{collections::HashMap, net::IpAddr};

use anyhow::Result;
use filter_common::{table::Table, verdict::Count};
use filter_engine::tables::destinations;

use super::{Filter, counter_maps::sum};
use crate::{
    policy::Policy,
    range::AddressRange,
    stats::{Stats, Verdicts},
};

const TABLES: [Table; 2] = [Table::DestinationCounts, Table::RecentDestinations];

impl Filter {
    /// The part of [`Self::stats`] that was addressed to a range.
    pub(crate) fn stats_to(&self, policy: &Policy, range: AddressRange) -> Result<Stats> {
        let mut counts = HashMap::<u16, Vec<Count>>::new();
        for ((_, counter), count) in self.destination_counts(|it| range.contains(it))? {
            counts.entry(counter).or_default().push(count);
        }
        self.counters.stats(policy, |it| Ok(sum(counts.get(&it).into_iter().flatten().copied())))
    }

    pub(crate) fn destinations(&self) -> Result<HashMap<IpAddr, Verdicts>> {
        let mut all = HashMap::<_, Verdicts>::new();
        for ((address, counter), count) in self.destination_counts(|_| true)? {
            if let Some(cause) = self.counters.cause(counter) {
                all.entry(address).or_default().add(cause.verdict, count);
            }
        }
        Ok(all)
    }

    /// By address and counter.
    fn destination_counts(
        &self,
        is_wanted: impl Fn(IpAddr) -> bool,
    ) -> Result<HashMap<(IpAddr, u16), Count>> {
        let (mapped, lengths) =
            (self.map_tables(&TABLES)?, TABLES.map(|it| self.tables.length(it)));
        let read = || {
            let mut counts = HashMap::<_, Count>::new();
            for entry in destinations::entries(mapped.tables(), lengths) {
                let address = entry.key.address.to_ip(entry.key.family());
                if is_wanted(address) {
                    let count = counts.entry((address, entry.key.counter())).or_default();
                    *count = sum([*count, entry.count]);
                }
            }
            counts
        };
        // A reading misses a count that moves meanwhile, and a large one seldom moves.
        let mut counts = read();
        for (key, again) in read() {
            let count = counts.entry(key).or_default();
            *count = std::cmp::max_by_key(*count, again, |it| it.packets);
        }
        Ok(counts)
    }

    /// `heirs` gives the shared counter of each that has been freed.
    pub(super) fn relabel_destinations(&self, heirs: &HashMap<u16, u16>) -> Result<()> {
        if !heirs.is_empty() {
            let lengths = TABLES.map(|it| self.tables.length(it));
            let heir = |counter| heirs.get(&counter).copied();
            destinations::relabel(self.map_tables(&TABLES)?.tables(), lengths, heir);
        }
        Ok(())
    }
}
