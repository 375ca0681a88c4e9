//! Why a packet was passed or dropped, and where that is counted.

use bytemuck::{Pod, Zeroable};

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $refuses:literal;)*) => {
        /// The step that decided. Pinned counters are labelled by these numbers: only append.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum Reason { $($(#[$doc])* $variant,)* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in statistics.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Whether the packet is dropped, unless it is only observed.
            pub const fn refuses(self) -> bool {
                match self { $(Self::$variant => $refuses,)* }
            }
        }
    };
}

reasons! {
    NotIp = "not-ip", false;
    /// Truncated or inconsistent headers.
    Malformed = "malformed", true;
    /// More VLAN tags or extension headers than the parser follows.
    TooManyHeaders = "too-many-headers", true;
    AllowList = "allow-list", false;
    Upkeep = "upkeep", false;
    BlockList = "block-list", true;
    /// Part of a flow that this host opened.
    Reply = "reply", false;
    NoRule = "no-rule", false;
    RulePass = "rule-pass", false;
    RuleDrop = "rule-drop", true;
    WithinLimits = "within-limits", false;
    SourcePackets = "per-source-packets", true;
    SourceBytes = "per-source-bytes", true;
    SourceConnections = "per-source-connections", true;
    /// A later fragment whose first fragment was not seen.
    OrphanFragment = "orphan-fragment", false;
    OrphanBudget = "orphan-fragment-budget", true;
    SubnetPackets = "per-subnet-packets", true;
    SubnetBytes = "per-subnet-bytes", true;
    SubnetConnections = "per-subnet-connections", true;
    TotalPackets = "total-packets", true;
    TotalBytes = "total-bytes", true;
    TotalConnections = "total-connections", true;
    Banned = "banned", true;
    /// A SYN that was sent back as a challenge, or a DNS query as a truncated answer.
    Challenged = "challenged", true;
    /// A packet that would have been challenged, but for the budget.
    ChallengeBudget = "challenge-budget", true;
    /// The reset that returns a cookie. The host has no use for it.
    ChallengeAnswer = "challenge-answer", true;
    /// The segment that decides a TLS hello, when nothing refuses it.
    Hello = "hello", false;
    /// A hello whose name could not be read, within the rule's budget for those.
    HelloUnfollowed = "hello-unfollowed", false;
    /// A refused segment that no reset can replace.
    HelloDeferred = "hello-deferred", true;
    UnfollowedBudget = "hello-unfollowed-budget", true;
    HostnameDrop = "hostname-drop", true;
    SourceHandshakes = "per-source-handshakes", true;
    EachHandshakes = "each-handshakes", true;
    TotalHandshakes = "total-handshakes", true;
    /// More data after a refused hello.
    RefusedConnection = "refused-connection", true;
    /// The packet needed a stage that is not loaded.
    StageMissing = "stage-missing", false;
    /// Too many connections are open already.
    SourceOpen = "per-source-open", true;
    SubnetOpen = "per-subnet-open", true;
    TotalOpen = "total-open", true;
    /// The autopilot holds the service under a ceiling.
    ServiceCeiling = "service-ceiling", true;
    /// The source holds as many connections as the autopilot leaves it at the service.
    ServiceOpen = "service-open", true;
    /// A TLS hello beyond the service's ceiling.
    ServiceHandshakes = "service-handshakes", true;
    DestinationPackets = "per-destination-packets", true;
    DestinationBytes = "per-destination-bytes", true;
    DestinationConnections = "per-destination-connections", true;
    /// See [`crate::invalid`].
    Invalid = "invalid", true;
    DestinationOpen = "per-destination-open", true;
}

impl Reason {
    /// By [`Scope`](crate::limit::Scope).
    pub const OPEN: [Self; 4] =
        [Self::SourceOpen, Self::SubnetOpen, Self::TotalOpen, Self::DestinationOpen];

    /// A bit for each reason whose packet reaches the host as a reset, with its data cut off.
    const RESETS: u64 = ((1 << (Self::RefusedConnection as u32 + 1))
        - (1 << Self::UnfollowedBudget as u32))
        | 1 << Self::ServiceHandshakes as u32;

    /// `enforces` is false in observe mode.
    pub const fn verdict(self, enforces: bool) -> Verdict {
        match (self.refuses(), enforces) {
            (false, _) => Verdict::Passed,
            (true, true) => Verdict::Dropped,
            (true, false) => Verdict::WouldDrop,
        }
    }
}

/// Room for reasons in tables; a power of two, so that a mask bounds an index.
pub const REASON_SLOTS: usize = 64;
/// Counters per CPU, at 24 bytes each. A rule uses one, and one more per limit.
pub const COUNTERS: usize = 16_384;
/// Those that follow, in a table that is created only for a policy which needs them.
pub const EXTRA_COUNTERS: usize = (1 << 16) - COUNTERS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Verdict {
    Passed,
    Dropped,
    /// Passed only because of observe mode.
    WouldDrop,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Passed, Self::Dropped, Self::WouldDrop];

    /// The name in JSON and in metrics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Dropped => "dropped",
            Self::WouldDrop => "would_drop",
        }
    }
}

/// What to do with a packet and which counter it moves. The agent works this out in advance, so
/// observe mode costs the packet path nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Outcome {
    pub counter: u16,
    pub xdp_action: u16,
}

impl Outcome {
    // XDP's own numbers for what to do.
    pub const DROP: u16 = 1;
    pub const PASS: u16 = 2;
    pub const SEND_BACK: u16 = 3;

    pub const fn new(counter: u16, reason: Reason, verdict: Verdict) -> Self {
        let xdp_action = match (verdict, reason) {
            (Verdict::Dropped, Reason::Challenged) => Self::SEND_BACK,
            _ if Decision::new(0, reason).resets() => Self::PASS,
            (Verdict::Dropped, _) => Self::DROP,
            _ => Self::PASS,
        };
        Self { counter, xdp_action }
    }

    /// Whether the host never sees the packet.
    pub const fn drops(self) -> bool {
        self.xdp_action != Self::PASS
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
}

/// A reason, and the rule that it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Decision(pub u32);

impl Decision {
    /// Six bits of reason under eleven of rule.
    pub(crate) const BITS: u32 = 17;

    pub const fn new(rule: u16, reason: Reason) -> Self {
        Self(rule as u32 * REASON_SLOTS as u32 + reason as u32)
    }

    pub const fn rule(self) -> u16 {
        (self.0 / REASON_SLOTS as u32) as u16
    }

    /// The reason's number.
    pub const fn reason(self) -> usize {
        self.0 as usize % REASON_SLOTS
    }

    pub const fn is(self, reason: Reason) -> bool {
        self.reason() == reason as usize
    }

    /// Whether it refuses a hello, and puts a reset in its place.
    pub const fn resets(self) -> bool {
        Reason::RESETS >> self.reason() & 1 != 0
    }
}

impl From<Reason> for Decision {
    fn from(reason: Reason) -> Self {
        Self::new(crate::generation::NO_RULE, reason)
    }
}
