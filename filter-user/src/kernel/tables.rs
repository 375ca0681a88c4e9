//! Sizes, creates and maps the tables that packets write to. See [`filter_common::table`].

use std::{os::fd::AsFd, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use aya::{maps::MapData, util::nr_cpus};
use filter_common::{
    BPF_F_INNER_MAP, ban, bucket, destination, flow, open, sample, service,
    table::{Kind, Region, Regions, Table},
};
use filter_engine::platform::{Memory, Tables, Word};

use super::{Filter, memory::open_array, pins::MapPins, words::Words};
use crate::policy::TableSizes;

/// A handshake needs its entry for one round trip, and a connection for its whole life.
const FLOWS_PER_HANDSHAKE: u32 = 8;

/// The number of a table's elements.
pub(super) fn length(table: Table, sizes: TableSizes) -> u32 {
    let sets = |entries: u32| entries.div_ceil(flow::WAYS as u32);
    let cpus = || nr_cpus().unwrap_or(1).next_power_of_two();
    match table {
        Table::Buckets => sizes.buckets / bucket::WAYS as u32,
        Table::OpenedFlows => sets(sizes.opened_flows),
        Table::HeardFlows => sets(sizes.heard_flows),
        Table::PendingHellos => sets(sizes.hellos),
        Table::HelloProgress => sizes.hellos,
        Table::Handshakes => sets(sizes.accepted_flows / FLOWS_PER_HANDSHAKE),
        Table::AcceptedFlows | Table::PastHellos => sets(sizes.accepted_flows),
        Table::ProvenSources => sets(sizes.proven_sources),
        Table::Challenges => sets(sizes.challenges),
        Table::Bans | Table::BannedAddresses => sizes.bans / ban::WAYS as u32,
        Table::DestinationTotals => sizes.destinations,
        Table::Sessions => sets(sizes.sessions),
        Table::ProofSummary => sets(sizes.proven_sources) / 2,
        Table::SessionSummary => sets(sizes.sessions) / 2,
        Table::AcceptedSummary => sets(sizes.accepted_flows) / 2,
        Table::Usage => sets(sizes.proven_sources / 2),
        Table::KnownNames => sets(sizes.proven_sources / 4),
        Table::OpenConnections => sets(2 * sizes.accepted_flows),
        Table::OpenCounts => sets(sizes.accepted_flows).min(open::MAX_SETS),
        Table::ServiceCounts => (cpus().min(service::MOST_CPU_GROUPS) * service::SLOTS) as u32,
        Table::RecentDestinations => (cpus() * destination::RECENT) as u32,
        Table::ExtraCounts => (cpus() * sample::EXTRA_LINES) as u32,
        fixed => fixed.fixed_length().unwrap_or(1) as u32,
    }
}

fn staged() -> impl Iterator<Item = Table> {
    Table::ALL.into_iter().filter(|it| matches!(it.kind(), Kind::Staged { .. }))
}

pub(super) struct TableMaps {
    pub regions: Regions,
    pub pins: [Option<PathBuf>; Table::ALL.len()],
    /// Whether the tables of stages are created on demand too.
    pub are_deferred: bool,
    pub on_demand: Vec<(Table, MapData)>,
}

impl TableMaps {
    pub fn new(sizes: TableSizes, pins: Option<&MapPins>, may_defer: bool) -> Self {
        let pins = Table::ALL.map(|table| pins?.table(table, length(table, sizes)));
        let regions = Table::ALL.map(|table| Region {
            first: pins[table as usize].as_ref().map_or(0, |pin| pin.first),
            mask: length(table, sizes) - 1,
        });
        let pins = pins.map(|pin| Some(pin?.path));
        let is_pinned = |table: Table| pins[table as usize].as_ref().is_some_and(|it| it.exists());
        let are_deferred = may_defer && !staged().any(is_pinned);
        Self { regions, pins, are_deferred, on_demand: Vec::new() }
    }

    pub fn is_on_demand(&self, table: Table) -> bool {
        match table.kind() {
            Kind::Staged { .. } => self.are_deferred,
            kind => matches!(kind, Kind::OnDemand { .. }),
        }
    }

    pub fn length(&self, table: Table) -> usize {
        self.regions[table as usize].mask as usize + 1
    }
}

/// Some of the tables, mapped into this process.
pub(super) struct MappedTables {
    words: [Option<Words>; Table::ALL.len()],
    secret: u64,
}

impl MappedTables {
    pub fn tables(&self) -> Tables<'_> {
        Tables { memory: self, generation: None, far_cells: &[] }
    }
}

impl Memory for MappedTables {
    fn element(&self, table: Table, hash: u64) -> Option<&[Word]> {
        let mut elements = self.words[table as usize].as_ref()?.chunks_exact(table.words());
        elements.nth(hash as usize % elements.len())
    }

    fn secret(&self) -> u64 {
        self.secret
    }
}

/// Moves a [`Clock::Manual`](super::Clock::Manual) without a system call.
pub struct ManualClock(Words);

impl ManualClock {
    pub fn set(&mut self, now: Duration) {
        self.0[0].store(now.as_nanos() as u64);
    }
}

impl Filter {
    pub fn manual_clock(&self) -> Result<ManualClock> {
        Ok(ManualClock(Words::new(self.array("CLOCK")?, 0, 1)?))
    }

    /// Each comes with its summary. Those that are created on demand are left out until they exist.
    pub(super) fn map_tables(&self, tables: &[Table]) -> Result<MappedTables> {
        let mut mapped = MappedTables { words: [const { None }; _], secret: self.secret };
        for table in tables.iter().flat_map(|&it| [Some(it), it.summary()]).flatten() {
            let array = if self.tables.is_on_demand(table) {
                self.tables.on_demand.iter().find(|it| it.0 == table).map(|it| &it.1)
            } else {
                Some(self.array(table.name())?)
            };
            let first = self.tables.regions[table as usize].first as usize * table.words();
            let words = |array| Words::new(array, first, self.tables.length(table) * table.words());
            mapped.words[table as usize] = array.map(words).transpose()?;
        }
        Ok(mapped)
    }

    pub(super) fn open_tables_of_stages(&mut self) -> Result<()> {
        if self.tables.are_deferred { self.open_on_demand(staged()) } else { Ok(()) }
    }

    /// Those that are open stay as they are.
    pub(super) fn open_on_demand(&mut self, tables: impl Iterator<Item = Table>) -> Result<()> {
        let open = |table: Table| {
            let (pin, length) =
                (self.tables.pins[table as usize].clone(), self.tables.length(table));
            let array = open_array::<[u64; 8]>(pin, length, BPF_F_INNER_MAP);
            Ok((table, array.with_context(|| format!("cannot open the table {}", table.name()))?))
        };
        let missing = tables.filter(|table| self.tables.on_demand.iter().all(|it| it.0 != *table));
        let arrays: Vec<_> = missing.map(open).collect::<Result<_>>()?;
        self.set_inner(arrays.iter().map(|(table, array)| ("ON_DEMAND", *table as u32, array)))?;
        self.tables.on_demand.extend(arrays);
        Ok(())
    }

    /// A second handle to a table that has been created on demand.
    pub(super) fn on_demand(&self, table: Table) -> Result<MapData> {
        let found = self.tables.on_demand.iter().find(|it| it.0 == table);
        let (_, array) =
            found.with_context(|| format!("the table {} is not open", table.name()))?;
        Ok(MapData::from_fd(array.fd().as_fd().try_clone_to_owned()?)?)
    }
}
