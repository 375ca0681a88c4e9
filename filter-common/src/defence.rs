//! What a rule does beyond limiting each source: wider limits, challenges and bans.
//!
//! A rule with none of these never reads its defence.

use bytemuck::{Pod, Zeroable};

use crate::{address::Address, ban::Ladder, generation::Limit};

/// Connections, packets and bytes, in each of three scopes.
pub const MAX_LIMITS: usize = 9;

/// Who shares a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Scope {
    Source,
    Subnet,
    Total,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ScopedLimit {
    pub limit: Limit,
    /// The number of a [`Scope`].
    pub scope: u32,
    /// 1 for a limit on connections.
    pub syns_only: u32,
}

/// A list of indexes into a defence's limits. Each takes four bits, and is stored one higher.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Plan(pub u64);

impl Plan {
    pub fn new(indexes: impl DoubleEndedIterator<Item = usize>) -> Self {
        Self(indexes.rev().fold(0, |plan, index| plan << 4 | (index as u64 + 1)))
    }

    #[inline(always)]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Out of range if the plan is empty.
    #[inline(always)]
    pub const fn first(self) -> u64 {
        (self.0 & 0xf).wrapping_sub(1)
    }

    #[inline(always)]
    #[must_use]
    pub const fn rest(self) -> Self {
        Self(self.0 >> 4)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Defence {
    /// For a source and for a proxy: the limits that most packets meet, and those that a SYN does.
    pub plans: [[Plan; 2]; 2],
    /// Where `total.connections` is, or [`MAX_LIMITS`].
    pub total_connections: u32,
    /// 1 if unknown sources' SYNs are challenged under pressure.
    pub challenges: u16,
    /// 1 if the policy has proxies, for which a total always keeps room.
    pub has_proxies: u16,
    /// From the narrowest scope to the widest, and within each: connections, packets, bytes.
    pub limits: [ScopedLimit; MAX_LIMITS],
    /// What makes a subnet, by family.
    pub subnet_mask: [Address; 2],
    pub ladder: Ladder,
}

impl Defence {
    /// Whether some limit applies to packets other than SYNs.
    #[inline(always)]
    pub const fn limits_segments(&self) -> bool {
        !self.plans[0][0].is_empty()
    }
}
