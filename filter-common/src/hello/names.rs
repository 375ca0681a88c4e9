//! The table of server names. A pattern is a hash in a cell, so any number cost the same.
//!
//! A name is hashed from its end, which yields the hash of each suffix on the way. `*.example.com`
//! is stored as `.example.com`.

use bytemuck::{Pod, Zeroable};

use super::Buffer;
use crate::{branchless::at, generation::RULE_SLOTS, hash::mix, lists::Cell};

const SLOT_MASK: u64 = RULE_SLOTS as u64 - 1;

fn absorb(state: u64, byte: u8) -> u64 {
    // Arithmetic, because the verifier follows each jump of each turn of a loop.
    let is_upper = (u64::from(byte.wrapping_sub(b'A')).wrapping_sub(26)) >> 63;
    mix(state ^ u64::from(byte) ^ is_upper << 5)
}

/// The hash of a name or a suffix, in any letter case. Its low half picks a cell.
pub fn hash(salt: u64, name: &[u8]) -> u64 {
    name.iter().rev().fold(salt, |state, &byte| absorb(state, byte))
}

/// A word of a cell: the hash, with a section's slot for its lowest bits.
pub const fn entry(hash: u64, slot: u16) -> u64 {
    hash & !SLOT_MASK | slot as u64
}

pub fn find(cell: &Cell, hash: u64) -> Option<u16> {
    cell.iter().find(|&&word| word ^ hash <= SLOT_MASK).map(|word| (word & SLOT_MASK) as u16)
}

/// Whether entries may have gone to the next cell instead. None goes further.
pub const fn is_full(cell: &Cell) -> bool {
    cell[7] != 0
}

/// Looks a name up, a few bytes at a time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Search {
    /// In the end, that of the whole name.
    pub hash: u64,
    /// The bytes that are still to be hashed.
    left: u32,
    /// How many more suffixes could be a pattern.
    lookups: u16,
    /// The first section that matches so far.
    pub slot: u16,
}

impl Search {
    pub const NONE: u16 = u16::MAX;

    /// A final dot makes no other name.
    pub fn new(rule: &super::Section, name: &Buffer, length: u32) -> Self {
        let is_dotted = length > 0 && *at(name, length as usize - 1) == b'.';
        let left = length - u32::from(is_dotted);
        Self { hash: rule.salt, left, lookups: rule.depth, slot: rule.fallback }
    }

    /// Returns false once the name is used up.
    pub fn step(&mut self, name: &Buffer, look_up: impl FnOnce(u64) -> Option<u16>) -> bool {
        for _ in 0..8 {
            if self.left == 0 {
                return false;
            }
            self.left -= 1;
            let byte = *at(name, self.left as usize);
            self.hash = absorb(self.hash, byte);
            if self.lookups > 0 && (byte == b'.' || self.left == 0) {
                self.lookups -= 1;
                self.slot = self.slot.min(look_up(self.hash).unwrap_or(Self::NONE));
                break;
            }
        }
        self.left > 0
    }
}
