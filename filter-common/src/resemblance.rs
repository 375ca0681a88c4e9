//! How much a stranger's datagram looks like the first datagrams of real clients.
//!
//! Each feature has a score for each of its 256 values: the logarithm of that value's share among
//! real clients, over its share among the strangers of the moment. The agent fills them in, and a
//! packet adds its own up. The sum orders strangers at a ceiling, and does nothing else.

use crate::{
    address::{Address, Family},
    application::Head,
    branchless::min,
    hash::mix,
    rank::{Rank, Turn},
};

pub const FEATURES: usize = 6;
/// A score is one signed byte.
pub const WORDS: usize = FEATURES * 256 / 8;
/// Slot 0 is all zeros, for services that have no scores.
pub const SLOTS: usize = 128;
/// A score of this much is a factor of e.
pub const UNIT: i32 = 8;

pub type Features = [u8; FEATURES];

pub fn features(
    (family, source): (Family, Address),
    source_port: u16,
    hop_limit: u8,
    head: &Head,
) -> Features {
    let network = if family == Family::V4 { source.high >> 56 } else { mix(source.high >> 32) };
    let length = u64::from(head.length);
    [
        hop_limit,
        min(min(length, 120 + length / 16), 255) as u8,
        (source_port >> 8) as u8,
        (head.words[0] >> 24) as u8,
        mix(head.words[0].into()) as u8,
        network as u8,
    ]
}

/// A stranger's place, by the sum of its scores. [`Rank::LIKELY`] leaves the first half of its level to
/// flows that have been answered.
pub fn place(sum: i32) -> (Rank, Turn) {
    let rank = match sum {
        _ if sum >= 2 * UNIT => Rank::LIKELY,
        _ if sum <= -3 * UNIT => Rank::STRAY,
        _ => Rank::NEWCOMER,
    };
    let lost = Turn::LAST.0 - min(u64::from(sum.cast_unsigned()) / 4, 32) as u16;
    (rank, if rank == Rank::LIKELY { Turn(lost) } else { Turn::FIRST })
}
