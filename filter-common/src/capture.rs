//! Copies of whole frames, which go round rings as samples do.
//!
//! Only the code that takes a sample makes them, so they cost other packets nothing. While a capture
//! wants a counter's packets, that code has each of them come to it.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Family};

/// The size of a ring's element: a sequence number, a [`FrameHeader`], and the frame.
pub const ELEMENT_WORDS: usize = 256;
pub const HEADER_WORDS: usize = size_of::<FrameHeader>() / 8;
pub const FRAME_WORDS: usize = ELEMENT_WORDS - 1 - HEADER_WORDS;
/// A longer frame is cut.
pub const SNAP_LENGTH: usize = 8 * FRAME_WORDS;
/// 8 MB, which lets its reader pause for 10 ms at 400,000 packets a second.
pub const CAPTURED_FRAMES: usize = 4096;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FrameHeader {
    /// On the clock of samples, and on the monotonic one, which is finer.
    pub time_ns: u64,
    pub monotonic_ns: u64,
    pub interface: u32,
    /// The frame's, before it was cut.
    pub length: u32,
    /// The packets that it stands for as a sample, or 0.
    pub weight: u32,
    pub counter: u16,
    /// Where its transport header ends.
    pub payload_offset: u16,
}

/// The addresses that a capture asks for.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Selection {
    /// A bit for each family.
    pub families: u64,
    /// The first and the last.
    pub from: [Address; 2],
    pub to: [Address; 2],
}

impl Selection {
    pub const WORDS: usize = size_of::<Self>() / 8;

    pub const fn bit(family: Family) -> u64 {
        1 << family as u64
    }
}
