//! Token buckets as one timestamp each (the generic cell rate algorithm).
//!
//! A bucket stores the moment at which it will be full again. Its *debt* is how far ahead that
//! is. A packet adds its cost to the debt, and is refused if the debt would pass the depth.

use bytemuck::{Pod, Zeroable};

use crate::{
    branchless::{min, opaque},
    fragment::MAX_FOLLOWERS,
    verdict::Decision,
};

/// Bucket time runs in 1/256 ns, because a byte at 100 Gbit/s lasts 0.08 ns.
const FRACTION_BITS: u32 = 8;
/// The cost of one byte carries this many more.
const BYTE_FRACTION_BITS: u32 = 4;
/// The low bits of a bucket's timestamp, which costs leave alone. See [`crate::bucket`].
pub const EPOCH_MASK: u64 = 0b111;

/// The longest time that an empty bucket may take to fill: 30 days.
pub const MAX_REFILL_NS: u64 = 30 * 24 * 3600 * 1_000_000_000;
/// The most that a bucket is ever overdrawn by: 13 days.
const MAX_OVERDRAFT: u64 = 1 << 58;
/// No real debt reaches 2^60 (52 days), so a larger one is a moment in the past.
pub const DEBT_BITS: u32 = 60;

/// Converts nanoseconds to bucket time, which wraps every 2.3 years.
pub const fn bucket_time(ns: u64) -> u64 {
    ns << FRACTION_BITS
}

/// Changes twice per wrap of bucket time. As part of a bucket's key, it keeps a source from
/// meeting its own timestamp of one wrap ago.
pub const fn era(ns: u64) -> u64 {
    ns >> (63 - FRACTION_BITS)
}

/// The debt at bucket time `now` of a bucket that is full at `full_at`.
pub const fn debt(full_at: u64, now: u64) -> u64 {
    let ahead = (full_at & !EPOCH_MASK).wrapping_sub(now);
    if ahead >> DEBT_BITS == 0 { ahead } else { 0 }
}

/// A rate and a burst, in bucket time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rate {
    per_packet: u64,
    per_byte: u64,
    depth: u64,
}

impl Rate {
    /// `count` packets every `period_ns`. The burst must refill within [`MAX_REFILL_NS`].
    pub const fn packets(count: u64, period_ns: u64, burst: u64) -> Self {
        let per_packet = rounded(period_ns, FRACTION_BITS, count) & !EPOCH_MASK;
        Self { per_packet, per_byte: 0, depth: per_packet * burst }
    }

    /// `count` bytes every `period_ns`. The burst must be 64,000 or more, and refill within
    /// [`MAX_REFILL_NS`].
    pub const fn bytes(count: u64, period_ns: u64, burst: u64) -> Self {
        let per_byte = rounded(period_ns, FRACTION_BITS + BYTE_FRACTION_BITS, count);
        Self { per_packet: 0, per_byte, depth: (per_byte * burst) >> BYTE_FRACTION_BITS }
    }

    /// Packets of this cost, in a bucket of this depth.
    pub const fn of_cost(per_packet: u64, depth: u64) -> Self {
        Self { per_packet: per_packet & !EPOCH_MASK, per_byte: 0, depth }
    }

    /// What a packet of `length` bytes adds to the debt.
    pub const fn cost(&self, length: u16) -> u64 {
        self.per_packet + (((self.per_byte * length as u64) >> BYTE_FRACTION_BITS) & !EPOCH_MASK)
    }

    /// The debt of an empty bucket.
    pub const fn depth(&self) -> u64 {
        self.depth
    }

    pub const fn counts_bytes(&self) -> bool {
        self.per_packet == 0
    }

    /// What the later fragments of the largest datagram add to it.
    pub fn datagram(&self) -> u64 {
        (self.cost(u16::MAX) + self.per_packet * (MAX_FOLLOWERS - 1)).min(MAX_OVERDRAFT)
    }

    /// The most debt with which a packet of this cost is still admitted. A full bucket admits
    /// any packet, so that one that offload merged beyond the burst is not refused for ever.
    pub fn headroom(&self, cost: u64) -> u64 {
        // `saturating_sub` compiles to two jumps.
        if opaque(cost) > self.depth { 0 } else { self.depth - cost }
    }
}

/// Who shares a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u16)]
pub enum Scope {
    Source,
    Subnet,
    Total,
    /// A total for each destination.
    Destination,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Limit {
    pub rate: Rate,
    /// Secret, and derived from the rule's name and the limit, so that buckets outlive a reload
    /// for exactly as long as both stay the same.
    pub salt: u64,
    /// How far followers may take the bucket into debt. Refusing one wastes the rest of its
    /// datagram, so a source's next datagram waits instead. It is 0 for a shared bucket, whose debt
    /// would keep others out.
    pub overdraft: u64,
    /// See [`crate::bucket::scale`].
    pub scale: u32,
    pub refusal: Decision,
    /// The number of a [`Scope`].
    pub scope: u16,
    /// Its place among the rule's limits of that scope.
    pub nth: u16,
    /// 1 for a limit on connections.
    pub counts_connections: u32,
}

/// What a packet is charged for: itself, and the orphans of its datagram that came before it.
#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: u16,
    pub orphans: u16,
}

impl Limit {
    pub fn charge(&self, size: Size, is_follower: bool, now_ns: u64) -> Charge {
        let cost = self.rate.cost(size.bytes) + self.rate.per_packet * u64::from(size.orphans);
        let overdraft = if is_follower { self.overdraft } else { 0 };
        Charge { now: bucket_time(now_ns), cost, headroom: self.rate.headroom(cost) + overdraft }
    }

    /// The same for a shared bucket, which a packet can at most empty. It leaves room for the
    /// packet's `followers`, as far as half of the burst goes.
    pub fn shared_charge(&self, size: Size, followers: u8, now_ns: u64) -> Charge {
        let charge = self.charge(size, false, now_ns);
        let cost = min(charge.cost, self.rate.depth & !EPOCH_MASK);
        let room = min(min(cost, MAX_OVERDRAFT >> 6) * u64::from(followers), charge.headroom / 2);
        Charge { cost, ..charge.leaving(room) }
    }
}

/// Some of an array of limits, a bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct LimitSet(pub u16);

impl LimitSet {
    pub const NONE: Self = Self(0);
    pub const FIRST: Self = Self(1);

    /// The limits of the array that `is_in` picks.
    pub fn of(limits: &[Limit], is_in: impl Fn(&Limit) -> bool) -> Self {
        Self(limits.iter().enumerate().map(|(index, it)| u16::from(is_in(it)) << index).sum())
    }

    pub const fn contains(self, index: u8) -> bool {
        self.0 >> index & 1 != 0
    }

    #[must_use]
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[must_use]
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[must_use]
    pub const fn before(self, index: u8) -> Self {
        Self(self.0 & ((1 << index) - 1))
    }
}

/// What one packet asks of a bucket, in bucket time.
#[derive(Clone, Copy)]
pub struct Charge {
    pub now: u64,
    pub cost: u64,
    /// The most debt with which it is admitted.
    pub headroom: u64,
}

impl Charge {
    pub fn one_packet(rate: &Rate, now_ns: u64) -> Self {
        let cost = rate.cost(0);
        Self { now: bucket_time(now_ns), cost, headroom: rate.headroom(cost) }
    }

    #[must_use]
    pub fn times(self, count: u16) -> Self {
        Self { cost: self.cost * u64::from(count), ..self }
    }

    /// The same charge, for one who must leave `reserve` in the bucket.
    #[must_use]
    pub fn leaving(self, reserve: u64) -> Self {
        Self { headroom: self.headroom - reserve, ..self }
    }

    /// The charge to a bucket with that part of the rate and the burst.
    #[must_use]
    pub fn one_part_in(self, parts: u64) -> Self {
        // The bound keeps the slowest limits from overflowing.
        let cost = min(self.cost, MAX_OVERDRAFT / 16) * parts;
        Self { cost, headroom: (self.headroom + self.cost).saturating_sub(cost), ..self }
    }
}

const fn rounded(period_ns: u64, shift: u32, count: u64) -> u64 {
    ((((period_ns as u128) << shift) + count as u128 / 2) / count as u128) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_small_packet_at_100_gbit_costs_its_time_within_one_percent() {
        let rate = Rate::bytes(12_500_000_000, SECOND, 12_500_000_000);
        let exact = 28.0 * 0.08 * 256.0;
        assert!((rate.cost(28) as f64 / exact - 1.0).abs() < 0.01);
    }

    #[test]
    fn debt_runs_down_across_the_wrap_of_bucket_time() {
        let before_wrap = (1 << 56) - 10;
        let full_at = bucket_time(before_wrap + 30);
        assert_eq!(debt(full_at, bucket_time(before_wrap)), bucket_time(30));
        assert_eq!(debt(full_at, bucket_time(before_wrap + 20)), bucket_time(10));
        assert_eq!(debt(full_at, bucket_time(before_wrap + 31)), 0);
    }

    #[test]
    fn the_deepest_overdrawn_bucket_still_reads_as_debt() {
        let rate = Rate::bytes(64_000, MAX_REFILL_NS, 64_000);
        let deepest = rate.headroom(rate.cost(u16::MAX)) + rate.datagram() + rate.cost(u16::MAX);
        assert_eq!(debt(deepest, 0), deepest);
    }
}
