//! The tables that packets write to. Each is an array of words, shared by all CPUs.
//!
//! A table's version is part of its pin's name. Raise it when the table's layout or meaning
//! changes: the next agent then starts that table anew, and takes over all the others.

use bytemuck::{Pod, Zeroable};

use crate::{
    capture, churn, destination, flow, fragment, generation, hello, resemblance, sample, service,
    verdict,
};

/// What becomes of a table when its agent ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It is not pinned.
    Transient,
    Pinned {
        version: u32,
    },
    /// Like `Pinned`, but only stages use it. An agent whose first policy needs none may defer it,
    /// and it is then reached as one that is `OnDemand`.
    Staged {
        version: u32,
    },
    /// Like `Pinned`, but it is created when first needed, and each lookup costs a call.
    OnDemand {
        version: u32,
    },
}

macro_rules! tables {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $words:expr, $length:expr, $kind:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Table { $($(#[$doc])* $variant,)* }

        impl Table {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// The name of its map and of its pin.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The size of an element.
            pub const fn words(self) -> usize {
                match self { $(Self::$variant => $words,)* }
            }

            /// The number of elements, a power of two. `None` if the policy sets it.
            pub const fn fixed_length(self) -> Option<usize> {
                match self { $(Self::$variant => $length,)* }
            }

            pub const fn kind(self) -> Kind {
                use Kind::*;
                match self { $(Self::$variant => $kind,)* }
            }
        }
    };
}

tables! {
    /// See [`crate::bucket`].
    Buckets = "BUCKETS", 8, None, Pinned { version: 1 };
    /// See [`flow`].
    OpenedFlows = "OPENED_FLOWS", 8, None, Pinned { version: 1 };
    HeardFlows = "HEARD_FLOWS", 8, None, Pinned { version: 1 };
    Ports = "PORTS", 2, Some(flow::PORTS), Pinned { version: 1 };
    /// The local addresses and UDP ports that are serving, and those that are crowded.
    UdpEndpoints = "UDP_ENDPOINTS", 8, Some(2048), Pinned { version: 1 };
    /// 1 once the host has forwarded a guest's or a container's answer.
    HasGuests = "HAS_GUESTS", 1, Some(1), Pinned { version: 1 };
    /// See [`destination`].
    DestinationCounts = "DESTINATION_COUNTS", 6, Some(destination::COUNTS), Pinned { version: 1 };
    RecentDestinations = "RECENT_DESTINATIONS", 8, None, Pinned { version: 1 };
    Fragments = "FRAGMENTS", 1, Some(fragment::ENTRIES), Pinned { version: 1 };
    /// Connections that the host has answered on, in which the agent looks for proxies.
    ConnectionSamples = "CONNECTIONS", 5, Some(1024), Pinned { version: 1 };
    /// See [`hello`]. It is small enough to stay in the cache.
    PendingHellos = "PENDING_HELLOS", 8, None, Pinned { version: 1 };
    /// See [`service`]. For each port, a [`service::PortEntry`] for TCP and one for UDP.
    ServicePorts = "SERVICE_PORTS", 1, Some(flow::PORTS), Pinned { version: 1 };
    /// The services that have an address of their own.
    ServiceAddresses = "SERVICE_ADDRESSES", 8, Some(4096), Pinned { version: 1 };
    Services = "SERVICES", 8, Some(service::SLOTS), Pinned { version: 1 };
    /// The [`service::Count`]s of every service, for each of a few groups of CPUs.
    ServiceCounts = "SERVICE_COUNTS", 8, None, Pinned { version: 1 };
    /// See [`crate::timing`].
    Timings = "TIMINGS", 1, Some(1 << 15), Pinned { version: 1 };
    /// See [`resemblance`].
    Scores = "SCORES", resemblance::WORDS, Some(resemblance::SLOTS), Pinned { version: 1 };

    /// A [`hello::Progress`] for each way of `PendingHellos`.
    HelloProgress = "HELLO_PROGRESS", 8, None, Staged { version: 1 };
    PastHellos = "PAST_HELLOS", 8, None, Staged { version: 1 };
    /// By the counter of the total's refusals.
    Totals = "TOTALS", 8, Some(verdict::COUNTERS), Staged { version: 1 };
    /// See [`crate::proof`].
    Handshakes = "HANDSHAKES", 8, None, Staged { version: 1 };
    AcceptedFlows = "ACCEPTED_FLOWS", 8, None, Staged { version: 1 };
    ProvenSources = "PROVEN_SOURCES", 8, None, Staged { version: 1 };
    Challenges = "CHALLENGES", 8, None, Staged { version: 2 };
    Bans = "BANS", 8, None, Staged { version: 1 };
    /// The addresses of the same set of `Bans`.
    BannedAddresses = "BANNED_ADDRESSES", 8, None, Staged { version: 1 };
    /// Its first word counts the bans imposed.
    BanCount = "BAN_COUNT", 8, Some(1), Staged { version: 1 };
    /// See [`crate::session`].
    Sessions = "SESSIONS", 8, None, Staged { version: 1 };
    /// What each UDP service speaks, by its address and port.
    Applications = "APPLICATIONS", 8, Some(2048), Staged { version: 1 };
    /// See [`crate::usage`].
    Usage = "USAGE", 8, None, Staged { version: 1 };
    /// Server names that were asked for in calm, kept as proofs are.
    KnownNames = "KNOWN_NAMES", 8, None, Staged { version: 1 };
    /// See [`crate::open`]. A record is an entry and the positions of its counts.
    OpenConnections = "OPEN_CONNECTIONS", 8, None, Staged { version: 1 };
    OpenCounts = "OPEN_COUNTS", 8, None, Staged { version: 1 };
    /// A total for each [`service::Ceiling`] of each service.
    Ceilings = "CEILINGS", 8, Some(2 * service::SLOTS), Staged { version: 1 };
    /// The sources that a service treats as proxies, and those that it has capped.
    ServiceSources = "SERVICE_SOURCES", 8, Some(service::SOURCE_SETS), Staged { version: 1 };
    /// A total for each `per-destination` limit and destination, by a hash of both.
    DestinationTotals = "DESTINATIONS", 8, None, Staged { version: 1 };

    /// See [`sample::extra_counter`]. It waits for a policy that needs it.
    ExtraCounts = "EXTRA_COUNTS", 8, None, OnDemand { version: sample::COUNTER_VERSION };
    /// See [`capture`]. It exists while a capture runs, and is never pinned.
    CapturedFrames = "CAPTURED_FRAMES", capture::ELEMENT_WORDS, Some(capture::CAPTURED_FRAMES), OnDemand { version: 1 };

    /// See [`crate::summary`].
    ProofSummary = "PROOF_SUMMARY", 1, None, Transient;
    SessionSummary = "SESSION_SUMMARY", 1, None, Transient;
    AcceptedSummary = "ACCEPTED_SUMMARY", 1, None, Transient;
    ServiceSourceSummary = "SOURCE_SUMMARY", 1, Some(service::SOURCE_SETS / 2), Transient;
    /// See [`churn`]. Until when there is churn, each CPU's counts, and the tracked sources.
    Churn = "CHURN", 1, Some(1), Transient;
    ChurnCounts = "CHURN_COUNTS", 8, Some(256), Transient;
    TrackedSources = "TRACKED_SOURCES", 1, Some(churn::TRACKED_SLOTS / 2), Transient;
    /// A token bucket for each budget, alone on its cache line.
    Budgets = "BUDGETS", 8, Some(generation::BUDGET_SLOTS), Transient;
    /// A [`flow::Newcomers`] for each UDP endpoint that peers are sending to.
    Newcomers = "NEWCOMERS", 1, Some(4096), Transient;
    /// Until when a rule's totals, and a subnet's own limits, count as refusing.
    RefusingTotals = "REFUSING_TOTALS", 1, Some(generation::RULE_SLOTS), Transient;
    RefusedSubnets = "REFUSED_SUBNETS", 1, Some(2048), Transient;
    /// The first part of server names that a segment's end has cut, behind their flow's hash.
    CutNames = "CUT_NAMES", 1 + hello::NAME_WORDS, Some(256), Transient;
    /// A [`sample::Pace`] for each counter.
    Paces = "PACES", 1, Some(verdict::COUNTERS), Transient;
    /// 2 MB, which holds two seconds of two busy counters.
    PacketSamples = "PACKET_SAMPLES", 8, Some(1 << 15), Transient;
    HelloSamples = "HELLO_SAMPLES", 5 + hello::NAME_WORDS, Some(sample::HELLO_SAMPLES), Transient;
    ServiceSamples = "SERVICE_SAMPLES", 8, Some(4096), Transient;
    DropLog = "DROP_LOG", 4, Some(64), Transient;
    /// The frames of samples: all of them during an incident, and those that may begin a TLS hello.
    EvidenceFrames = "EVIDENCE_FRAMES", capture::ELEMENT_WORDS, Some(64), Transient;
    HelloFrames = "HELLO_FRAMES", capture::ELEMENT_WORDS, Some(128), Transient;
    /// What a capture wants: its addresses, and a bit for each counter.
    CaptureSelection = "CAPTURE_WANTS", capture::Selection::WORDS, Some(1), Transient;
    CapturedCounters = "CAPTURE_COUNTS", 1, Some((1 << 16) / 64), Transient;
    /// By [`sample::Sampling`].
    Sampling = "SAMPLING", 1, Some(16), Transient;
    /// By table: the entries that it has forgotten before their time.
    Evictions = "EVICTIONS", 1, Some(64), Transient;
}

const _: () = assert!(Table::ALL.len() <= Table::Evictions.fixed_length().unwrap());

impl Table {
    /// The table that holds its [summary](crate::summary).
    pub const fn summary(self) -> Option<Self> {
        match self {
            Self::ProvenSources => Some(Self::ProofSummary),
            Self::Sessions => Some(Self::SessionSummary),
            Self::AcceptedFlows => Some(Self::AcceptedSummary),
            Self::ServiceSources => Some(Self::ServiceSourceSummary),
            _ => None,
        }
    }
}

/// Where a table lies in its array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Region {
    pub first: u32,
    /// The number of elements, less one.
    pub mask: u32,
}

impl Region {
    /// The element that a hash or an index picks.
    pub const fn index(self, hash: u64) -> u32 {
        self.first + (hash as u32 & self.mask)
    }
}

/// By table.
pub type Regions = [Region; Table::ALL.len()];
