//! The BPF side. This module owns aya and all of the crate's `unsafe`.

mod attach;
mod bans;
mod capture;
mod counter_maps;
mod counters;
mod debug;
mod destinations;
mod example;
mod fill;
mod flows;
mod interfaces;
mod levels;
mod maps_v4;
mod memory;
mod open;
mod pins;
mod preflight;
mod programs;
mod publish;
mod samples;
mod services;
mod stages;
mod swap;
mod tables;
mod words;

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Map, MapData},
};
use filter_common::{
    address::{Address, Family},
    generation::Probe,
    lists::FOREVER,
    nat64::Nat64,
    table::Table,
};
use nix::time::{ClockId, clock_getres};

pub use self::{
    attach::{Attachment, XdpMode, check_vacant, detach_all},
    debug::DebugLog,
    fill::TableFill,
    levels::{Level, Levels, Sender},
    pins::Pins,
    preflight::preflight,
    programs::Fate,
    publish::EntrySource,
    samples::Cursor,
    tables::ManualClock,
};
pub(crate) use self::{
    attach::{egress_trouble, has_egress_program},
    capture::{CaptureRing, CopiedFrame},
    open::{Held, Recount},
    publish::{Draft, ListCells, Published},
    services::{Client, Inherited, Orders, Sample, ServiceTables, Standing},
};
use self::{counters::Counters, tables::TableMaps};
use crate::{
    host::{Framing, heap},
    lists::Listed,
    policy::{Budgets, Policy, TableSizes, client_address},
    samples::Cause,
    stats::{Stats, Traffic},
    tables::{InterfaceRows, Timed},
};

#[deprecated = "it is now `Sender`"]
pub type Asker = Sender;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/floodwall.o");

/// The step of the kernel's clock: one jiffy.
pub fn tick() -> Result<Duration> {
    Ok(clock_getres(ClockId::CLOCK_MONOTONIC_COARSE)
        .context("cannot read the clock's step")?
        .into())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    #[default]
    Kernel,
    /// Stands still until a [`ManualClock`] moves it.
    Manual,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Where state outlives the process. Without pins, dropping the filter removes all of it.
    pub pins: Option<Pins>,
    pub clock: Clock,
    pub debug: bool,
    /// Those of packets. Hellos are sampled either way.
    pub skips_samples: bool,
    /// Saves about 30 MB until a policy needs a stage, whose packets then cost more.
    pub defers_tables: bool,
}

/// The loaded programs and their maps. It passes everything until a policy is published.
pub struct Filter {
    ebpf: Ebpf,
    pins: Option<Pins>,
    secret: u64,
    counters: Counters,
    tables: TableMaps,
    /// The bits of the stages.
    loaded_stages: u16,
    published: Option<Published>,
    /// Those of the policy in force.
    budgets: Option<Budgets>,
    nat64: Nat64,
    /// With its generation's parity.
    interface_rows: Option<(InterfaceRows, u32)>,
    /// By index, once the agent has given them.
    interface_names: Option<BTreeMap<u32, String>>,
    attachments: attach::Attachments,
    /// Whether the table of opened flows starts empty, rather than as an earlier agent left it.
    flows_are_new: bool,
}

impl Filter {
    /// Creates the maps, or takes over those that are pinned with the same layout and size.
    pub fn open(sizes: TableSizes, options: Options) -> Result<Self> {
        let Options { pins, clock, debug, skips_samples, defers_tables } = options;
        let (takes_samples, logs_drops) = (u32::from(!skips_samples), u32::from(debug));
        let maps = pins.as_ref().map(Pins::prepare_maps).transpose()?;
        let tables = TableMaps::new(sizes, maps.as_ref(), defers_tables);
        let defers_tables = u32::from(tables.are_deferred);
        let flows_are_new =
            tables.pins[Table::OpenedFlows as usize].as_ref().is_none_or(|pin| !pin.exists());
        let secret = secret(maps.as_ref())?;

        let tick_ns = if clock == Clock::Kernel { tick()?.as_nanos() as u64 } else { 0 };
        let regions = memory::Plain(tables.regions);
        let mut loader = EbpfLoader::new();
        // The programs read no kernel structures, so they need none of the kernel's own types.
        loader
            .btf(None)
            .override_global("TICK_NS", &tick_ns, true)
            .override_global("TAKES_SAMPLES", &takes_samples, true)
            .override_global("DEFERS_TABLES", &defers_tables, true)
            .override_global("SECRET", &secret, true)
            .override_global("REGIONS", &regions, true)
            .override_global("LOGS_DROPS", &logs_drops, true);
        for table in Table::ALL.into_iter().filter(|&it| !tables.is_on_demand(it)) {
            loader.map_max_entries(table.name(), tables.length(table) as u32);
            if let Some(pin) = &tables.pins[table as usize] {
                loader.map_pin_path(table.name(), pin);
            }
        }
        if let Some(maps) = &maps {
            for map in pins::SHARED_MAPS {
                loader.map_pin_path(map.0, maps.path(map));
            }
        }
        let mut ebpf = loader.load(OBJECT).context("the kernel refused floodwall's maps")?;
        drop(loader);
        heap::release_unused();

        let counters = Counters::open(take_map(&mut ebpf, "COUNTS")?, maps.as_ref())?;
        let attachments = attach::Attachments::default();
        let mut filter = Self {
            ebpf,
            pins,
            secret,
            counters,
            tables,
            loaded_stages: 0,
            published: None,
            budgets: None,
            nat64: Nat64::new([]),
            interface_rows: None,
            interface_names: None,
            attachments,
            flows_are_new,
        };
        filter.xdp(programs::PROBE)?;
        if maps.is_some_and(|it| it.path(pins::EXTRA_LABELS).exists()) {
            filter.open_extra_counters()?;
        }
        if filter.holds_a_policy()? {
            // That policy may have to stay. If not, the earlier program will lack the stages of the
            // next one, so this program should be ready to take its place at once.
            filter.load_stages(filter.probe()?.stages as u16)?;
            filter.load(Framing::Ethernet)?;
        }
        Ok(filter)
    }

    /// Whether a policy is in the maps, even if an earlier agent put it there.
    pub fn holds_a_policy(&self) -> Result<bool> {
        Ok(self.probe()?.parity != Probe::UNPUBLISHED)
    }

    pub fn stats(&self, policy: &Policy) -> Result<Stats> {
        self.counters.read(policy)
    }

    /// Each counter of the policy in force.
    pub fn counts(&self) -> Result<HashMap<Arc<Cause>, Traffic>> {
        self.counters.counts()
    }

    /// Returns a function that puts an entry's expiry on the kernel's clock.
    fn timer(&self) -> Result<impl Fn(Listed) -> Timed + use<>> {
        let (kernel_now, now) = (self.probe()?.now_ns, SystemTime::now());
        Ok(move |entry: Listed| {
            let left =
                |end: SystemTime| end.duration_since(now).unwrap_or_default().as_nanos() as u64;
            let until =
                entry.expires_at.map_or(FOREVER, |end| kernel_now.saturating_add(left(end)));
            Timed { list: entry.list, span: entry.range.span(), until }
        })
    }

    /// The address that a peer counts as under the policy in force.
    fn client(&self, family: Family, peer: Address) -> IpAddr {
        client_address(&self.nat64, peer.to_ip(family))
    }

    fn map_mut(&mut self, name: &str) -> Result<&mut Map> {
        self.ebpf.map_mut(name).with_context(|| format!("the kernel object has no map {name}"))
    }

    fn array(&self, name: &str) -> Result<&MapData> {
        match self.ebpf.map(name) {
            Some(Map::Array(map) | Map::ProgramArray(map)) => Ok(map),
            _ => anyhow::bail!("the kernel object has no array {name}"),
        }
    }
}

fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    ebpf.take_map(name).with_context(|| format!("the kernel object has no map {name}"))
}

/// The key of all hashes. It lasts as long as the tables that it has filled.
fn secret(maps: Option<&pins::MapPins>) -> Result<u64> {
    let map = memory::open_array::<u64>(maps.map(|maps| maps.path(pins::SECRET)), 1, 0)?;
    let secret = &words::Words::new(&map, 0, 1)?[0];
    secret.replace(0, getrandom::u64()? | 1);
    Ok(secret.load())
}
