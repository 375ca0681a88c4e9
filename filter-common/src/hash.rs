//! The keyed hash behind every table that traffic fills.
//!
//! It is not cryptographic. It only has to keep a sender, who never sees a hash, from aiming at
//! another source's place in a table.

use crate::address::{Address, Family};

/// A bijection in which every input bit affects both halves of the result.
pub const fn mix(value: u64) -> u64 {
    const ODD: u64 = 0xd6e8_feb8_6659_fd93;
    let value = (value ^ value >> 32).wrapping_mul(ODD);
    let value = (value ^ value >> 32).wrapping_mul(ODD);
    value ^ value >> 32
}

/// Folds an address into `state`, which must hold a secret. [`mix`] the result before use.
pub const fn absorb(state: u64, family: Family, address: Address) -> u64 {
    match family {
        Family::V4 => state ^ address.high,
        Family::V6 => mix(state ^ address.high) ^ address.low,
    }
}
