//! What each destination address has had under each counter.
//!
//! Each CPU counts in a small table of its own, in which a destination and a counter have one place.
//! When another pair needs that place, the count moves to a table that all CPUs share. So a host with
//! a few addresses writes nothing shared, and a reader adds the two tables up.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::{Address, Family},
    hash::{absorb, mix},
    verdict::Count,
};

/// The entries of the shared table. Eight counters for each of 1,000 addresses fill a quarter.
pub const COUNTS: usize = 32_768;
/// The entries of each CPU's own.
pub const RECENT: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// The counter, above the number of the family.
    pub tag: u64,
    pub address: Address,
}

impl Key {
    pub const fn new(family: Family, address: Address, counter: u16) -> Self {
        Self { tag: (counter as u64) << 1 | family as u64, address }
    }

    pub const fn counter(self) -> u16 {
        (self.tag >> 1) as u16
    }

    pub const fn family(self) -> Family {
        Family::from_number(self.tag as u8 & 1)
    }

    /// Its place in a CPU's table. One address's counters lie side by side, and the families apart.
    /// A sender who aims at a place costs its owner only a move, so the hash needs no secret.
    pub const fn recent_index(self, cpu: u32) -> u64 {
        let spread = (self.address.high ^ self.address.low).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        cpu as u64 * RECENT as u64 + (self.tag + (spread >> 56 << 1)) % RECENT as u64
    }

    /// Its identity in the shared table, which is never 0.
    pub const fn hash(self, secret: u64) -> u64 {
        mix(absorb(mix(secret ^ self.tag), self.family(), self.address)) | 1 << 63
    }
}

/// The first words of an entry in either table. In the shared one, the key's hash follows.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub key: Key,
    pub count: Count,
}
