//! The state that packets share, and how any number of CPUs change it without waiting.
//! [`filter_common::table`] lists the tables.

pub(crate) mod applications;
pub mod bans;
pub(crate) mod buckets;
pub(crate) mod challenges;
pub(crate) mod churn;
pub mod destinations;
pub mod endpoints;
pub mod flows;
pub(crate) mod hellos;
pub mod open;
pub mod proofs;
pub mod samples;
pub mod services;
pub mod sessions;
pub(crate) mod summaries;
pub(crate) mod timings;
pub(crate) mod token_bucket;
pub(crate) mod totals;
pub(crate) mod usage;

use filter_common::table::Table;

use crate::platform::{Tables, Word};

impl<'a> Tables<'a> {
    /// For a table whose elements are one word.
    pub fn word(self, table: Table, hash: u64) -> Option<&'a Word> {
        self.words(table, hash).map(|[word]| word)
    }

    fn count_evictions(self, table: Table, count: u64) {
        if let Some(evictions) = self.word(Table::Evictions, table as u64) {
            evictions.add(count);
        }
    }

    /// For a table in which every packet of a flood evicts. Only one hash in 64 writes the count.
    fn estimate_eviction(self, table: Table, hash: u64, evicts: impl Fn() -> bool) {
        if hash >> 58 == 0 && evicts() {
            core::hint::cold_path();
            self.count_evictions(table, 64);
        }
    }
}
