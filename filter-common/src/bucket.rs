//! The table of per-source buckets: sets of four ways, one cache line each.
//!
//! A way is two words that no instruction can change together, so each carries an *epoch*.
//! Replacing the key advances the key's epoch. A timestamp of another epoch belongs to an earlier
//! owner and reads as a full bucket, so a newcomer never inherits a debt.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::{Address, Family},
    branchless::{less, opaque},
    hash::{absorb, mix},
    limit::{DEBT_BITS, EPOCH_MASK, Rate, era},
};

pub const WAYS: usize = 4;

// A key holds, from the top: 54 bits of fingerprint, 6 of scale, the refused flag, the epoch.
const SCALE_SHIFT: u32 = 4;
const SCALE_MASK: u64 = 63;
const FINGERPRINT_MASK: u64 = !0 << 10;
/// Set in a key once its source has been refused.
pub const REFUSED: u64 = 1 << 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Way {
    pub key: u64,
    pub full_at: u64,
}

/// The part of a key that says how much debt one packet makes: the logarithm of a quarter of it.
pub const fn scale(rate: &Rate) -> u32 {
    const TYPICAL_LENGTH: u16 = 1500;
    (rate.cost(TYPICAL_LENGTH) / 4).ilog2() << SCALE_SHIFT
}

/// The hash that places a prefix's buckets.
pub const fn hash(salt: u64, family: Family, prefix: Address, now_ns: u64) -> u64 {
    mix(absorb(salt ^ era(now_ns), family, prefix))
}

/// The key of a bucket, before any flag or epoch.
pub const fn key(hash: u64, scale: u32) -> u64 {
    hash & FINGERPRINT_MASK | scale as u64
}

/// Whether `stored` is the key `wanted`, with any flag and epoch.
pub const fn is_key(stored: u64, wanted: u64) -> bool {
    stored ^ wanted < 1 << SCALE_SHIFT
}

/// The key with which `wanted` takes over a way from `stored`.
pub const fn successor(stored: u64, wanted: u64) -> u64 {
    wanted | stored.wrapping_add(1) & EPOCH_MASK
}

impl Way {
    /// What forgetting this way would give away, in quarters of a packet. A newcomer replaces the
    /// way that is worth least.
    ///
    /// Counting packets, rather than time or a share of the burst, makes the price of pushing out
    /// a flooder the same on every rule: a spoofed source on a slow rule with a burst of one is
    /// still worth only one packet. A source that was refused outranks any that came only once.
    pub fn worth(self, now: u64) -> u64 {
        let ahead = (self.full_at & !EPOCH_MASK).wrapping_sub(now);
        // It is not 0 for a timestamp in the past, or of an earlier owner.
        let void = ahead >> DEBT_BITS | (self.key ^ self.full_at) & EPOCH_MASK;
        let worth =
            (ahead >> (self.key >> SCALE_SHIFT & SCALE_MASK)).wrapping_add(self.key & REFUSED);
        worth & opaque(less(void, 1).wrapping_neg())
    }
}
