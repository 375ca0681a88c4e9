//! The table of bans. See [`filter_common::ban`].

use filter_common::{
    address::{Address, Family},
    ban::{self, Ban, WAYS},
    branchless::{at, min, opaque},
    table::Table,
};

use crate::platform::{Tables, Word, read_words, write_words};

/// Each way is a tag, which is 0 if the way is free, and a [`Ban`].
type Ways = [[Word; 2]; WAYS];

fn ways(tables: Tables<'_>, table: Table, hash: u64) -> Option<&Ways> {
    tables.words::<8>(table, hash)?.as_chunks().0.as_array()
}

/// The set in which a source's ban by one rule is, or would be.
#[derive(Clone, Copy)]
pub struct BanSet<'a> {
    tables: Tables<'a>,
    ways: &'a Ways,
    hash: u64,
    tag: u64,
}

impl<'a> BanSet<'a> {
    /// `salt` is that of the rule's ladder, and `source` is masked.
    pub fn of(tables: Tables<'a>, salt: u64, family: Family, source: Address) -> Option<Self> {
        let hash = ban::hash(salt, family, source);
        Some(Self {
            tables,
            ways: ways(tables, Table::Bans, hash)?,
            hash,
            tag: ban::tag(hash, salt),
        })
    }

    /// Starts loading its cache line.
    pub(crate) fn prefetch(&self) {
        self.ways[0][0].load();
    }

    pub(crate) fn find(&self) -> Option<&'a Word> {
        self.ways.iter().find(|[tag, _]| tag.load() == self.tag).map(|[_, ban]| ban)
    }

    /// The way whose ban ends first.
    fn weakest(&self) -> usize {
        let end = |way: usize| (self.ways[way][1].load() >> 8) * WAYS as u64 + way as u64;
        opaque(min(min(end(0), end(1)), min(end(2), end(3)))) as usize % WAYS
    }

    /// Takes over the weakest way, and returns its ban, which is cleared.
    pub(crate) fn claim(&self, source: Address, now_ns: u64) -> Option<&'a Word> {
        let way = self.weakest();
        let addresses = ways(self.tables, Table::BannedAddresses, self.hash)?;
        let [tag, ban] = at(self.ways, way);
        tag.replace(tag.load(), self.tag).then_some(())?;
        if Ban(ban.load()).until_ns() > now_ns {
            self.tables.count_evictions(Table::Bans, 1);
        }
        ban.store(0);
        write_words(at(addresses, way), source);
        Some(ban)
    }

    /// Puts back a ban that is missing, unless its place has gone to a later one.
    pub fn restore(&self, source: Address, ban: Ban, now_ns: u64) {
        if self.find().is_none()
            && Ban(self.ways[self.weakest()][1].load()) < ban
            && let Some(word) = self.claim(source, now_ns)
        {
            word.store(ban.0);
        }
    }
}

/// A way that is in use. If a packet is taking it over, the tag does not fit the source.
pub struct Stored<'a> {
    way: &'a [Word; 2],
    pub tag: u64,
    pub ban: Ban,
    pub source: Address,
}

impl<'a> Stored<'a> {
    pub fn in_set(tables: Tables<'a>, index: u64) -> impl Iterator<Item = Self> {
        let both =
            ways(tables, Table::Bans, index).zip(ways(tables, Table::BannedAddresses, index));
        both.into_iter().flat_map(|(ways, sources)| ways.iter().zip(sources)).filter_map(
            |(way, source)| {
                let [tag, ban] = read_words(way);
                (tag != 0).then(|| Self { way, tag, ban: Ban(ban), source: read_words(source) })
            },
        )
    }

    pub fn remove(&self) {
        if self.way[0].replace(self.tag, 0) {
            self.way[1].replace(self.ban.0, 0);
        }
    }
}
