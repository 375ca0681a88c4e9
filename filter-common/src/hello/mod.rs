//! TLS hellos: how one is followed across segments, and what a policy says of its server name.
//!
//! An admitted SYN leaves a note under *pending*, and a [`Progress`] in the ledger beside it. Once
//! the hello has passed, the note moves to *greeted*, which is asked only about data that begins
//! like a hello.

mod names;
mod reader;

use bytemuck::{Pod, Zeroable};

pub use self::{
    names::{Search, entry, find, hash, is_full},
    reader::{Buffer, Finding, HANDSHAKE, Reader, begins_like_hello},
};
use crate::{address::Address, flow::seconds, generation::Limit, verdict::Decision};

/// How long a pending note is worth keeping. It holds until its place is needed.
pub const AWAITED: u32 = seconds(10);
/// A hello that is half read keeps its place for longer than servers wait for the rest.
pub const HALF_READ: u32 = seconds(64);

/// The places of a [`Gate`]'s limits, in the order in which they are met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Step {
    Unfollowed,
    Source,
    Each,
    Total,
    RuleTotal,
}

pub const STEPS: usize = 5;

/// What becomes of a hello. Each hostname section has one, and its rule has one for other hellos.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Gate {
    /// By [`Step`]. One that is not set has a refusal of 0.
    pub limits: [Limit; STEPS],
    /// The decision when no limit refuses.
    pub decision: Decision,
    /// The rest are set only for a rule. This is `decision` for a hello that cannot be followed.
    pub unfollowed: Decision,
    /// Keys the hashes of its names.
    pub salt: u64,
    /// The slot of the section that matches anything, or [`Search::NONE`].
    pub fallback: u16,
    /// The most labels in any of its patterns.
    pub depth: u16,
    /// 0 in observe mode.
    pub enforces: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Phase(u16);

impl Phase {
    pub const READING: Self = Self(0);
    /// These two last until the server shows that it took what was read. Else a segment that it
    /// discards could stand in for the real hello.
    pub const PASSED: Self = Self(1);
    pub const PLAIN: Self = Self(2);
    /// A refused connection's segments become resets and bare ACKs in turn. The first frees the
    /// server's socket, and the second draws the server's own reset, which tells the client.
    pub const RESET_DUE: Self = Self(3);
    pub const ACK_DUE: Self = Self(4);
}

/// How far a connection's hello has come. Positions count from its first byte of data.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Progress {
    pub reader: Reader,
    /// The sequence number of position 0.
    pub start: u32,
    /// Everything before this position has gone to the server.
    pub passed: u32,
    /// What a client acknowledges if it has seen the SYN-ACK.
    pub acknowledgement: u32,
    /// 1 once the SYN-ACK has left.
    pub answered: u16,
    pub phase: Phase,
    pub unused: [u64; 3],
}

impl Progress {
    #[inline(always)]
    pub fn new(start: u32) -> Self {
        Self { start, ..Self::zeroed() }
    }
}

/// With the spare records, 680 KB.
pub const NAME_SAMPLES: usize = 2048;
/// These follow the samples, and hold the first part of names that a segment's end has cut.
pub const CUT_NAMES: usize = 256;
/// In a window, for hellos that pass and again for the rest: 950 a second.
pub const NAME_QUOTA: u32 = 128;

/// A sample of a hello. See [`crate::sample::Sample`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NameSample {
    /// For a cut name, this identifies its connection.
    pub number: u64,
    pub time_ns: u64,
    pub source: Address,
    pub weight: u32,
    pub counter: u16,
    /// 0 for a hello with no name.
    pub length: u8,
    pub family: u8,
    pub name: [u64; 32],
}
