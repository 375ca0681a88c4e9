//! Every map. A length of 1 on a table is replaced by the policy's size at load time.

use core::ptr;

use aya_ebpf::{
    bindings::bpf_map_type::BPF_MAP_TYPE_ARRAY,
    btf_maps::{Array, ArrayOfMaps, HashMap, PerCpuArray},
    helpers::bpf_map_lookup_elem,
    macros::btf_map,
};
use filter_common::{
    BPF_F_INNER_MAP, BPF_F_MMAPABLE, MAX_INTERFACES,
    branchless::at,
    bucket, caller, flow, fragment,
    generation::{BUDGET_SLOTS, BudgetState, Generation, RULE_SLOTS},
    hello::{CUT_NAMES, NAME_SAMPLES, NameSample},
    ledger::Line,
    lists::{Cell, NEAR_CELLS},
    sample::{self, Counter},
    verdict::COUNTERS,
};

use crate::{ingress::Desk, word::Word};

type Table<T, const LENGTH: usize = 1> = Array<T, LENGTH, BPF_F_MMAPABLE>;
type Generations = Inner<{ size_of::<Generation>() }, BPF_F_MMAPABLE>;
type Cells = Inner<{ size_of::<Cell>() }, { BPF_F_MMAPABLE | BPF_F_INNER_MAP }>;
type Lines = Inner<{ size_of::<Line>() }, { BPF_F_MMAPABLE | BPF_F_INNER_MAP }>;

/// Generations all have one size, which lets the verifier turn their lookup into plain loads.
#[btf_map]
pub static GENERATION: ArrayOfMaps<Generations, 1> = ArrayOfMaps::new();

/// The far cells of the current generation, and during a swap those of the next.
#[btf_map]
pub static CELLS: ArrayOfMaps<Cells, 2> = ArrayOfMaps::new();

/// Empty until a policy has a defence or reads hellos.
#[btf_map]
pub static LEDGER: ArrayOfMaps<Lines, 1> = ArrayOfMaps::new();

/// Until when a rule's totals, and a subnet's own limits, count as refusing. These are only hints.
#[btf_map]
pub static PRESSED: Array<u64, RULE_SLOTS> = Array::new();
#[btf_map]
pub static TROUBLED: Array<u64, TROUBLED_SLOTS> = Array::new();
/// 16 KB, which stays in the cache.
pub const TROUBLED_SLOTS: usize = 2048;

#[btf_map]
pub static CALLERS: Table<caller::Caller, { caller::CALLERS }> = Table::new();

#[btf_map]
pub static BUCKETS: Table<bucket::Set> = Table::new();

#[btf_map]
pub static BUDGETS: Table<BudgetState, BUDGET_SLOTS> = Table::new();

#[btf_map]
pub static OPENED: Table<flow::Set> = Table::new();

#[btf_map]
pub static HEARD: Table<flow::Set> = Table::new();

#[btf_map]
pub static PORTS: Table<flow::Port, { flow::PORTS }> = Table::new();

#[btf_map]
pub static FRAGMENTS: Array<u64, { fragment::NOTES }> = Array::new();

/// The indexes of the interfaces whose incoming packets are filtered.
#[btf_map]
pub static FILTERED: HashMap<u32, u8, MAX_INTERFACES> = HashMap::new();

#[btf_map]
pub static COUNTS: PerCpuArray<Counter, COUNTERS> = PerCpuArray::new();

/// A [`sample::Pace`] for each counter.
#[btf_map]
pub static PACES: Array<u64, COUNTERS> = Array::new();

#[btf_map]
pub static SAMPLES: Table<sample::Sample, { sample::SAMPLES }> = Table::new();

#[btf_map]
pub static NAMES: Table<NameSample, { NAME_SAMPLES + CUT_NAMES }> = Table::new();

#[btf_map]
pub static PENDING: Table<flow::Set> = Table::new();

#[btf_map]
pub static DESK: PerCpuArray<Desk, 1> = PerCpuArray::new();

/// The time in nanoseconds, where the loader chose to set it by hand.
#[btf_map]
pub static CLOCK: Table<u64> = Table::new();

#[inline(always)]
pub fn generation() -> Option<&'static Generation> {
    GENERATION.get(0)?.get(0)
}

/// A cell of the generation's lists or names.
#[inline(always)]
pub fn cell(generation: &Generation, index: u32) -> Option<&Cell> {
    match index.checked_sub(NEAR_CELLS as u32) {
        None => Some(at(&generation.near_cells, index as usize)),
        Some(far) => CELLS.get(generation.cells_slot as u32)?.get(far),
    }
}

/// The template of an array in a map of maps. It gives sizes where aya's would give types, because
/// the agent's arrays have no type information, and Linux 6.1 would not see the two as alike.
#[repr(C)]
pub struct Inner<const VALUE_SIZE: usize, const FLAGS: usize> {
    r#type: *const [i32; BPF_MAP_TYPE_ARRAY as usize],
    key_size: *const [i32; size_of::<u32>()],
    value_size: *const [i32; VALUE_SIZE],
    max_entries: *const [i32; 1],
    map_flags: *const [i32; FLAGS],
}

impl<const VALUE_SIZE: usize, const FLAGS: usize> Inner<VALUE_SIZE, FLAGS> {
    #[inline(always)]
    pub fn get<T: bytemuck::Pod>(&self, index: u32) -> Option<&T> {
        // SAFETY: the value outlives this run, and any bits are a valid `T`.
        unsafe { self.look_up::<T>(index).as_ref() }
    }

    /// An element that CPUs share, as the `N` words that it is made of.
    #[inline(always)]
    pub fn words<const N: usize>(&self, index: u32) -> Option<&'static [Word; N]> {
        // SAFETY: the value outlives this run, and the kernel aligns it to 8 bytes.
        unsafe { self.look_up::<[Word; N]>(index).as_ref() }
    }

    #[inline(always)]
    pub fn look_up<T>(&self, index: u32) -> *mut T {
        const { assert!(size_of::<T>() == VALUE_SIZE) };
        let map = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: `self` came from the outer map, so it is a map, and its keys are `u32`.
        unsafe { bpf_map_lookup_elem(map, (&raw const index).cast()) }.cast()
    }
}
