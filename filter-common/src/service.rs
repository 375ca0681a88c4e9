//! What the autopilot watches: a protocol and a port, at one address or at all of the host's.
//!
//! The agent gives each service a slot. Packets count what arrives there and how it is answered, and
//! the agent sets a ceiling when those counts show harm.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::{Address, Family},
    flow::seconds,
    hash::{absorb, mix},
    resemblance::Features,
};

pub const MOST_SERVICES: usize = 4096;
/// The slot of whatever belongs to no service, such as packets for closed ports.
pub const HOST: u16 = 0;
pub const SLOTS: usize = (MOST_SERVICES + 1).next_power_of_two();
/// The sets of the table of proxies and capped sources.
pub const SOURCE_SETS: usize = 4096;
/// CPUs beyond this many share their counts with others.
pub const MOST_CPU_GROUPS: usize = 8;
/// A ceiling ends by itself this long after its agent last renewed it.
pub const LAPSE: u32 = seconds(300);

/// What is known of a protocol's port: the slot of the service at all addresses, and flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortEntry(pub u32);

impl PortEntry {
    /// Some service on it has an address of its own.
    pub const BY_ADDRESS: u32 = 1 << 16;
    /// Some service on it is protected.
    pub const PROTECTED: u32 = 1 << 17;

    pub const fn slot(self) -> u16 {
        self.0 as u16
    }

    pub const fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    pub const fn is_watched(self) -> bool {
        self.0 != 0
    }
}

/// Keys a service that has an address. Its entry is this hash, with the slot in the low 16 bits.
pub const fn address_hash(
    secret: u64,
    (family, address): (Family, Address),
    protocol: u8,
    port: u16,
) -> u64 {
    mix(absorb(mix(secret ^ (protocol as u64) << 16 ^ port as u64), family, address))
}

/// The totals of a protected service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Ceiling {
    /// On its connections or datagrams, or if it is shared by name, on its TLS hellos.
    Own,
    /// On the SYNs that come before those hellos.
    BeforeHellos,
}

impl Ceiling {
    /// Its rate, as a multiple of the service's. A refused hello costs the server little.
    pub const fn times(self) -> u64 {
        match self {
            Self::Own => 1,
            Self::BeforeHellos => 8,
        }
    }
}

/// Every datagram of a session is timed, rather than a few. Every SYN counts as its source's usage, so
/// that a ceiling knows the heavy senders from its first moment.
pub const IS_BUSY: u32 = 1;
pub const SHARES_BY_NAME: u32 = 2;

/// Each is 32 bits, and wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Count {
    /// SYNs, and datagrams of no flow that the service has answered.
    Strangers,
    /// Other datagrams, but for those of QUIC and WireGuard clients that have echoed.
    Regulars,
    /// Those of the two above that the ceiling refused or challenged, and how many of them were known.
    Refused,
    RefusedKnown,
    /// SYNs of capped sources.
    Capped,
    /// SYNs that the built-in limit refused, and that are therefore no arrivals.
    Limited,
    /// SYN-ACKs, or datagrams that answer a peer.
    Replies,
    /// See [`crate::timing`]. The delay is the answers' sum, in milliseconds.
    Requests,
    Answers,
    LateAnswers,
    Delay,
    /// The answers that began a TLS handshake.
    TlsAnswers,
    /// Connections on which the server has sent for the first time, timed or not. While a ceiling
    /// holds, these are only the ones from before it.
    FirstSends,
    /// Connections that the server closed at once, without a word.
    TurnedAway,
}

pub const COUNTS: usize = Count::TurnedAway as usize + 1;

/// Whether the packet that brought a count to this number is sampled. `mask` is one less than the
/// gap, which is a power of two. The hash keeps a flood from falling into step.
pub const fn is_sampled(count: u32, mask: u32) -> bool {
    (count.wrapping_mul(0x9e37_79b1) >> 8) & mask == 0
}

/// A stranger's datagram, or an answer of the host's.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ServiceSample {
    pub peer: Address,
    pub local: Address,
    /// For a stranger: the hash of the session that it would begin.
    pub session: u64,
    pub features: Features,
    pub slot: u16,
    pub peer_port: u16,
    pub local_port: u16,
    pub protocol: u8,
    pub family: u8,
    pub is_answer: u8,
    /// For an answer, the number of its [`Origin`].
    pub origin: u8,
}

/// Where a packet that leaves came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Origin {
    Host,
    /// A guest or a container.
    Forwarded,
    /// One of those two. A tunnel device makes the kernel forget which.
    Tunnelled,
}

impl Origin {
    pub const fn from_number(number: u8) -> Self {
        match number {
            0 => Self::Host,
            1 => Self::Forwarded,
            _ => Self::Tunnelled,
        }
    }
}
