//! The tables as BPF maps. The agent sets each table's length at load time.

use core::{cell::Cell, marker::PhantomData, ptr};

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, bpf_map_type::BPF_MAP_TYPE_ARRAY},
    btf_maps::{Array, ArrayOfMaps, HashMap, PerCpuArray},
    helpers::bpf_map_lookup_elem,
    macros::btf_map,
};
use filter_common::{
    BPF_F_INNER_MAP, BPF_F_MMAPABLE, MAX_INTERFACES,
    branchless::at,
    generation::{Generation, Row},
    lists,
    sample::{Counter, extra_counter},
    table::{Kind, Table},
    verdict::COUNTERS,
};

use super::{Argument, Word, cpu, settings};

type Generations = Inner<{ size_of::<Generation>() }, BPF_F_MMAPABLE>;
type CacheLines = Inner<64, { BPF_F_MMAPABLE | BPF_F_INNER_MAP }>;
type Frames = Inner<{ 8 * Table::CapturedFrames.words() }, { BPF_F_MMAPABLE | BPF_F_INNER_MAP }>;

/// The generation in force, and the same or, during a swap, the one before. Generations all have
/// one size, which lets the verifier turn their lookup into plain loads.
#[btf_map]
static GENERATION: ArrayOfMaps<Generations, 2> = ArrayOfMaps::new();

/// The far cells of those two, by their parity.
#[btf_map]
static CELLS: ArrayOfMaps<CacheLines, 2> = ArrayOfMaps::new();

/// The tables that are deferred or created on demand, by their numbers.
#[btf_map]
static ON_DEMAND: ArrayOfMaps<CacheLines, { Table::ALL.len() }> = ArrayOfMaps::new();

/// The one of those whose elements are larger.
#[btf_map]
static CAPTURED_FRAMES: ArrayOfMaps<Frames, 1> = ArrayOfMaps::new();

/// The indexes of the interfaces whose incoming packets are filtered.
#[btf_map]
static FILTERED: HashMap<u32, u8, MAX_INTERFACES> = HashMap::new();

/// See [`filter_common::generation::interface_key`].
#[btf_map]
static INTERFACES: HashMap<u64, Row, { 2 * MAX_INTERFACES }, { BPF_F_NO_PREALLOC as usize }> =
    HashMap::new();

#[btf_map]
static COUNTS: PerCpuArray<Counter, COUNTERS> = PerCpuArray::new();

/// Defines the map of each table that is not created on demand.
///
/// The verifier turns a lookup in such an array into a few instructions. One in an inner array whose
/// length it does not know stays a call, which costs as much as the rest of a step.
macro_rules! arrays {
    ($($map:ident: $table:ident,)*) => {
        $(
            #[btf_map]
            static $map: Array<[u64; Table::$table.words()], 1, BPF_F_MMAPABLE> = Array::new();
        )*

        fn element(table: Table, hash: u64) -> Option<*mut u64> {
            let mut index = hash as u32 & settings::mask(table);
            if matches!(table.kind(), Kind::Staged { .. }) {
                index += settings::first(table);
                if settings::defers_tables() {
                    core::hint::cold_path();
                    return ON_DEMAND.get(table as u32)?.element(index);
                }
            }
            match table {
                $(Table::$table => Some($map.get_ptr_mut(index)?.cast()),)*
                Table::ExtraCounts => ON_DEMAND.get(table as u32)?.element(index),
                Table::CapturedFrames => CAPTURED_FRAMES.get(0)?.element(index),
            }
        }
    };
}

arrays! {
    BUCKETS: Buckets,
    OPENED_FLOWS: OpenedFlows,
    HEARD_FLOWS: HeardFlows,
    PORTS: Ports,
    UDP_ENDPOINTS: UdpEndpoints,
    HAS_GUESTS: HasGuests,
    DESTINATION_COUNTS: DestinationCounts,
    RECENT_DESTINATIONS: RecentDestinations,
    FRAGMENTS: Fragments,
    CONNECTIONS: ConnectionSamples,
    PENDING_HELLOS: PendingHellos,
    SERVICE_PORTS: ServicePorts,
    SERVICE_ADDRESSES: ServiceAddresses,
    SERVICES: Services,
    SERVICE_COUNTS: ServiceCounts,
    TIMINGS: Timings,
    SCORES: Scores,
    HELLO_PROGRESS: HelloProgress,
    PAST_HELLOS: PastHellos,
    TOTALS: Totals,
    HANDSHAKES: Handshakes,
    ACCEPTED_FLOWS: AcceptedFlows,
    PROVEN_SOURCES: ProvenSources,
    CHALLENGES: Challenges,
    BANS: Bans,
    BANNED_ADDRESSES: BannedAddresses,
    BAN_COUNT: BanCount,
    SESSIONS: Sessions,
    APPLICATIONS: Applications,
    USAGE: Usage,
    KNOWN_NAMES: KnownNames,
    OPEN_CONNECTIONS: OpenConnections,
    OPEN_COUNTS: OpenCounts,
    CEILINGS: Ceilings,
    SERVICE_SOURCES: ServiceSources,
    DESTINATIONS: DestinationTotals,
    PROOF_SUMMARY: ProofSummary,
    SESSION_SUMMARY: SessionSummary,
    ACCEPTED_SUMMARY: AcceptedSummary,
    SOURCE_SUMMARY: ServiceSourceSummary,
    CHURN: Churn,
    CHURN_COUNTS: ChurnCounts,
    TRACKED_SOURCES: TrackedSources,
    BUDGETS: Budgets,
    NEWCOMERS: Newcomers,
    REFUSING_TOTALS: RefusingTotals,
    REFUSED_SUBNETS: RefusedSubnets,
    CUT_NAMES: CutNames,
    PACES: Paces,
    PACKET_SAMPLES: PacketSamples,
    HELLO_SAMPLES: HelloSamples,
    SERVICE_SAMPLES: ServiceSamples,
    DROP_LOG: DropLog,
    EVIDENCE_FRAMES: EvidenceFrames,
    HELLO_FRAMES: HelloFrames,
    CAPTURE_WANTS: CaptureSelection,
    CAPTURE_COUNTS: CapturedCounters,
    SAMPLING: Sampling,
    EVICTIONS: Evictions,
}

/// The kernel keeps every value for as long as the program runs.
#[derive(Clone, Copy, Default)]
pub struct Tables<'a>(PhantomData<&'a ()>);

#[expect(clippy::unused_self, reason = "the host's platform has the same methods")]
impl<'a> Tables<'a> {
    /// The element that a hash or an index picks, or `None` if the table is not there.
    pub fn words<const N: usize>(self, table: Table, hash: u64) -> Option<&'a [Word; N]> {
        assert!(N == table.words());
        // SAFETY: the sizes are equal, and the kernel aligns elements to 8 bytes.
        element(table, hash).map(|element| unsafe { &*element.cast() })
    }

    pub(crate) fn secret(self) -> u64 {
        settings::SECRET.load()
    }

    pub fn generation(self) -> Option<&'a Generation> {
        self.generation_in(0)
    }

    fn generation_in(self, slot: u32) -> Option<&'a Generation> {
        // SAFETY: any bits are valid. The agent writes only cells that no packet can reach yet,
        // and whole links and words of the prefix filter, either value of which is right.
        GENERATION.get(slot)?.element(0).map(|generation| unsafe { &*generation.cast() })
    }

    /// The generation that the fast path began a packet with, even if a swap has come between.
    pub fn generation_of(self, parity: u64) -> Option<&'a Generation> {
        let in_slot = |slot| self.generation_in(slot).filter(|it| it.parity == parity);
        in_slot(0).or_else(|| in_slot(1))
    }

    pub(crate) fn far_cell(self, generation: &Generation, index: u32) -> Option<&'a lists::Cell> {
        // SAFETY: as for `generation_in`.
        CELLS.get(generation.parity as u32)?.element(index).map(|cell| unsafe { &*cell.cast() })
    }

    /// The words of this CPU's [`Counter`].
    pub(crate) fn counter(self, index: u16) -> Option<&'a [Cell<u64>; 3]> {
        const { assert!(size_of::<Counter>() == 3 * 8) };
        // SAFETY: the value is this CPU's own, and XDP runs with bottom halves disabled.
        COUNTS.get_ptr_mut(index.into()).map(|counter| unsafe { &*counter.cast() })
    }

    /// The same for one past the first [`COUNTERS`].
    pub(crate) fn extra_counter(self, index: u16) -> Option<&'a [Cell<u64>; 3]> {
        let (line, half) = extra_counter(index, cpu());
        // SAFETY: as for `counter`, and an element has eight words.
        let halves: &[[Cell<u64>; 4]; 2] = unsafe { &*element(Table::ExtraCounts, line)?.cast() };
        at(halves, half).first_chunk()
    }

    pub(super) fn interface_row(self, key: u64) -> Option<&'a Row> {
        // SAFETY: any bits are valid, and the agent replaces a value without writing to the old one.
        INTERFACES.get_ptr(key).map(|row| unsafe { &*row })
    }

    pub(crate) fn is_filtered(self, interface: u32) -> bool {
        FILTERED.get_ptr(interface).is_some()
    }
}

impl Argument for Tables<'_> {
    type Raw = u32;

    fn into_raw(self) -> u32 {
        0
    }

    unsafe fn from_raw(_: u32) -> Option<Self> {
        Some(Self::default())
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
    fn element(&self, index: u32) -> Option<*mut u64> {
        let map = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: `self` came from the outer map, so it is a map, and its keys are `u32`.
        let element = unsafe { bpf_map_lookup_elem(map, (&raw const index).cast()) };
        (!element.is_null()).then_some(element.cast())
    }
}
