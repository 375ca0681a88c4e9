//! The tables that only defences use. They share one array of cache lines, which the agent
//! creates when a policy first needs it.

use bytemuck::{Pod, Zeroable};

pub type Line = [u64; 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Table {
    /// One line, whose first word counts the bans imposed.
    Events,
    /// A line for each total, at the index of the counter of its refusals.
    Totals,
    /// The rest are sets. These three hold [`crate::flow::Note`]s; see [`crate::proof`].
    Handshakes,
    Accepted,
    Proven,
    Challenges,
    Bans,
    /// The addresses of the same line of `Bans`.
    BannedAddresses,
}

/// Where each [`Table`] is.
pub type Layout = [Region; 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Region {
    pub first: u32,
    /// The number of lines, less one.
    pub mask: u32,
}

impl Region {
    #[inline(always)]
    pub const fn line(self, hash: u64) -> u32 {
        self.first + (hash as u32 & self.mask)
    }
}
