//! The tables for `payload`. A packet's bytes are looked up one at a time, and each rules out
//! the narrow rules that want another there. So the cost follows the offsets, not the rules.

use bytemuck::{Pod, Zeroable};

/// How much of a payload can be tested.
pub const TESTED_BYTES: usize = 128;

/// As many bits of a [`Row`](crate::generation::Row) as are tested together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Group(pub [u64; Group::WORDS]);

impl Group {
    pub const WORDS: usize = 4;
    pub const BITS: usize = 64 * Self::WORDS;
}

/// What one group's rules ask of one byte.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ByteTest {
    /// Those that have this test or a later one. It is empty after the last.
    pub waiting: Group,
    pub offset: u64,
    /// Those that accept a payload which ends before this byte.
    pub if_absent: Group,
    /// Those that accept each value of its high half, and of its low half. Two tables of 16 take
    /// an eighth of the memory of one of 256.
    pub by_nibble: [[Group; 16]; 2],
}
