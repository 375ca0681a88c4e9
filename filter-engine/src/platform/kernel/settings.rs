//! Constants that the agent sets at load time. The verifier knows their values, and removes the
//! branches that they rule out.
//!
//! They have their own section, or the compiler would merge them with any other constant 0.

use aya_ebpf::{Global, btf_maps::Array, helpers::generated::bpf_jiffies64, macros::btf_map};
use filter_common::{
    BPF_F_MMAPABLE,
    table::{Region, Regions, Table},
};

/// The length of a jiffy, or 0 to read the time from [`CLOCK`].
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
static TICK_NS: Global<u64> = Global::new(0);

/// The time in nanoseconds, where the loader chose to set it by hand.
#[btf_map]
static CLOCK: Array<u64, 1, BPF_F_MMAPABLE> = Array::new();

/// 0 where nobody would read the samples of packets.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
static TAKES_SAMPLES: Global<u32> = Global::new(0);

/// 1 under `run --debug`.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
static LOGS_DROPS: Global<u32> = Global::new(0);

/// 1 if the tables of stages wait for a policy that needs them.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
static DEFERS_TABLES: Global<u32> = Global::new(0);

/// Keys the hashes of flows and fragments.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
pub static SECRET: Global<u64> = Global::new(0);

#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
static REGIONS: Regions = [Region { first: 0, mask: 0 }; Table::ALL.len()];

pub fn first(table: Table) -> u32 {
    // SAFETY: the pointer comes from a reference. The read is volatile because the loader has
    // changed what the compiler saw.
    unsafe { (&raw const REGIONS[table as usize].first).read_volatile() }
}

pub fn mask(table: Table) -> u32 {
    // SAFETY: as for `first`.
    let set = || unsafe { (&raw const REGIONS[table as usize].mask).read_volatile() };
    table.fixed_length().map_or_else(set, |length| length as u32 - 1)
}

pub fn takes_samples() -> bool {
    TAKES_SAMPLES.load() != 0
}

pub fn defers_tables() -> bool {
    DEFERS_TABLES.load() != 0
}

pub fn logs_drops() -> bool {
    LOGS_DROPS.load() != 0
}

/// The time. Jiffies are one load, where every other clock is a call.
pub fn now_ns() -> u64 {
    match TICK_NS.load() {
        0 => {
            core::hint::cold_path();
            CLOCK.get(0).copied().unwrap_or(0)
        }
        // SAFETY: the helper takes no arguments and only reads a counter.
        tick_ns => (unsafe { bpf_jiffies64() }).wrapping_mul(tick_ns),
    }
}
