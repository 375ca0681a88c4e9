//! What the kernel's counters and samples are about, in the policy's words.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use filter_common::verdict::{Reason, Verdict};

/// What one counter counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Cause {
    pub verdict: Verdict,
    pub reason: Reason,
    pub by: Decider,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Decider {
    /// A step before the rules.
    Nobody,
    Rule(String),
    /// A rule, and one of its sections.
    Hostname(String, String),
    Feed(String),
}

impl Decider {
    /// As in the RULE column of `stats`.
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Nobody => None,
            Self::Rule(name) => Some(name.clone()),
            Self::Hostname(rule, label) => Some(format!("{rule}: {label}")),
            Self::Feed(name) => Some(format!("@{name}")),
        }
    }
}

#[derive(Clone, Debug)]
pub struct SampledPacket {
    /// On the kernel's clock.
    pub time: Duration,
    /// The packets that it stands for.
    pub weight: u32,
    pub cause: Arc<Cause>,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub protocol: u8,
    pub length: u32,
    pub ttl: u8,
    /// `None` unless it is TCP.
    pub tcp_flags: Option<u8>,
    /// `None` unless it is ICMP.
    pub icmp_type: Option<u8>,
    /// Such a fragment has no ports, flags or type.
    pub is_later_fragment: bool,
    /// A SYN, a QUIC Initial or a WireGuard initiation.
    pub opens_connection: bool,
}

#[derive(Clone, Debug)]
pub struct SampledHello {
    pub time: Duration,
    pub weight: u32,
    pub cause: Arc<Cause>,
    pub source: IpAddr,
    /// In lower case, with odd bytes escaped. It is empty if the hello had none.
    pub name: String,
}

/// Samples, oldest first.
pub struct Batch<T> {
    pub samples: Vec<T>,
    /// Whether earlier ones have been overwritten.
    pub is_cut: bool,
}
