//! Every map. A length of 1 on a table is replaced by the policy's size at load time.

use aya_ebpf::{
    btf_maps::{Array, ArrayOfMaps, HashMap, PerCpuArray},
    macros::btf_map,
};
use filter_common::{
    BPF_F_INNER_MAP, BPF_F_MMAPABLE, MAX_INTERFACES, bucket, flow, fragment,
    generation::{BUDGET_SLOTS, BudgetState, Generation},
    lists::Cell,
    verdict::{COUNTERS, Count},
};

type Table<T, const LENGTH: usize = 1> = Array<T, LENGTH, BPF_F_MMAPABLE>;
pub type Cells = Array<Cell, 1, { BPF_F_MMAPABLE | BPF_F_INNER_MAP }>;

/// Generations all have one size, which lets the verifier turn their lookup into plain loads.
#[btf_map]
pub static GENERATION: ArrayOfMaps<Table<Generation>, 1> = ArrayOfMaps::new();

/// The cells of the current generation's lists, and during a swap those of the next.
#[btf_map]
pub static CELLS: ArrayOfMaps<Cells, 2> = ArrayOfMaps::new();

#[btf_map]
pub static BUCKETS: Table<bucket::Set> = Table::new();

#[btf_map]
pub static BUDGETS: Table<BudgetState, BUDGET_SLOTS> = Table::new();

#[btf_map]
pub static OPENED: Table<flow::Set> = Table::new();

#[btf_map]
pub static HEARD: Table<flow::Set> = Table::new();

#[btf_map]
pub static PORTS: Table<flow::Ports> = Table::new();

#[btf_map]
pub static FRAGMENTS: Array<u64, { fragment::NOTES }> = Array::new();

/// The indexes of the interfaces whose incoming packets are filtered.
#[btf_map]
pub static FILTERED: HashMap<u32, u8, MAX_INTERFACES> = HashMap::new();

#[btf_map]
pub static COUNTS: PerCpuArray<Count, COUNTERS> = PerCpuArray::new();

/// The time in nanoseconds, where the loader chose to set it by hand.
#[btf_map]
pub static CLOCK: Array<u64, 1> = Array::new();

#[inline(always)]
pub fn generation() -> Option<&'static Generation> {
    GENERATION.get(0)?.get(0)
}
