//! Constants that the agent sets at load time. The verifier knows their values, and removes the
//! branches that they rule out.
//!
//! They have their own section, or the compiler would merge them with any other constant 0.

use aya_ebpf::{Global, helpers::generated::bpf_jiffies64};
use filter_common::ledger::{Layout, Region, TABLES, Table};

use crate::maps;

/// The length of a jiffy, or 0 to read the time from [`maps::CLOCK`].
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
static TICK_NS: Global<u64> = Global::new(0);

/// 0 where nobody would read the samples of packets.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
pub static TAKES_SAMPLES: Global<u32> = Global::new(0);

/// Keys the hashes of flows and fragments.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
pub static SECRET: Global<u64> = Global::new(0);

/// The number of sets, less one, in each table of that name.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
pub static BUCKETS_MASK: Global<u32> = Global::new(0);
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
pub static OPENED_MASK: Global<u32> = Global::new(0);
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
pub static HEARD_MASK: Global<u32> = Global::new(0);
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
pub static PENDING_MASK: Global<u32> = Global::new(0);

#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
static LEDGER_LAYOUT: Layout = [Region { first: 0, mask: 0 }; TABLES];

#[inline(always)]
pub fn region(table: Table) -> Region {
    // SAFETY: the pointer comes from a reference. The read is volatile because the loader has
    // changed what the compiler saw.
    unsafe { (&raw const LEDGER_LAYOUT[table as usize]).read_volatile() }
}

/// The time. Jiffies are one load, where every other clock is a call.
#[inline(always)]
pub fn now_ns() -> u64 {
    match TICK_NS.load() {
        0 => {
            core::hint::cold_path();
            maps::CLOCK.get(0).copied().unwrap_or(0)
        }
        // SAFETY: the helper takes no arguments and only reads a counter.
        tick_ns => (unsafe { bpf_jiffies64() }).wrapping_mul(tick_ns),
    }
}
