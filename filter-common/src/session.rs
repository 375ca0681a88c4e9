//! Entries for the UDP flows that this host answers, and for the identifiers that it has chosen.
//!
//! An answer proves nothing, since servers answer forged packets too. It makes a *candidate*, which
//! any newer one may replace. A flow becomes a *session* once both ends have sent in three different
//! seconds, or its client has echoed an identifier. Six ways of each set can keep a session, which
//! nothing replaces.

use bytemuck::{Pod, Zeroable};

use crate::{
    branchless::{less, min, opaque},
    flow::{UDP_IDLE, seconds},
};

/// The other ways are left to candidates.
pub const KEPT_WAYS: u64 = 6;
/// The exchanges after its first that make a candidate a session.
const ROUNDS: u64 = 2;
const CANDIDATE_IDLE: u64 = seconds(30) as u64;
const RESOLVER_IDLE: u64 = seconds(3600) as u64;

/// From the top: 22 bits of fingerprint, 20 of the last exchange's flow time, 16 of the age that it
/// had then, 4 flags, and 2 bits that count the exchanges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Entry(pub u64);

impl Entry {
    const FINGERPRINT_SHIFT: u32 = 42;
    const TIME_SHIFT: u32 = 22;
    const TIME_MASK: u64 = (1 << 20) - 1;
    const AGE_SHIFT: u32 = 6;
    const AGE_MASK: u64 = 0xffff;
    const ROUNDS_MASK: u64 = 3;
    /// The peer has sent since the last answer. For an identifier: the peer chose it.
    pub const HEARD: u64 = 1 << 2;
    pub const ECHOED: u64 = 1 << 3;
    pub const KEPT: u64 = 1 << 4;
    /// It stands for all the queries of a DNS resolver, which come at long intervals.
    pub const RESOLVER: u64 = 1 << 5;

    pub const fn new(hash: u64, flags: u64, now: u32) -> Self {
        let fingerprint = hash >> Self::FINGERPRINT_SHIFT << Self::FINGERPRINT_SHIFT;
        Self(fingerprint | (now as u64 & Self::TIME_MASK) << Self::TIME_SHIFT | flags)
    }

    pub const fn is_for(self, hash: u64) -> bool {
        (self.0 ^ hash) >> Self::FINGERPRINT_SHIFT == 0
    }

    pub const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// 1 or 0, for sums and products. Jumps would multiply the verifier's work by each way.
    fn bit(self, flag: u64) -> u64 {
        opaque((self.0 & flag) / flag)
    }

    pub const fn is_session(self) -> bool {
        self.has(ROUNDS)
    }

    const fn idle(self, now: u32) -> u64 {
        (now as u64).wrapping_sub(self.0 >> Self::TIME_SHIFT) & Self::TIME_MASK
    }

    /// Whether one flow's peer has sent since an answer of the last ten seconds. That datagram put the flow in
    /// the table of heard flows for much longer, so this one need not.
    pub const fn is_busy(self, now: u32) -> bool {
        self.0 & (Self::HEARD | Self::RESOLVER) == Self::HEARD && self.idle(now) <= 10
    }

    const fn age(self) -> u64 {
        self.0 >> Self::AGE_SHIFT & Self::AGE_MASK
    }

    /// The flow time of its first answer.
    pub const fn since(self, now: u32) -> u32 {
        now.saturating_sub((self.idle(now) + self.age()) as u32)
    }

    /// 1 until it has been idle for too long, and else 0.
    pub fn lives(self, now: u32) -> u64 {
        let as_session = self.bit(ROUNDS) * (u64::from(UDP_IDLE) - CANDIDATE_IDLE);
        less(self.idle(now), CANDIDATE_IDLE + as_session + self.bit(Self::RESOLVER) * RESOLVER_IDLE)
    }

    /// 1 if nothing may replace it, and else 0.
    pub fn is_kept(self, now: u32) -> u64 {
        self.bit(Self::KEPT) & self.lives(now)
    }

    /// Least for the entry to replace first.
    pub fn worth(self, now: u32) -> u64 {
        let is_used = opaque(less(0, self.0 >> 1));
        ((Self::TIME_MASK - self.idle(now)) * is_used) | self.is_kept(now) << 20
    }

    #[must_use]
    pub fn renewed(self, now: u32) -> Self {
        let age = min(self.age() + self.idle(now), Self::AGE_MASK);
        Self::new(self.0, age << Self::AGE_SHIFT | self.0 & ((1 << Self::AGE_SHIFT) - 1), now)
    }

    /// After the host has sent. Only one exchange in each second counts.
    #[must_use]
    pub fn answered(self, now: u32) -> Self {
        if !self.has(Self::HEARD) || self.idle(now) == 0 {
            return self;
        }
        Self(self.renewed(now).0 & !Self::HEARD).with_rounds((self.0 & Self::ROUNDS_MASK) + 1)
    }

    #[must_use]
    pub fn echoed(self, now: u32) -> Self {
        Self(self.renewed(now).0 | Self::ECHOED).with_rounds(ROUNDS)
    }

    fn with_rounds(self, rounds: u64) -> Self {
        Self(self.0 & !Self::ROUNDS_MASK | min(rounds, ROUNDS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exchange(entry: Entry, now: u32) -> Entry {
        Entry(entry.0 | Entry::HEARD).answered(now)
    }

    #[test]
    fn three_exchanges_in_different_seconds_make_a_session_across_the_wrap_of_time() {
        let start = (1 << 20) - 2;
        let first = Entry::new(u64::MAX, 0, start);
        assert!(!(0..9).fold(first, |it, _| exchange(it, start + 1)).is_session());
        assert_eq!((1..9).fold(first, |it, n| it.answered(start + n)), first);
        let session = exchange(exchange(first, start + 1), start + 9);
        assert!(session.is_session() && session.is_for(u64::MAX));
        assert_eq!(session.since(start + 50), start);
        assert_eq!([first, session].map(|it| it.lives(start + 100)), [0, 1]);
        assert_eq!(session.lives(start + 200), 0);
    }
}
