//! What the steps of a defence know of a packet.

use filter_common::{
    defence::Defence,
    generation::Rule,
    limit::{Charge, Limit, LimitSet, Scope},
    rank::Rank,
};

use super::datagrams::Datagram;
use crate::{
    stages::shed::LastRefusal,
    steps::{context::Context, limits, totals::Sender},
    tables::{buckets::PrefixBuckets, token_bucket::Pass},
};

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct State {
    /// Not set for a SYN.
    pub flow_hash: u64,
    /// That of a SYN's challenge. Only the stage `shed` sets it.
    pub syn_hash: u64,
    /// The rule's.
    pub slot: u16,
    pub sender: Sender,
    /// By a proof that holds only at the packet's destination.
    pub proven_here_since: u32,
    /// Set only for a datagram.
    pub datagram: Datagram,
    /// Whether it counts as a connection.
    pub opens: bool,
    pub is_follower: bool,
    /// For a first fragment: about how many are to come.
    pub followers: u8,
    pub order: Order,
    /// The index of the limit that it is meeting, and what for.
    pub limit: u8,
    pub pass: Pass,
    /// For each limit on destinations, the index of this one's total.
    pub destinations: [u32; 3],
    /// Whether the limit that refused might have admitted a higher rank.
    pub is_outranked: bool,
    /// Whether one of its buckets has refused a packet before.
    pub was_refused: bool,
    /// Unlike the rest, it is kept from packet to packet.
    pub last_refusal: LastRefusal,
}

/// The cheapest way through the limits. Whatever is admitted has met every step in each of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    /// Every bucket is looked at before any is charged, the narrowest first. Refused sources are
    /// then counted towards their bans, and put no pressure on a total.
    #[default]
    LookFirst,
    /// No refusal is likely, so the buckets are charged without a look.
    TakeAtOnce,
    /// A total is refusing. An unproven packet is shown to the totals first, and most are refused
    /// without a cache miss for their ban and buckets.
    TotalsFirst,
}

impl State {
    pub fn rule<'a>(&self, cx: &Context<'a>) -> &'a Rule {
        cx.generation.rule(self.slot)
    }

    pub fn defence<'a>(&self, cx: &Context<'a>) -> &'a Defence {
        cx.generation.defence(self.slot)
    }

    /// Those of its source or its subnet. A total counts usage by the same hashes.
    pub fn buckets(&self, is_subnet: bool) -> PrefixBuckets {
        let [source, subnet] = self.sender.users;
        PrefixBuckets(if is_subnet { subnet } else { source })
    }

    pub fn limit<'a>(&self, cx: &Context<'a>) -> Option<&'a Limit> {
        limits::limit(self.rule(cx), self.limit)
    }

    pub fn charge(&self, cx: &Context, limit: &Limit) -> Charge {
        if limit.scope == Scope::Source as u16 {
            limit.charge(cx.packet.size(), self.is_follower, cx.now_ns())
        } else {
            limit.shared_charge(cx.packet.size(), self.followers, cx.now_ns())
        }
    }

    /// Those that the packet meets.
    pub fn limits(&self, cx: &Context) -> LimitSet {
        let defence = self.defence(cx);
        let all = if self.opens { defence.limits[1] } else { defence.limits[0] };
        if self.sender.rank == Rank::PROXY { all.and(defence.totals) } else { all }
    }
}
