//! What a rule does beyond limiting each source: wider limits, challenges and bans.
//!
//! A rule with none of these never reads its defence.

use bytemuck::{Pod, Zeroable};

use crate::{address::Address, ban::Ladder, generation::Limit};

/// Connections, packets and bytes, in each of three scopes.
pub const MAX_LIMITS: usize = 9;
/// Totals have a fixed place among them, which the verifier needs to see a loop over them end.
pub const FIRST_TOTAL: u8 = 6;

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
    /// Its place among the limits of that scope.
    pub nth: u16,
    /// 1 for a limit on connections.
    pub syns_only: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Defence {
    /// Where the limits for sources and subnets end, and where the totals do.
    pub narrow_end: u8,
    pub totals_end: u8,
    /// 1 if some limit applies to packets other than SYNs.
    pub limits_segments: u16,
    /// 1 if unknown sources' SYNs are challenged under pressure.
    pub challenges: u16,
    /// 1 if the policy has proxies, for which a total always keeps room.
    pub has_proxies: u16,
    /// From the narrowest scope to the widest, and within each: connections, packets, bytes.
    pub limits: [ScopedLimit; MAX_LIMITS],
    /// For most packets and for a SYN, and then for a source and a subnet: a bit for each `nth`.
    pub lines: [[u16; 2]; 2],
    /// These place a prefix's buckets.
    pub source_salt: u64,
    pub subnet_salt: u64,
    /// What makes a subnet, by family.
    pub subnet_mask: [Address; 2],
    pub ladder: Ladder,
}
