//! The challenge to a SYN, and the entries of SYNs that were challenged.
//!
//! The challenge is an ACK with a wrong number, the *cookie*. TCP returns that number in a reset
//! and repeats its SYN (RFC 9293, 3.5.1). Checking it needs no entry. The entries admit the repeat,
//! and recognise a client whose challenge was lost.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::{flow::Flow, hash::mix, rank::Rank};

/// From the top: 21 bits of signature, the parity of its period, and the SYN's [`digest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie(pub u32);

const DIGEST_BITS: u32 = 10;
const DIGEST_MASK: u32 = (1 << DIGEST_BITS) - 1;
/// A cookie is good for the rest of its period of 2.1 s, and for the next.
const PERIOD_SHIFT: u32 = 31;

/// Tells a SYN from another between the same ports. A reset does not carry the whole number.
pub const fn digest(sequence: u32) -> u32 {
    sequence.wrapping_mul(0x9e37_79b1) >> (32 - DIGEST_BITS)
}

impl Cookie {
    /// Senders see cookies, so unlike the tables' hash this one has to be cryptographic.
    fn sign(key: &[u64; 2], flow: &Flow, digest: u32, period: u64) -> Self {
        let ports = u64::from(flow.local_port) << 16 | u64::from(flow.peer_port);
        let mut hasher = SipHasher13::new_with_keys(key[0], key[1]);
        hasher.write_u64(flow.peer.high);
        hasher.write_u64(flow.peer.low);
        hasher.write_u64(flow.local.high ^ flow.local.low);
        hasher.write_u64((period << DIGEST_BITS | u64::from(digest)) << 32 | ports);
        let signature = (hasher.finish() as u32) << 1 | period as u32 & 1;
        Self(signature << DIGEST_BITS | digest)
    }

    pub fn new(key: &[u64; 2], flow: &Flow, digest: u32, now_ns: u64) -> Self {
        Self::sign(key, flow, digest, now_ns >> PERIOD_SHIFT)
    }

    pub fn is_valid(self, key: &[u64; 2], flow: &Flow, now_ns: u64) -> bool {
        let now = now_ns >> PERIOD_SHIFT;
        let period = now.wrapping_sub((now ^ u64::from(self.0 >> DIGEST_BITS)) & 1);
        self == Self::sign(key, flow, self.digest(), period)
    }

    pub const fn digest(self) -> u32 {
        self.0 & DIGEST_MASK
    }
}

/// The hash under which a SYN is recorded.
pub const fn syn_hash(flow_hash: u64, digest: u32) -> u64 {
    mix(flow_hash ^ digest as u64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    Challenged,
    Answered,
    /// It was admitted, so its cookie is good for nothing more.
    Spent,
}

/// From the top: 32 bits of fingerprint, the [`Status`], and when that began.
#[derive(Clone, Copy)]
pub struct Entry(pub u64);

impl Entry {
    /// Time runs in steps of 67 ms.
    const TIME_SHIFT: u32 = 26;
    const STATUS_SHIFT: u32 = 30;
    const TIME_MASK: u64 = (1 << Self::STATUS_SHIFT) - 1;
    /// 0.7 s. TCP waits a second before it repeats a SYN, and a flooder's copies come at once.
    const EARLIEST_REPEAT: u64 = 11;
    /// 1.5 s. A new challenge replaces no younger entry, so that a flood too large for the table
    /// leaves some SYNs unrecorded rather than pushing all of them out early.
    pub const HOLD: u64 = 23;
    /// 17 s.
    const LIFETIME: u64 = 256;

    pub const fn new(hash: u64, status: Status, now_ns: u64) -> Self {
        let time = now_ns >> Self::TIME_SHIFT & Self::TIME_MASK;
        Self(hash & !0 << 32 | (status as u64) << Self::STATUS_SHIFT | time)
    }

    pub const fn age(self, now_ns: u64) -> u64 {
        (now_ns >> Self::TIME_SHIFT).wrapping_sub(self.0) & Self::TIME_MASK
    }

    /// Least for the oldest entry.
    pub const fn youth(self, now_ns: u64) -> u64 {
        Self::TIME_MASK - self.age(now_ns)
    }

    pub const fn is_for(self, hash: u64, now_ns: u64) -> bool {
        (self.0 ^ hash) >> 32 == 0 && self.age(now_ns) < Self::LIFETIME
    }

    pub const fn is(self, status: Status) -> bool {
        self.0 as u32 >> Self::STATUS_SHIFT == status as u32
    }

    /// The rank of a repeat of the SYN.
    pub const fn rank(self, now_ns: u64) -> Rank {
        if self.is(Status::Answered) {
            Rank::ANSWERED
        } else if self.age(now_ns) >= Self::EARLIEST_REPEAT {
            Rank::REPEATED
        } else {
            Rank::SUSPECT
        }
    }
}
