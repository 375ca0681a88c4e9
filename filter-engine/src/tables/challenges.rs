//! The table of SYNs that were challenged, or that earned a strike. See [`filter_common::challenge`].

use filter_common::{
    branchless::less,
    challenge::{Entry, Status, syn_hash},
    flow::{WAYS, oldest},
    rank::Rank,
    table::Table,
};

use crate::platform::{Tables, Word};

/// The set in which a SYN's entry is, or would be. An entry that is lost in a race costs its client
/// one more try.
#[derive(Clone, Copy)]
pub struct ChallengeSet<'a> {
    ways: &'a [Word; WAYS],
    pub hash: u64,
    now_ns: u64,
}

impl<'a> ChallengeSet<'a> {
    pub fn of(tables: Tables<'a>, flow_hash: u64, digest: u32, now_ns: u64) -> Option<Self> {
        Self::at(tables, syn_hash(flow_hash, digest), now_ns)
    }

    pub fn at(tables: Tables<'a>, hash: u64, now_ns: u64) -> Option<Self> {
        Some(Self { ways: tables.words(Table::Challenges, hash)?, hash, now_ns })
    }

    /// Starts loading its cache line.
    pub fn prefetch(&self) {
        self.ways[0].load();
    }

    /// The SYN's rank, if its source is not proven.
    pub fn rank(self) -> Rank {
        self.find().map_or(Rank::SUSPECT, |way| Entry(way.load()).rank(self.now_ns))
    }

    pub fn set_challenged(self) {
        // Under a large flood most sets have no room, and that is the quicker test.
        let is_old = |way: &Word| less(Entry::HOLD - 1, Entry(way.load()).age(self.now_ns));
        if self.ways.iter().fold(0, |any, way| any | is_old(way)) != 0 && self.find().is_none() {
            self.write(self.oldest(), Status::Challenged);
        }
    }

    /// Records the SYN anew if it is there, and says whether it was.
    pub fn renew(self) -> bool {
        self.find().map(|way| self.write(way, Status::Challenged)).is_some()
    }

    /// Says whether the SYN was there.
    pub fn remove(self) -> bool {
        self.find().map(|way| way.store(0)).is_some()
    }

    pub fn set_answered(self) {
        match self.find() {
            Some(way) if Entry(way.load()).is(Status::Spent) => {}
            Some(way) => self.write(way, Status::Answered),
            None => self.write(self.oldest(), Status::Answered),
        }
    }

    /// A host whose address was forged answers too, so an answer admits one SYN and no more.
    pub fn set_spent(self) {
        if let Some(way) = self.find() {
            self.write(way, Status::Spent);
        }
    }

    fn find(&self) -> Option<&'a Word> {
        self.ways.iter().find(|way| Entry(way.load()).is_for(self.hash, self.now_ns))
    }

    fn oldest(&self) -> &'a Word {
        &self.ways[oldest(self.hash, |way| Entry(self.ways[way].load()).youth(self.now_ns))]
    }

    fn write(&self, way: &Word, status: Status) {
        way.store(Entry::new(self.hash, status, self.now_ns).0);
    }
}
