//! A compiled policy. The agent fills a new one and publishes it with one write; a packet reads
//! that pointer once, so it never sees parts of two policies.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::{
    address::Address,
    branchless::at,
    defence::Defence,
    hello::Gate,
    ledger::Region,
    limit::Rate,
    lists::{Cell, Directory, NEAR_CELLS},
    verdict::{Decision, Outcome, REASON_SLOTS, Reason},
};

/// Room for rules, the two below included.
pub const RULE_SLOTS: usize = 2048;
/// Stands in where no rule matches, and for the steps before the rules.
pub const NO_RULE: u16 = 0;
/// Holds the per-source budget for orphan fragments.
pub const ORPHAN_RULE: u16 = 1;
/// The slot of the policy's first rule.
pub const FIRST_RULE: u16 = 2;

/// Room for *narrow* rules: those with `from`, `to` or `source-ports`.
pub const NARROW_RULES: usize = 1024;
/// Room for distinct [`Row`]s of each kind.
pub const ROWS: usize = 2048;
pub const MAX_LIMITS: usize = 3;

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
}

pub const BUDGET_SLOTS: usize = 8;

/// A budget's timestamp, alone on its cache line.
pub type BudgetState = [u64; 8];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Limit {
    pub rate: Rate,
    /// Secret, and derived from the rule's name and the limit, so that buckets outlive a reload
    /// for exactly as long as both stay the same.
    pub salt: u64,
    /// See [`crate::bucket::scale`].
    pub scale: u32,
    pub refusal: Decision,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    /// The decision when no limit refuses.
    pub decision: Decision,
    /// How many of `limits` apply to any packet, and how many to a TCP SYN.
    pub limits_in_use: [u8; 2],
    /// 1 if the rule's limits are in its [`Defence`] instead.
    pub defended: u8,
    /// 1 if it has a [`Gate`].
    pub reads_hellos: u8,
    pub limits: [Limit; MAX_LIMITS],
    /// What makes a source, by family.
    pub source_mask: [Address; 2],
}

/// The rules that a protocol and destination port leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Choice {
    /// The first rule that asks for nothing more.
    pub rule: u16,
    /// The narrow rules that come before it, as an index into `candidate_rows`; 0 for none.
    pub candidates: u16,
}

/// Finds the first rule that matches. Each property of a packet yields the row of narrow rules
/// that accept it, and the first bit common to all four rows wins.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Matcher {
    /// How many words of a row are in use.
    pub row_words: u32,
    /// 0 if no rule has `to`, which saves looking the destination up.
    pub uses_destination: u32,
    pub by_protocol: [Choice; 256],
    /// For TCP, then UDP.
    pub by_port: [[Choice; 1 << 16]; 2],
    pub source_port_row: [u16; 1 << 16],
    /// The slot of the rule behind each bit of a row.
    pub narrow_rules: [u16; NARROW_RULES],
    pub candidate_rows: [Row; ROWS],
    pub source_port_rows: [Row; ROWS],
    pub from_rows: [Row; ROWS],
    pub to_rows: [Row; ROWS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Generation {
    /// Which of the two arrays of far cells follows `near_cells`.
    pub cells_slot: u64,
    /// 1 if some defence needs to know who has finished a handshake.
    pub keeps_proofs: u16,
    /// 1 if some rule does.
    pub reads_hellos: u16,
    /// 1 if some feed is in observe mode.
    pub observes_feeds: u32,
    /// What makes a proven source, by family.
    pub proof_mask: [Address; 2],
    pub cookie_key: [u64; 2],
    /// The cells that hold the table of server names.
    pub names: Region,
    pub budgets: [Rate; BUDGET_SLOTS],
    pub rules: [Rule; RULE_SLOTS],
    /// By [`Decision`].
    pub outcomes: [Outcome; RULE_SLOTS * REASON_SLOTS],
    pub defences: [Defence; RULE_SLOTS],
    pub gates: [Gate; RULE_SLOTS],
    pub matcher: Matcher,
    /// 1 for each UDP port that a rule names as a service.
    pub named_udp_ports: [u8; 1 << 16],
    /// By family.
    pub lists: [Directory; 2],
    pub padding: [u64; 2],
    pub near_cells: [Cell; NEAR_CELLS],
}

// Otherwise each cell would span two cache lines.
const _: () = assert!(offset_of!(Generation, near_cells).is_multiple_of(size_of::<Cell>()));

impl Generation {
    #[inline(always)]
    pub fn rule(&self, slot: u16) -> &Rule {
        at(&self.rules, slot.into())
    }

    #[inline(always)]
    pub fn defence(&self, slot: u16) -> &Defence {
        at(&self.defences, slot.into())
    }

    #[inline(always)]
    pub fn gate(&self, slot: u16) -> &Gate {
        at(&self.gates, slot.into())
    }

    #[inline(always)]
    pub fn names_udp_port(&self, port: u16) -> bool {
        *at(&self.named_udp_ports, port.into()) != 0
    }

    #[inline(always)]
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
    pub cells_slot: u64,
}

impl Probe {
    pub const UNPUBLISHED: u64 = u64::MAX;
}
