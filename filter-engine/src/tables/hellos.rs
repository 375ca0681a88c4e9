//! The tables of connections whose hello is pending or past, which both directions use. See
//! [`filter_common::hello`].

use filter_common::{
    branchless::{at, opaque},
    flow::{Entry, Flow, TCP_IDLE, WAYS},
    hello::{AWAITED, HALF_READ, Progress},
    table::Table,
};

use super::flows::FlowSet;
use crate::platform::{Tables, Word, read_words, write_words};

/// A connection, as these tables know it.
#[derive(Clone, Copy)]
pub struct Hello<'a> {
    pub tables: Tables<'a>,
    pub flow_hash: u64,
}

impl<'a> Hello<'a> {
    pub fn of(tables: Tables<'a>, flow: &Flow) -> Self {
        Self { tables, flow_hash: flow.hash(tables.secret()) }
    }

    fn set_in(self, table: Table) -> Option<FlowSet<'a>> {
        FlowSet::by_hash(self.tables, table, self.flow_hash)
    }

    pub fn is_pending(self) -> bool {
        let is_own = |way: &Word| Entry(way.load()).is_for(self.flow_hash);
        self.set_in(Table::PendingHellos).is_some_and(|set| set.ways.iter().any(is_own))
    }

    pub fn pending(self) -> Option<Pending<'a>> {
        let ways = self.set_in(Table::PendingHellos)?.ways;
        let way = ways.iter().position(|way| Entry(way.load()).is_for(self.flow_hash))?;
        self.in_way(ways, opaque(way as u64) as usize)
    }

    /// Never takes the way of a hello that is half read, whose rest would then pass unseen.
    pub fn claim(self, now: u32) -> Option<Pending<'a>> {
        let set = self.set_in(Table::PendingHellos)?;
        let pending = self.in_way(set.ways, set.oldest())?;
        let old = Entry(pending.entry.load());
        if old.flag() && old.expiry() > now {
            return None;
        }
        self.tables.estimate_eviction(Table::PendingHellos, self.flow_hash, || old.expiry() > now);
        // An entry that is lost in a race only leaves its hello unfollowed.
        pending.keep(false, now);
        Some(pending)
    }

    fn in_way(self, ways: &'a [Word; WAYS], way: usize) -> Option<Pending<'a>> {
        let index = self.flow_hash.wrapping_mul(WAYS as u64) + way as u64;
        let progress = self.tables.words::<8>(Table::HelloProgress, index)?.first_chunk()?;
        Some(Pending { flow_hash: self.flow_hash, entry: at(ways, way), progress })
    }

    /// `None` if there is no table to tell.
    pub fn is_past(self) -> Option<bool> {
        Some(self.set_in(Table::PastHellos)?.find(0).is_some())
    }

    pub fn set_past(self, now: u32) {
        if let Some(set) = self.set_in(Table::PastHellos).filter(|set| set.find(0).is_none()) {
            set.insert(false, now + TCP_IDLE);
        }
    }

    pub fn clear_past(self) {
        self.set_in(Table::PastHellos).and_then(|set| set.find(0)).map(|found| found.remove());
    }
}

/// A connection whose hello is awaited.
#[derive(Clone, Copy)]
pub struct Pending<'a> {
    flow_hash: u64,
    entry: &'a Word,
    progress: &'a [Word; size_of::<Progress>() / 8],
}

impl Pending<'_> {
    /// Only the connection's own packets come here, so two at once can confuse nothing but it.
    pub fn progress(self) -> Progress {
        read_words(self.progress)
    }

    pub fn set_progress(self, progress: Progress) {
        write_words(self.progress, progress);
    }

    pub fn has_expired(self, now: u32) -> bool {
        Entry(self.entry.load()).expiry() <= now
    }

    pub fn keep(self, is_half_read: bool, now: u32) {
        let expiry = now + if is_half_read { HALF_READ } else { AWAITED };
        self.entry.store(Entry::new(self.flow_hash, is_half_read, expiry).0);
    }

    pub fn forget(self) {
        self.entry.store(0);
    }
}
