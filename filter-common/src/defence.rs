//! What a rule does beyond limiting each source: wider limits, challenges and bans.
//!
//! A rule with none of these never reads its defence.

use bytemuck::{Pod, Zeroable};

use crate::{address::Address, ban::Ladder, limit::LimitSet};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Defence {
    /// Which of the rule's limits most packets meet, and which one that opens a connection does.
    pub limits: [LimitSet; 2],
    /// Those that rank senders: each destination's, and the rule's own.
    pub totals: LimitSet,
    /// 1 if unknown sources' SYNs and DNS queries are challenged under pressure.
    pub challenges: u16,
    /// 1 if the policy has proxies, for which a total always keeps room.
    pub has_proxies: u32,
    /// The indexes of those two on connections, or [`crate::generation::MAX_LIMITS`].
    pub connection_totals: [u16; 2],
    /// The limits on each destination: the index of the first, and how many there are.
    pub first_destination_limit: u16,
    pub destination_limits: u16,
    /// For most packets and for a SYN, and then for a source and a subnet: a bit for each `nth`.
    pub bucket_sets: [[u16; 2]; 2],
    /// By scope: how many connections may be open, or 0 for any number.
    pub open: [u32; 4],
    /// 1 if some of those are set.
    pub limits_open: u32,
    /// These place a prefix's buckets.
    pub source_salt: u64,
    pub subnet_salt: u64,
    /// What makes a subnet, by family.
    pub subnet_mask: [Address; 2],
    pub destination_mask: [Address; 2],
    pub ladder: Ladder,
}

impl Defence {
    /// Whether some limit applies to packets other than SYNs.
    pub fn limits_segments(&self) -> bool {
        self.limits[0] != LimitSet::NONE
    }

    pub const fn bans(&self) -> bool {
        self.ladder.after != 0
    }
}
