//! A rule's limits, and the salts that key their buckets.

use filter_common::{
    address::Address,
    bucket,
    hash::mix,
    limit::{self, LimitSet, Scope},
    verdict::{Decision, Reason},
};

use super::hostnames;
use crate::{
    policy::{Hostname, Limit, Limiting, PrefixLengths},
    text,
};

/// In the order in which a packet meets them.
pub const SCOPES: [Scope; 4] = [Scope::Source, Scope::Subnet, Scope::Destination, Scope::Total];

/// The limits of one scope, each with the reason that it refuses for. Connections come last.
pub fn limits_in(limiting: &Limiting, scope: Scope) -> Vec<(Reason, Limit)> {
    use Reason as R;
    let (limits, reasons) = match scope {
        Scope::Source => {
            (limiting.per_source, [R::SourcePackets, R::SourceBytes, R::SourceConnections])
        }
        Scope::Subnet => {
            (limiting.per_subnet, [R::SubnetPackets, R::SubnetBytes, R::SubnetConnections])
        }
        Scope::Destination => (
            limiting.per_destination,
            [R::DestinationPackets, R::DestinationBytes, R::DestinationConnections],
        ),
        Scope::Total => (limiting.total, [R::TotalPackets, R::TotalBytes, R::TotalConnections]),
    };
    let all = reasons.into_iter().zip([limits.packets, limits.bytes, limits.connections]);
    all.filter_map(|(reason, limit)| Some((reason, limit?))).collect()
}

/// The limit that refuses for a reason: the section's if there is one, else the rule's.
pub fn limit_for(limiting: &Limiting, section: Option<&Hostname>, reason: Reason) -> Option<Limit> {
    if let Some(section) = section {
        return hostnames::limits_of(section).find(|it| it.1 == reason).map(|it| it.2);
    }
    let handshakes = limiting.total.handshakes.map(|it| (Reason::TotalHandshakes, it));
    let mut all = SCOPES.iter().flat_map(|&scope| limits_in(limiting, scope)).chain(handshakes);
    all.find(|it| it.0 == reason).map(|it| it.1)
}

pub fn counts_syns(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::SourceConnections
            | Reason::SubnetConnections
            | Reason::DestinationConnections
            | Reason::TotalConnections
    )
}

/// Which of a rule's limits most packets meet, and which a SYN does.
pub fn met_by_packets(limits: &[limit::Limit]) -> [LimitSet; 2] {
    [LimitSet::of(limits, |it| it.counts_connections == 0), LimitSet::of(limits, |_| true)]
}

pub fn masks(prefix: PrefixLengths) -> [Address; 2] {
    [prefix.ipv4, prefix.ipv6].map(Address::mask)
}

/// Whose buckets these are.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub secret: u64,
    /// Only for the decisions. A rule keeps its buckets when it moves.
    pub slot: u16,
    pub name: &'a str,
    pub prefix: PrefixLengths,
}

impl Identity<'_> {
    pub fn salt(self, purpose: &str) -> u64 {
        let Self { secret, name, prefix: PrefixLengths { ipv4, ipv6 }, .. } = self;
        mix(secret ^ text::digest(&format!("{purpose} /{ipv4} /{ipv6} {name}")))
    }

    pub fn compile(self, scope: Scope, reason: Reason, limit: Limit) -> limit::Limit {
        let rate = limit.rate();
        limit::Limit {
            rate,
            salt: self.salt(&format!("{} {limit}", reason.name())),
            overdraft: if scope == Scope::Source { rate.datagram() } else { 0 },
            scale: bucket::scale(&rate),
            refusal: Decision::new(self.slot, reason),
            scope: scope as u16,
            nth: 0,
            counts_connections: counts_syns(reason).into(),
        }
    }
}
