//! The tables of flows and ports, which both directions use. See [`filter_common::flow`].

use filter_common::{
    application::Application,
    branchless::less,
    flow::{self, Entry, Flow, WAYS},
    proof,
    table::Table,
};

use super::summaries;
use crate::platform::{HalfWord, Tables, Word, unoptimised};

/// The set in which an entry is, or would be.
#[derive(Clone, Copy)]
pub struct FlowSet<'a> {
    tables: Tables<'a>,
    table: Table,
    pub(super) ways: &'a [Word; WAYS],
    pub(super) hash: u64,
}

impl<'a> FlowSet<'a> {
    pub fn of(tables: Tables<'a>, table: Table, flow: &Flow) -> Option<Self> {
        Self::by_hash(tables, table, flow.hash(tables.secret()))
    }

    pub(crate) fn by_hash(tables: Tables<'a>, table: Table, hash: u64) -> Option<Self> {
        Some(Self { tables, table, ways: tables.words(table, hash)?, hash })
    }

    /// Starts loading its cache line.
    pub(crate) fn prefetch(&self) {
        self.ways[0].load();
    }

    /// The entry, if it has not expired.
    pub(crate) fn find(&self, now: u32) -> Option<Found<'a>> {
        self.find_by(32, now)
    }

    /// The same, by the first `bits` of the fingerprint.
    pub(super) fn find_by(&self, bits: u32, now: u32) -> Option<Found<'a>> {
        for way in self.ways {
            let entry = Entry(way.load());
            if entry.agrees_with(self.hash, bits) && entry.expiry() > now {
                return Some(Found { way, entry });
            }
        }
        None
    }

    /// The way whose entry expires first, which is the one to replace.
    pub(super) fn oldest(&self) -> usize {
        flow::oldest(self.hash, |way| Entry(self.ways[way].load()).expiry().into())
    }

    /// Whether an entry may have been pushed out before its time.
    pub(crate) fn is_full(&self, now: u32) -> bool {
        Entry(self.ways[self.oldest()].load()).expiry() > now
    }

    /// Returns what it replaced.
    pub(crate) fn insert(&self, flag: bool, expiry: u32) -> Entry {
        // A second try, in case another CPU took the same way for another flow.
        for _ in 0..2 {
            let way = &self.ways[self.oldest()];
            let old = way.load();
            if way.replace(old, Entry::new(self.hash, flag, expiry).0) {
                summaries::include(self.tables, self.table, self.hash);
                return Entry(old);
            }
        }
        Entry(0)
    }

    /// The same, for a table whose evictions are reported.
    pub(crate) fn insert_counting(&self, flag: bool, expiry: u32, now: u32) {
        if self.insert(flag, expiry).expiry() > now {
            self.tables.count_evictions(self.table, 1);
        }
    }

    /// A proof whose set is full lies in the next one. With 100,000 proofs in a table of the default
    /// size, one set alone would forget 2 in 1,000.
    fn neighbour(&self) -> Option<Self> {
        Self::by_hash(self.tables, self.table, self.hash ^ 1)
    }

    pub(super) fn find_proof(&self, now: u32) -> Option<Found<'a>> {
        self.find(now).or_else(|| self.neighbour()?.find(now))
    }

    pub(super) fn insert_proof(&self, flag: bool, expiry: u32, now: u32) {
        let hash = self.hash ^ u64::from(self.is_full(now));
        if let Some(set) = Self::by_hash(self.tables, self.table, hash) {
            set.insert_counting(flag, expiry, now);
        }
    }

    /// Keeps a proof, and returns whether it is new. See [`proof::RENEWAL`].
    pub(crate) fn prove(&self, now: u32) -> bool {
        let (found, expiry) = (self.find_proof(now), now + proof::PROOF_IDLE);
        match &found {
            Some(it) if it.entry.expiry() + proof::RENEWAL <= expiry => it.renew(true, expiry),
            Some(_) => {}
            None => self.insert_proof(false, expiry, now),
        }
        found.is_none()
    }

    /// The flow time since which a proof has held, or `u32::MAX` if there is none.
    pub(crate) fn proven_since(&self, now: u32) -> u32 {
        // Jumps in the second set too would double the verifier's work on all that follows.
        let if_live = |entry: Entry| {
            entry.0
                * (less((entry.0 ^ self.hash) >> 32, 1) & less(now.into(), entry.expiry().into()))
        };
        let in_neighbour = || {
            let ways =
                self.neighbour().map(|it| it.ways.iter().map(|way| if_live(Entry(way.load()))));
            ways.map_or(0, |it| it.fold(0, |found, entry| unoptimised(found | entry)))
        };
        match self.find(now).map_or_else(in_neighbour, |it| it.entry.0) {
            0 => u32::MAX,
            entry => proof::proven_since(Entry(entry)),
        }
    }

    /// Keeps an entry for `idle` from now. Returns whether it is new.
    pub fn renew_or_insert(&self, idle: u32, now: u32) -> bool {
        let found = self.find(now);
        match &found {
            Some(found) => found.renew(false, now + idle),
            None => self.insert_counting(false, now + idle, now),
        }
        found.is_none()
    }
}

pub(crate) struct Found<'a> {
    way: &'a Word,
    pub entry: Entry,
}

impl Found<'_> {
    /// Writes at most once a second for a busy flow.
    pub fn renew(&self, flag: bool, expiry: u32) {
        self.rewrite(self.entry.0, flag, expiry);
    }

    /// Returns false if another CPU has changed the entry.
    pub fn remove(&self) -> bool {
        self.way.replace(self.entry.0, 0)
    }

    pub fn rewrite(&self, hash: u64, flag: bool, expiry: u32) {
        let renewed = Entry::new(hash, flag, expiry);
        if renewed != self.entry {
            // Losing the race means that the entry was renewed or replaced just now.
            self.way.replace(self.entry.0, renewed.0);
        }
    }
}

/// What is known of a local port. Traffic cannot push any of it out. Times are flow time.
///
/// Each field stands by itself. What is lost in a race for one is written again by the next packet.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    tables: Tables<'a>,
    /// A bit for each kind of flow that has been opened from the port. A flood on a service's port
    /// stops here, and never touches the table of flows. Above those, the last application that was
    /// recognised on it.
    opened: &'a HalfWord,
    /// Until when the UDP port counts as a server's at all of the host's own addresses. Only the
    /// agent sets it.
    pub serving_until: &'a HalfWord,
    /// Until when it is crowded at some address.
    pub(crate) crowded_until: &'a HalfWord,
}

impl<'a> Port<'a> {
    const ANY_FLOW: u32 = 1;
    const GROUP_QUERY: u32 = 2;
    const APPLICATION_SHIFT: u32 = 8;

    pub fn new(tables: Tables<'a>, number: u16) -> Option<Self> {
        let [[opened, serving_until], [crowded_until, _]] =
            tables.words(Table::Ports, number.into())?.each_ref().map(Word::halves);
        Some(Self { tables, opened, serving_until, crowded_until })
    }

    pub fn set_opened(self, is_group_query: bool) {
        let group = if is_group_query { Self::GROUP_QUERY } else { 0 };
        self.opened.update(self.opened.load() | Self::ANY_FLOW | group);
    }

    /// A hint that saves looking the service up. Another address's service may have set it.
    pub(crate) fn application(self) -> Application {
        Application((self.opened.load() >> Self::APPLICATION_SHIFT) as u8)
    }

    pub(crate) fn set_application(self, application: Application) {
        let flows = self.opened.load() & (Self::ANY_FLOW | Self::GROUP_QUERY);
        self.opened.update(flows | u32::from(application.0) << Self::APPLICATION_SHIFT);
    }

    pub(crate) fn has_opened(self) -> bool {
        self.opened.load() & Self::ANY_FLOW != 0
    }

    pub(crate) fn has_asked_a_group(self) -> bool {
        self.opened.load() & Self::GROUP_QUERY != 0
    }

    /// The entry of a flow that this host opened from the port.
    pub(crate) fn find_opened(self, flow: &Flow, now: u32) -> Option<Found<'a>> {
        self.has_opened().then_some(())?;
        FlowSet::of(self.tables, Table::OpenedFlows, flow)?.find(now)
    }
}
