//! Flow entries: who opened them, and until when that is remembered.
//!
//! An entry is one word, so that it is never seen half written. Two tables hold them. *Opened* has
//! the flows that this host began, and only outgoing packets add to it. *Heard* has the UDP flows
//! that a peer began, so that the answer is not taken for an opening.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::{Address, Family},
    branchless::min,
    hash::{absorb, mix},
};

pub const WAYS: usize = 8;

/// Flow time runs in steps of 2^30 ns, about a second.
pub const fn flow_time(ns: u64) -> u32 {
    (ns >> 30) as u32
}

/// At least this many seconds, in flow time.
pub const fn seconds(seconds: u64) -> u32 {
    flow_time(seconds * 1_000_000_000) + 2
}

/// Longer than the two hours after which TCP sends a keep-alive.
pub const TCP_IDLE: u32 = seconds(12 * 3600);
/// Before the handshake is over, and after this host's FIN or RST.
pub const TCP_TRANSIENT: u32 = seconds(300);
pub const UDP_IDLE: u32 = seconds(180);
/// SCTP sends a heartbeat every 30 s by default.
pub const SCTP_IDLE: u32 = seconds(3600);
/// After a query to a multicast or broadcast address. SSDP lets an answer wait for 5 s.
pub const GROUP_IDLE: u32 = seconds(10);
pub const PING_IDLE: u32 = seconds(30);
/// For a peer's UDP flow that has had no answer. Connection tracking keeps such a flow for 30 s,
/// and NAT gives no container its port meanwhile.
pub const UNANSWERED_IDLE: u32 = seconds(25);
/// How long a UDP port counts as a server's after it answered a peer.
pub const SERVING_IDLE: u32 = seconds(3600);

/// A flow as this host sees it. Ping uses its identifier as the local port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub family: Family,
    pub protocol: u8,
    pub local: Address,
    pub local_port: u16,
    pub peer: Address,
    pub peer_port: u16,
}

impl Flow {
    /// Stands for the flows of all who may answer a query to a group.
    #[must_use]
    pub const fn with_any_peer(&self) -> Self {
        Self { peer: Address { high: 0, low: 0 }, peer_port: 0, ..*self }
    }

    /// The low half picks the set, and the high half is the entry's fingerprint.
    pub const fn hash(&self, secret: u64) -> u64 {
        let ports = (self.local_port as u64) << 16 | self.peer_port as u64;
        let state = mix(absorb(secret ^ self.protocol as u64, self.family, self.local));
        mix(absorb(state ^ ports, self.family, self.peer))
    }
}

/// From the top: 32 bits of fingerprint, a flag, and 31 bits of expiry in flow time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Entry(pub u64);

impl Entry {
    const FLAG: u64 = 1 << 31;

    /// In *opened*, the flag marks a TCP connection that this host has closed. In *heard*, it
    /// marks a flow that found no socket of this host.
    pub const fn new(hash: u64, flag: bool, expiry: u32) -> Self {
        Self(hash & !0 << 32 | (flag as u64) << 31 | expiry as u64)
    }

    pub const fn is_for(self, hash: u64) -> bool {
        self.agrees_with(hash, 32)
    }

    /// Compares only the first `bits` of the fingerprint.
    pub const fn agrees_with(self, hash: u64, bits: u32) -> bool {
        (self.0 ^ hash) >> (64 - bits) == 0
    }

    pub const fn flag(self) -> bool {
        self.0 & Self::FLAG != 0
    }

    pub const fn expiry(self) -> u32 {
        (self.0 & (Self::FLAG - 1)) as u32
    }
}

/// A local address and UDP port on which peers begin this many flows in a second is *crowded*. Its flows are then
/// not recorded one by one, and whatever leaves it counts as an answer.
pub const CROWD: u32 = 4096;
/// How long that saves the recording for, before the flows are counted again.
pub const CROWD_PAUSE: u32 = seconds(5);

/// The flows that peers have begun at one endpoint in the present second. From the top: 32 bits of
/// fingerprint, the low half of the time, and the count.
#[derive(Clone, Copy)]
pub struct Newcomers(pub u64);

impl Newcomers {
    pub const fn new(endpoint: u64, now: u32, count: u32) -> Self {
        Self(endpoint & !0 << 32 | (now << 16 | count) as u64)
    }

    /// Another endpoint, or another second, starts again from 0.
    pub const fn count(self, endpoint: u64, now: u32) -> u32 {
        let count = self.0 ^ Self::new(endpoint, now, 0).0;
        if count >> 16 == 0 { count as u32 } else { 0 }
    }
}

pub const PORTS: usize = 1 << 16;

/// The way of a set for which `age_order` is least. The newcomer's `hash` settles a tie. Otherwise
/// a flood that fills a set within a second would replace the same way again and again, and with it
/// each real client's entry as soon as it was made.
pub fn oldest(hash: u64, age_order: impl Fn(usize) -> u64) -> usize {
    // The lower bits pick the set.
    let favourite = hash >> 29 & (WAYS as u64 - 1);
    let rank = |way: usize| age_order(way) * WAYS as u64 + (way as u64 ^ favourite);
    let mut least = rank(0);
    for way in 1..WAYS {
        least = min(least, rank(way));
    }
    (least ^ favourite) as usize % WAYS
}
