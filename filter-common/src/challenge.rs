//! The challenge to a SYN, and the notes on SYNs that were challenged.
//!
//! The challenge is an ACK with a wrong number, the *cookie*. TCP returns that number in a reset
//! and repeats its SYN (RFC 9293, 3.5.1). Checking it needs no note. The notes admit the repeat,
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
#[inline(always)]
pub const fn digest(sequence: u32) -> u32 {
    sequence.wrapping_mul(0x9e37_79b1) >> (32 - DIGEST_BITS)
}

impl Cookie {
    /// Senders see cookies, so unlike the tables' hash this one has to be cryptographic.
    #[inline(always)]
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

    #[inline(always)]
    pub fn new(key: &[u64; 2], flow: &Flow, digest: u32, now_ns: u64) -> Self {
        Self::sign(key, flow, digest, now_ns >> PERIOD_SHIFT)
    }

    #[inline(always)]
    pub fn is_valid(self, key: &[u64; 2], flow: &Flow, now_ns: u64) -> bool {
        let now = now_ns >> PERIOD_SHIFT;
        let period = now.wrapping_sub((now ^ u64::from(self.0 >> DIGEST_BITS)) & 1);
        self == Self::sign(key, flow, self.digest(), period)
    }

    #[inline(always)]
    pub const fn digest(self) -> u32 {
        self.0 & DIGEST_MASK
    }
}

/// The hash under which a SYN is noted.
#[inline(always)]
pub const fn syn_hash(flow_hash: u64, digest: u32) -> u64 {
    mix(flow_hash ^ digest as u64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Stage {
    Challenged,
    Answered,
    /// It was admitted, so its cookie is good for nothing more.
    Spent,
}

/// From the top: 32 bits of fingerprint, the [`Stage`], and when that began.
#[derive(Clone, Copy)]
pub struct Note(pub u64);

impl Note {
    /// Time runs in steps of 67 ms.
    const TIME_SHIFT: u32 = 26;
    const STAGE_SHIFT: u32 = 30;
    const TIME_MASK: u64 = (1 << Self::STAGE_SHIFT) - 1;
    /// 0.7 s. TCP waits a second before it repeats a SYN, and a flooder's copies come at once.
    const EARLIEST_REPEAT: u64 = 11;
    /// 1.5 s. A new challenge replaces no younger note, so that a flood too large for the table
    /// leaves some SYNs unnoted rather than pushing all of them out early.
    pub const HOLD: u64 = 23;
    /// 17 s.
    const LIFETIME: u64 = 256;

    #[inline(always)]
    pub const fn new(hash: u64, stage: Stage, now_ns: u64) -> Self {
        let time = now_ns >> Self::TIME_SHIFT & Self::TIME_MASK;
        Self(hash & !0 << 32 | (stage as u64) << Self::STAGE_SHIFT | time)
    }

    #[inline(always)]
    pub const fn age(self, now_ns: u64) -> u64 {
        (now_ns >> Self::TIME_SHIFT).wrapping_sub(self.0) & Self::TIME_MASK
    }

    /// Least for the oldest note.
    #[inline(always)]
    pub const fn youth(self, now_ns: u64) -> u64 {
        Self::TIME_MASK - self.age(now_ns)
    }

    #[inline(always)]
    pub const fn is_for(self, hash: u64, now_ns: u64) -> bool {
        (self.0 ^ hash) >> 32 == 0 && self.age(now_ns) < Self::LIFETIME
    }

    #[inline(always)]
    pub const fn is(self, stage: Stage) -> bool {
        self.0 as u32 >> Self::STAGE_SHIFT == stage as u32
    }

    /// The rank of a repeat of the SYN.
    #[inline(always)]
    pub const fn rank(self, now_ns: u64) -> Rank {
        if self.is(Stage::Answered) {
            Rank::ANSWERED
        } else if self.age(now_ns) >= Self::EARLIEST_REPEAT {
            Rank::REPEATED
        } else {
            Rank::SUSPECT
        }
    }
}
