//! Brings the kernel's counts of open connections in line with the host's own tables. See
//! [`filter_common::open`].

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use filter_common::{
    flow::{Entry, WAYS, flow_time},
    open::{Count, IDLE, Position, SCOPES_PER_RECORD},
    table::Table,
    verdict::Reason,
};
use filter_engine::tables::open::{Counter, Record, count_at, record_hash};

use super::{Filter, Levels, flows::flow_of};
use crate::{host::Connection, policy::Inbound};

/// A count that changed during a recount may be off by this much without being wrong.
const RACE: u32 = 2;

/// The flows that were open when the connections were last listed, and those that are now.
#[derive(Default)]
pub(crate) struct Recount {
    before: HashSet<u64>,
    now: HashSet<u64>,
    /// In flow time.
    started: Option<u32>,
}

/// What the filter makes of an open connection.
pub(crate) enum Held {
    /// This host began it.
    Own,
    /// A list decides on its packets.
    Listed,
    ByRule(u16),
}

impl Levels<'_> {
    /// Records a connection, if its rule limits them.
    pub(crate) fn count_open(&self, connection: &Connection, recount: &mut Recount) -> Held {
        let &Connection { protocol, local: destination, peer: source } = connection;
        let rule = match self.screen(&Inbound { protocol, source, destination }) {
            Ok(rule) => rule,
            Err(decision) if decision.is(Reason::Reply) => return Held::Own,
            Err(_) => return Held::Listed,
        };
        let (tables, generation, now) =
            (self.tables.tables(), self.generation(), flow_time(self.now_ns));
        if generation.defence(rule.slot).limits_open == 0 {
            return Held::ByRule(rule.slot);
        }
        let flow = flow_of(connection);
        let ends = [generation.nat64.client(flow.family, flow.peer), (flow.family, flow.local)];
        let counter = |scope| {
            Counter::of(tables, generation, (rule.slot, rule.is_proxy), scope, ends, now)
                .map(|it| it.0)
        };
        recount.started.get_or_insert(now);
        let second = counter(SCOPES_PER_RECORD).map(|_| SCOPES_PER_RECORD..SCOPES_PER_RECORD + 1);
        for scopes in std::iter::once(0..SCOPES_PER_RECORD).chain(second) {
            let hash = record_hash((flow.hash(self.filter.secret), flow.peer_port), scopes.start);
            recount.now.insert(hash);
            // One that has no record and is listed only once may have ended since.
            let claim = || {
                recount.before.get(&hash).and_then(|_| Record::claim(tables, hash, now + 1, now))
            };
            let Some(record) = Record::find(tables, hash, now).or_else(claim) else { continue };
            let (seen, positions) = (record.entry.load(), record.positions.load());
            if Entry(seen).is_for(hash)
                && record.entry.replace(seen, Entry::new(hash, true, now + IDLE).0)
            {
                let position = |scope| {
                    let (counter, known) = (counter(scope)?, Position::unpack(positions, scope));
                    Some(if counter.holds(known) { known } else { counter.raise() }.packed(scope))
                };
                record.positions.replace(positions, scopes.filter_map(position).sum());
            }
        }
        Held::ByRule(rule.slot)
    }
}

impl Filter {
    /// Removes the records of connections that were listed before and are not now, and sets each
    /// count to the number of its records.
    pub(crate) fn finish_recount(&self, recount: &mut Recount) -> Result<()> {
        let mapped = self.map_tables(&[Table::OpenConnections, Table::OpenCounts])?;
        let (tables, now) = (mapped.tables(), flow_time(self.probe()?.now_ns));
        let renewed = recount.started.take().unwrap_or(now) + IDLE;
        recount.before = std::mem::take(&mut recount.now);

        let sets = |table| 0..self.tables.length(table) as u64;
        let mut counts = HashMap::new();
        for set in sets(Table::OpenCounts) {
            for (way, word) in
                tables.words::<WAYS>(Table::OpenCounts, set).into_iter().flatten().enumerate()
            {
                let seen = Count(word.load());
                if seen.open(now) != 0 {
                    counts.insert(Position::new(set, way), (seen, 0));
                }
            }
        }
        for record in sets(Table::OpenConnections).flat_map(|set| Record::in_set(tables, set)) {
            let entry = Entry(record.entry.load());
            if entry.flag() && entry.expiry() < renewed {
                record.entry.replace(entry.0, 0);
            } else if entry.expiry() > now {
                for scope in 0..SCOPES_PER_RECORD {
                    let position = Position::unpack(record.positions.load(), scope);
                    counts
                        .entry(position.within(sets(Table::OpenCounts).end))
                        .and_modify(|it| it.1 += 1);
                }
            }
        }
        for (position, (seen, records)) in counts {
            let Some(word) = count_at(tables, position) else { continue };
            let latest = Count(word.load());
            if latest == seen
                || (latest.is_for(seen.0) != 0 && seen.open(now).abs_diff(records) > RACE)
            {
                let open = (latest.open(now) + records).saturating_sub(seen.open(now));
                word.replace(latest.0, Count::new(seen.0, open, now).0);
            }
        }
        Ok(())
    }
}
