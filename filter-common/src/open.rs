//! Counts of the TCP connections that are held open, and the record of each that is counted.
//!
//! The kernel counts a connection when its handshake ends, until the host closes it or either end
//! resets it. The agent compares the records with the sockets and with connection tracking, and
//! renews them. Whatever it does not renew lapses, so a count that nobody can correct refuses nobody.

use bytemuck::{Pod, Zeroable};

use crate::{
    branchless::{less, opaque},
    flow::seconds,
};

/// For a connection that the agent has not found, such as one whose last ACK the host discarded.
pub const UNCONFIRMED_IDLE: u32 = seconds(30);
/// For one that it has found, and for a count.
pub const IDLE: u32 = seconds(300);
/// The highest limit.
pub const MOST: u32 = 1_000_000;
/// The most sets of counts that a [`Position`] can tell apart.
pub const MAX_SETS: u32 = 1 << 17;
/// A record has one word for its positions. A destination's count therefore takes a second record.
pub const SCOPES_PER_RECORD: usize = 3;

/// From the top: 22 bits of fingerprint, 20 of the flow time when it last rose, and the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Count(pub u64);

impl Count {
    const FINGERPRINT_SHIFT: u32 = 42;
    const TIME_SHIFT: u32 = 22;
    const TIME_MASK: u64 = (1 << 20) - 1;
    const COUNT_MASK: u64 = (1 << Self::TIME_SHIFT) - 1;

    pub const fn new(hash: u64, count: u32, now: u32) -> Self {
        let fingerprint = hash >> Self::FINGERPRINT_SHIFT << Self::FINGERPRINT_SHIFT;
        let time = (now as u64 & Self::TIME_MASK) << Self::TIME_SHIFT;
        Self(fingerprint | time | count as u64 & Self::COUNT_MASK)
    }

    /// 1 or 0, for sums and products. Jumps would multiply the verifier's work by each way.
    pub fn is_for(self, hash: u64) -> u32 {
        opaque(less((self.0 ^ hash) >> Self::FINGERPRINT_SHIFT, 1)) as u32
    }

    /// 0 once it has lapsed, which frees its way.
    pub fn open(self, now: u32) -> u32 {
        let idle = u64::from(now).wrapping_sub(self.0 >> Self::TIME_SHIFT) & Self::TIME_MASK;
        ((self.0 & Self::COUNT_MASK) * opaque(less(idle, IDLE.into()))) as u32
    }
}

/// Where a count is: a set above three bits for its way, and a top bit. 0 stands for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position(u64);

impl Position {
    pub const NONE: Self = Self(0);
    const BITS: u32 = 21;

    pub const fn new(set: u64, way: usize) -> Self {
        Self(1 << (Self::BITS - 1) | (set % MAX_SETS as u64) << 3 | way as u64)
    }

    pub const fn set(self) -> u64 {
        (self.0 >> 3) % MAX_SETS as u64
    }

    pub const fn way(self) -> usize {
        self.0 as usize % 8
    }

    /// The same position, by its set's index in a table of this many sets.
    #[must_use]
    pub const fn within(self, sets: u64) -> Self {
        Self(self.0 & !((MAX_SETS as u64 - sets) << 3))
    }

    pub const fn packed(self, scope: usize) -> u64 {
        self.0 << ((scope % SCOPES_PER_RECORD) as u32 * Self::BITS)
    }

    pub const fn unpack(positions: u64, scope: usize) -> Self {
        let shift = (scope % SCOPES_PER_RECORD) as u32 * Self::BITS;
        Self(positions >> shift & ((1 << Self::BITS) - 1))
    }
}
