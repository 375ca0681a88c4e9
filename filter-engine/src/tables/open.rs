//! The records and counts of open connections. See [`filter_common::open`].

use filter_common::{
    address::{Address, Family},
    branchless::at,
    flow::{self, Entry, WAYS},
    generation::Generation,
    hash::{absorb, mix},
    open::{Count, Position, SCOPES_PER_RECORD},
    table::Table,
};

use crate::platform::{Tables, Word};

/// How often a change to a count is tried. The agent corrects one that is lost.
const TRIES: usize = 3;

/// The count of one source, one subnet, one destination or all, under one rule.
#[derive(Clone, Copy)]
pub struct Counter<'a> {
    ways: &'a [Word; WAYS],
    hash: u64,
    now: u32,
}

impl<'a> Counter<'a> {
    /// `None` if the rule has no limit in that scope, or none for a proxy. It comes with the limit.
    pub fn of(
        tables: Tables<'a>,
        generation: &Generation,
        (slot, is_proxy): (u16, bool),
        scope: usize,
        [(family, source), destination]: [(Family, Address); 2],
        now: u32,
    ) -> Option<(Self, u32)> {
        let defence = generation.defence(slot);
        let prefix = |salt, masks| absorb(salt, family, source.masked(family, masks));
        let (hash, limit) = match scope {
            0 | 1 if is_proxy => return None,
            0 => (prefix(defence.source_salt, &generation.rule(slot).source_mask), defence.open[0]),
            1 => (prefix(defence.subnet_salt, &defence.subnet_mask), defence.open[1]),
            2 => (!defence.source_salt, defence.open[2]),
            _ => {
                let (family, address) = destination;
                let prefix = address.masked(family, &defence.destination_mask);
                (absorb(!defence.subnet_salt, family, prefix), defence.open[3])
            }
        };
        let hash = mix(hash);
        (limit != 0).then_some(())?;
        Some((Self { ways: tables.words(Table::OpenCounts, hash)?, hash, now }, limit))
    }

    pub fn open(self) -> u32 {
        let own = |way: &Word| {
            let count = Count(way.load());
            count.open(self.now) * count.is_for(self.hash)
        };
        self.ways.iter().map(own).sum()
    }

    /// Counts one more connection. A full set counts none.
    pub fn raise(self) -> Position {
        // Its own way comes first, and then a free one.
        let way = flow::oldest(self.hash, |way| {
            let count = Count(self.ways[way].load());
            u64::from((1 - count.is_for(self.hash)) * (1 + count.open(self.now)))
        });
        let word = at(self.ways, way);
        for _ in 0..TRIES {
            let count = Count(word.load());
            if count.is_for(self.hash) == 0 && count.open(self.now) != 0 {
                break;
            }
            if word.replace(count.0, Count::new(self.hash, count.open(self.now) + 1, self.now).0) {
                return Position::new(self.hash, way);
            }
        }
        Position::NONE
    }

    pub fn holds(self, position: Position) -> bool {
        position == Position::new(self.hash, position.way())
            && Count(at(self.ways, position.way()).load()).is_for(self.hash) != 0
    }
}

pub fn count_at(tables: Tables<'_>, position: Position) -> Option<&Word> {
    (position != Position::NONE).then_some(())?;
    Some(at(tables.words::<WAYS>(Table::OpenCounts, position.set())?, position.way()))
}

pub fn lower(tables: Tables, position: Position, now: u32) {
    let Some(word) = count_at(tables, position) else { return };
    for _ in 0..TRIES {
        let count = Count(word.load());
        if count.open(now) == 0 || word.replace(count.0, count.0 - 1) {
            return;
        }
    }
}

/// The hash of a connection's record for a scope. In IPv6 the flow's own hash is the same for a neighbouring /64
/// with a matching port, so one record would stand for many connections.
pub fn record_hash((flow_hash, peer_port): (u64, u16), scope: usize) -> u64 {
    mix(flow_hash ^ u64::from(peer_port) ^ ((scope / SCOPES_PER_RECORD) as u64) << 16)
}

/// A connection's entry, whose flag the agent sets, and the positions of its counts.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub entry: &'a Word,
    pub positions: &'a Word,
}

impl<'a> Record<'a> {
    /// The records of the set that a hash or an index picks.
    pub fn in_set(tables: Tables<'a>, hash: u64) -> impl Iterator<Item = Self> {
        let ways = tables.words::<WAYS>(Table::OpenConnections, hash);
        let ways = ways.into_iter().flat_map(|it| it.as_chunks().0);
        ways.map(|[entry, positions]| Self { entry, positions })
    }

    pub fn find(tables: Tables<'a>, hash: u64, now: u32) -> Option<Self> {
        Self::in_set(tables, hash).find(|record| {
            let entry = Entry(record.entry.load());
            entry.is_for(hash) && entry.expiry() > now
        })
    }

    /// Takes a free way, with no positions yet. It replaces no other connection.
    pub fn claim(tables: Tables<'a>, hash: u64, expiry: u32, now: u32) -> Option<Self> {
        let claimed = Self::in_set(tables, hash).find(|record| {
            let old = record.entry.load();
            Entry(old).expiry() <= now
                && record.entry.replace(old, Entry::new(hash, false, expiry).0)
        });
        match claimed {
            Some(record) => record.positions.store(0),
            None => tables.count_evictions(Table::AcceptedFlows, 1),
        }
        claimed
    }

    /// Removes the record. Of several CPUs, one gets the positions whose counts it must lower.
    pub fn remove(self) -> u64 {
        let (entry, positions) = (self.entry.load(), self.positions.load());
        if entry != 0 && self.entry.replace(entry, 0) { positions } else { 0 }
    }
}

/// For a connection that has ended. `records` is how many it may have.
pub fn release_all(tables: Tables, flow: (u64, u16), records: u8, now: u32) {
    release(tables, record_hash(flow, 0), now);
    if records > 1 {
        release(tables, record_hash(flow, SCOPES_PER_RECORD), now);
    }
}

pub(crate) fn release(tables: Tables, hash: u64, now: u32) {
    let Some(positions) = Record::find(tables, hash, now).map(Record::remove) else { return };
    for scope in 0..SCOPES_PER_RECORD {
        lower(tables, Position::unpack(positions, scope), now);
    }
}
