//! A compiled policy. The agent fills a new one and publishes it with one write; a packet reads
//! that pointer once, so it never sees parts of two policies.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::{
    address::Address,
    application::UdpPort,
    branchless::at,
    defence::Defence,
    hello::Section,
    limit::{Limit, LimitSet, Rate},
    lists::{Cell, Directory, NEAR_CELLS},
    nat64::Nat64,
    payload::{ByteTest, Group, TESTED_BYTES},
    table::Region,
    verdict::{Decision, Outcome, REASON_SLOTS, Reason},
};

/// Part of the pins' names. Raise it when the layout or meaning of a generation or a cell changes.
pub const VERSION: u32 = 6;

/// Room for rules, the two below included.
pub const RULE_SLOTS: usize = 2048;
/// Stands in where no rule matches, and for the steps before the rules. Its [`Defence`] is the
/// autopilot's.
pub const NO_RULE: u16 = 0;
/// Holds the per-source budget for orphan fragments.
pub const ORPHAN_RULE: u16 = 1;
/// The section of the server names on the block list, which goes before all others. No orphan has
/// a hello, so their slot is free for it.
pub const BLOCKED_NAMES: u16 = ORPHAN_RULE;
/// The slot of the policy's first rule.
pub const FIRST_RULE: u16 = 2;

/// Room for *narrow* rules: those that test an address, the interface, a [`Field`] or the payload.
/// Each of a payload's alternatives counts as one.
pub const NARROW_RULES: usize = 1024;
pub const GROUPS: usize = NARROW_RULES / Group::BITS;
/// Room for distinct [`Row`]s of each kind.
pub const ROWS: usize = 2048;
/// Connections, packets and bytes, in each of four scopes.
pub const MAX_LIMITS: usize = 12;

/// A set of narrow rules, a bit for each, in the policy's order.
pub type Row = [u64; NARROW_RULES / 64];

/// Budgets that all sources share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Budget {
    NeighbourDiscovery,
    Multicast,
    Dhcp,
    IcmpErrors,
    /// ICMP errors that quote a flow of this host.
    FlowErrors,
    OrphanFragments,
    DebugLog,
    Challenges,
    /// Answers to this host's multicast and broadcast queries.
    GroupReplies,
    /// All the upkeep that guests send, which must not spend the uplink's.
    InsideUpkeep,
}

pub const BUDGET_SLOTS: usize = 16;

/// The programs that the fast path hands a packet on to. Each is loaded when first needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Stage {
    Defend,
    Tls,
    Respond,
    Protect,
    Shed,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Defend, Self::Tls, Self::Respond, Self::Protect, Self::Shed];

    pub const fn bit(self) -> u16 {
        1 << self as u16
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    /// The decision when no limit refuses.
    pub decision: Decision,
    /// The limits that the fast path charges, for most packets and for one that opens a connection.
    /// They are the first.
    pub plain_limits: [LimitSet; 2],
    /// 1 if the rule has a [`Defence`], which charges its limits instead.
    pub defended: u16,
    /// 1 if the packets that it admits go on to the autopilot.
    pub is_watched: u16,
    /// 1 if it has a [`Section`] for the hellos that none of its hostname sections takes.
    pub reads_hellos: u8,
    /// 1 if its hellos are read at least for the names on the block list.
    pub meets_blocked_names: u8,
    /// 1 if its plain limits spare the proxies that the autopilot has found.
    pub spares_found_proxies: u16,
    /// What makes a source, by family.
    pub source_mask: [Address; 2],
    pub limits: [Limit; MAX_LIMITS],
}

/// The numbers in a packet's headers that narrow rules can test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    SourcePort,
    Length,
    Ttl,
    TcpFlags,
    IcmpType,
    /// 1 for a fragment, else 0.
    Fragment,
}

impl Field {
    pub const ALL: [Self; 6] =
        [Self::SourcePort, Self::Length, Self::Ttl, Self::TcpFlags, Self::IcmpType, Self::Fragment];
    /// So many, at the start, have 16 bits. The rest have 8.
    pub const WIDE: usize = 2;
    /// These are read only under a policy that [inspects](Matcher::inspects).
    pub const INSPECTED: [Self; 4] = [Self::Length, Self::TcpFlags, Self::IcmpType, Self::Fragment];
}

/// The narrow rules that accept each value of a [`Field`] of 16 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FieldRows {
    pub by_value: [u16; 1 << 16],
    pub rows: [Row; ROWS],
}

/// The rules that a protocol and destination port leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Choice {
    /// The first rule that asks for nothing more.
    pub rule: u16,
    /// The narrow rules that may apply instead, as an index into `candidate_rows`. Those without
    /// `interfaces` all come before `rule`.
    pub candidates: u16,
}

impl Choice {
    /// Set in `candidates` if one of them can match on an outside interface.
    pub const FOR_OUTSIDE: u16 = 1 << 15;
}

/// The key of the narrow rules that accept an interface's packets, under one generation.
pub const fn interface_key(index: u32, parity: u64) -> u64 {
    (index as u64) << 1 | parity
}

/// Finds the first rule that matches. Each property of a packet yields the row of narrow rules
/// that accept it, and the first bit common to all the rows wins.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Matcher {
    /// How many words of a row are in use.
    pub row_words: u32,
    /// 0 if no rule has `to`, which saves looking the destination up.
    pub uses_destination: u16,
    /// 0 if no rule has `interfaces`.
    pub uses_interfaces: u16,
    /// 1 if some rule tests the interface, the payload, or one of [`Field::INSPECTED`].
    pub inspects: u32,
    /// 1 if [invalid](crate::invalid) packets are dropped, unless a rule with an action takes them.
    pub drops_invalid: u32,
    pub by_protocol: [Choice; 256],
    /// For TCP, then UDP.
    pub by_port: [[Choice; 1 << 16]; 2],
    /// The slot of the rule behind each bit of a row.
    pub narrow_rules: [u16; NARROW_RULES],
    pub candidate_rows: [Row; ROWS],
    pub wide_fields: [FieldRows; Field::WIDE],
    pub byte_fields: [[Row; 256]; Field::ALL.len() - Field::WIDE],
    /// For each [`Group`], in the order in which they are made.
    pub payload_tests: [[ByteTest; TESTED_BYTES]; GROUPS],
    pub from_rows: [Row; ROWS],
    pub to_rows: [Row; ROWS],
    /// For an interface that has no row of its own, as in a replay: outside, and inside.
    pub unknown_interface: [Row; 2],
}

impl Matcher {
    /// The narrow rules that accept a value.
    pub fn row(&self, field: Field, value: u16) -> &Row {
        match self.wide_fields.get(field as usize) {
            Some(own) => at(&own.rows, (*at(&own.by_value, value.into())).into()),
            None => at(&self.byte_fields[field as usize - Field::WIDE], value.into()),
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Generation {
    /// 0 and 1 in turn. It picks the array of far cells that follows `near_cells`.
    pub parity: u64,
    /// 1 if some defence needs to know who has finished a handshake.
    pub keeps_proofs: u16,
    /// The [`Stage::bit`] of each stage that some rule needs.
    pub stages: u16,
    /// 1 if some feed is in observe mode.
    pub observes_feeds: u16,
    /// How many records an open connection may have: 0 if no rule has `open`, and 2 if one has it
    /// for destinations.
    pub open_records: u8,
    /// 1 if the policy names the peer of a tunnel.
    pub has_tunnels: u8,
    /// What makes a proven source, by family.
    pub proof_mask: [Address; 2],
    pub nat64: Nat64,
    pub cookie_key: [u64; 2],
    /// The cells that hold the table of server names.
    pub names: Region,
    pub budgets: [Rate; BUDGET_SLOTS],
    pub rules: [Rule; RULE_SLOTS],
    /// By [`Decision`].
    pub outcomes: [Outcome; RULE_SLOTS * REASON_SLOTS],
    pub defences: [Defence; RULE_SLOTS],
    pub sections: [Section; RULE_SLOTS],
    pub matcher: Matcher,
    pub udp_ports: [UdpPort; 1 << 16],
    /// By family.
    pub lists: [Directory; 2],
    pub padding: [u64; 7],
    pub near_cells: [Cell; NEAR_CELLS],
}

// Otherwise each cell would span two cache lines.
const _: () = assert!(offset_of!(Generation, near_cells).is_multiple_of(size_of::<Cell>()));

impl Generation {
    pub fn rule(&self, slot: u16) -> &Rule {
        at(&self.rules, slot.into())
    }

    pub fn defence(&self, slot: u16) -> &Defence {
        at(&self.defences, slot.into())
    }

    pub fn section(&self, slot: u16) -> &Section {
        at(&self.sections, slot.into())
    }

    pub fn udp_port(&self, port: u16) -> UdpPort {
        *at(&self.udp_ports, port.into())
    }

    pub fn outcome(&self, decision: Decision) -> Outcome {
        *at(&self.outcomes, decision.0 as usize)
    }

    pub fn set_outcome(&mut self, slot: u16, reason: Reason, outcome: Outcome) {
        self.outcomes[Decision::new(slot, reason).0 as usize] = outcome;
    }
}

/// What the probe program reports.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Probe {
    /// The clock that buckets fill by and list entries expire by.
    pub now_ns: u64,
    /// That of the generation in force, or [`Self::UNPUBLISHED`].
    pub parity: u64,
    pub stages: u64,
}

impl Probe {
    pub const UNPUBLISHED: u64 = u64::MAX;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Catches most changes to the layout. If it fails, raise the version with the sizes.
    #[test]
    fn the_version_goes_with_these_sizes() {
        let sizes = [size_of::<Generation>(), size_of::<Rule>(), size_of::<crate::lists::Class>()];
        assert_eq!((VERSION, sizes), (6, [14_868_480, 720, 32]));
    }
}
