//! TLS hellos: how one is followed across segments, and what a policy says of its server name.
//!
//! An admitted SYN leaves an entry among the *pending* hellos, and a [`Progress`] beside it. Once
//! the hello has passed, the entry moves to the *past* ones, which are asked only about data that
//! begins like a hello.

mod names;
mod reader;

use bytemuck::{Pod, Zeroable};

pub use self::{
    names::{Search, entry, find, hash, is_full},
    reader::{Buffer, Finding, HANDSHAKE, Reader, begins_like_hello},
};
use crate::{
    flow::seconds,
    limit::{Limit, LimitSet},
    verdict::Decision,
};

/// How long a pending entry is worth keeping. It holds until its place is needed.
pub const AWAITED: u32 = seconds(10);
/// A hello that is half read keeps its place for longer than servers wait for the rest.
pub const HALF_READ: u32 = seconds(64);

/// The places of a [`Section`]'s limits, in the order in which they are met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum HelloLimit {
    Unfollowed,
    Source,
    Each,
    Total,
    RuleTotal,
}

impl HelloLimit {
    pub const fn alone(self) -> LimitSet {
        LimitSet(1 << self as u8)
    }
}

pub const HELLO_LIMITS: usize = 5;

/// What becomes of a hello. Each hostname section has one, and its rule has one for other hellos.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Section {
    /// By [`HelloLimit`].
    pub limits: [Limit; HELLO_LIMITS],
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
    pub enforces: u16,
    /// The limits that are set. Hostname sections have this too.
    pub in_use: LimitSet,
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
}

impl Progress {
    pub fn new(start: u32) -> Self {
        Self { start, ..Self::zeroed() }
    }
}

/// Room for the longest server name.
pub const NAME_WORDS: usize = 32;
