//! The table of UDP sessions and their identifiers. See [`filter_common::session`].

use filter_common::{
    address::{Address, Family},
    flow::{self, WAYS},
    hash::{absorb, mix},
    session::{Entry, KEPT_WAYS},
    table::Table,
};

use super::{endpoints::Endpoint, summaries};
use crate::platform::{Tables, Word};

/// The set in which an entry is, or would be. A change that loses a race is made by the next packet.
#[derive(Clone, Copy)]
pub struct SessionSet<'a> {
    tables: Tables<'a>,
    ways: &'a [Word; WAYS],
    hash: u64,
    now: u32,
}

#[derive(Clone, Copy)]
pub struct Found<'a> {
    way: &'a Word,
    pub entry: Entry,
}

/// The hash of an identifier, wherever it comes from.
pub(crate) fn id_hash(endpoint: Endpoint, [a, b, c]: [u64; 3]) -> u64 {
    mix(mix(mix(!endpoint.hash ^ a) ^ b) ^ c)
}

/// The hash of an identifier on the flow to which the server sent it.
pub fn sent_id_hash(id_hash: u64, flow_hash: u64) -> u64 {
    mix(id_hash ^ flow_hash)
}

/// A resolver asks from a new port each time.
pub(crate) fn resolver_hash(endpoint: Endpoint, (family, source): (Family, Address)) -> u64 {
    mix(absorb(endpoint.hash, family, source))
}

/// Whether there is no entry for a hash, which the summary mostly settles.
pub(crate) fn lacks(tables: Tables, hash: u64, now: u32) -> bool {
    let search = || SessionSet::of(tables, hash, now)?.find();
    summaries::lacks(tables, (Table::Sessions, hash), now, search)
}

impl<'a> SessionSet<'a> {
    pub fn of(tables: Tables<'a>, hash: u64, now: u32) -> Option<Self> {
        Some(Self { tables, ways: tables.words(Table::Sessions, hash)?, hash, now })
    }

    /// Starts loading its cache line.
    pub fn prefetch(&self) {
        self.ways[0].load();
    }

    pub fn find(self) -> Option<Found<'a>> {
        for way in self.ways {
            let entry = Entry(way.load());
            if entry.is_for(self.hash) && entry.lives(self.now) != 0 {
                return Some(Found { way, entry });
            }
        }
        None
    }

    /// Adds a candidate in place of the one that has been idle longest.
    pub fn insert(self, flags: u64) -> Option<Found<'a>> {
        let worth = |way: usize| Entry(self.ways[way].load()).worth(self.now);
        let (way, entry) =
            (&self.ways[flow::oldest(self.hash, worth)], Entry::new(self.hash, flags, self.now));
        let old = Entry(way.load());
        if old.is_kept(self.now) != 0 || !way.replace(old.0, entry.0) {
            return None;
        }
        summaries::include(self.tables, Table::Sessions, self.hash);
        if old.is_session() && old.lives(self.now) != 0 {
            self.tables.count_evictions(Table::Sessions, 1);
        }
        Some(Found { way, entry })
    }

    /// Writes an entry's next state. A session is kept from then on, if the set has room.
    pub fn update(self, found: Found, mut entry: Entry) {
        if entry == found.entry {
            return;
        }
        let kept = || self.ways.iter().map(|way| Entry(way.load()).is_kept(self.now)).sum::<u64>();
        if entry.is_session() && !entry.has(Entry::KEPT) && kept() < KEPT_WAYS {
            entry.0 |= Entry::KEPT;
        }
        found.way.replace(found.entry.0, entry.0);
    }
}

impl Found<'_> {
    pub fn set_heard(self) {
        self.way.replace(self.entry.0, self.entry.0 | Entry::HEARD);
    }
}
