//! Lays out the ledger, and creates it when a policy first needs it.

use std::path::PathBuf;

use anyhow::Result;
use aya::maps::{Array, Map, MapData};
use filter_common::{
    BPF_F_INNER_MAP, ban, flow,
    ledger::{Layout, Line, Region, TABLES, Table},
    verdict::COUNTERS,
};

use super::{
    Filter,
    memory::{Mapped, open_array},
    pins::{self, MapPins},
};
use crate::policy::TableSizes;

/// A handshake needs its note for one round trip, and a connection for its whole life.
const FLOWS_PER_HANDSHAKE: u32 = 8;

pub(super) struct Ledger {
    pub layout: Layout,
    length: u32,
    pin: Option<PathBuf>,
    lines: Option<Array<MapData, Line>>,
}

impl Ledger {
    pub fn new(sizes: TableSizes, pins: Option<&MapPins>) -> Self {
        let sets = |notes: u32| notes.div_ceil(flow::WAYS as u32);
        let (mut layout, mut length) = ([Region { first: 0, mask: 0 }; TABLES], 0);
        for (table, lines) in [
            (Table::Events, 1),
            (Table::Totals, COUNTERS as u32),
            (Table::Handshakes, sets(sizes.accepted_flows / FLOWS_PER_HANDSHAKE)),
            (Table::Accepted, sets(sizes.accepted_flows)),
            (Table::Proven, sets(sizes.proven_sources)),
            (Table::Challenges, sets(sizes.challenges)),
            (Table::Bans, sizes.bans / ban::WAYS as u32),
            (Table::BannedAddresses, sizes.bans / ban::WAYS as u32),
            (Table::Hellos, sizes.hellos),
            (Table::Greeted, sets(sizes.accepted_flows)),
        ] {
            layout[table as usize] = Region { first: length, mask: lines - 1 };
            length += lines;
        }
        Self { layout, length, pin: pins.map(|pins| pins.path(pins::LEDGER_LINES)), lines: None }
    }

    /// Where the line that a hash picks in a table is.
    pub fn index(&self, table: Table, hash: u64) -> usize {
        self.layout[table as usize].line(hash) as usize
    }

    pub fn line_count(&self, table: Table) -> u64 {
        u64::from(self.layout[table as usize].mask) + 1
    }

    /// `None` if no policy has needed it.
    pub fn map(&self) -> Result<Option<Mapped<Line>>> {
        self.lines.as_ref().map(|lines| Mapped::new(aya::maps::IterableMap::map(lines))).transpose()
    }

    /// One line, which is much cheaper than mapping them all.
    pub fn read(&self, table: Table, hash: u64) -> Result<Line> {
        let Some(lines) = &self.lines else { return Ok(Line::default()) };
        Ok(lines.get(&(self.index(table, hash) as u32), 0)?)
    }
}

impl Filter {
    pub(super) fn open_ledger(&mut self) -> Result<()> {
        if self.ledger.lines.is_none() {
            let Ledger { pin, length, .. } = &self.ledger;
            let lines = open_array::<Line>(pin.clone(), *length as usize, BPF_F_INNER_MAP)?;
            self.set_inner("LEDGER", 0, &lines)?;
            self.ledger.lines = Some(Map::Array(lines).try_into()?);
        }
        Ok(())
    }
}
