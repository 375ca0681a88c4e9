//! The tables that only defences and hostnames use. They share one array of cache lines, which the agent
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
    /// A [`crate::hello::Progress`] for each way of the pending notes.
    Hellos,
    /// Notes of connections whose hello is past.
    Greeted,
}

/// Where each [`Table`] is.
pub type Layout = [Region; TABLES];
pub const TABLES: usize = 10;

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

/// A line of [`Table::Totals`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Total {
    /// The salt of the limit that the rest is about.
    pub owner: u64,
    /// This and the next three are buckets.
    pub bucket: u64,
    /// What first-time clients have had. They are owed tokens for as long as it admits.
    pub share: u64,
    /// All SYNs, admitted or not. It holds two bursts, and more than one is pressure.
    pub demand: u64,
    /// The suspects admitted under pressure, less the handshakes that newcomers finished.
    pub trial: u64,
    /// In flow time.
    pub refusal_until: u64,
    pub proven_until: u64,
    pub unused: u64,
}
