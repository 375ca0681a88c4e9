//! Fills in the rules that have subnet or total limits or a ban.

use bytemuck::Zeroable;
use filter_common::{
    address::Address,
    ban, bucket,
    defence::Defence,
    generation::{Generation, MAX_LIMITS, NO_RULE},
    limit::{Limit, LimitSet, Rate, Scope, bucket_time},
    verdict::Reason,
};

use super::limits::{Identity, SCOPES, counts_syns, limits_in, masks, met_by_packets};
use crate::{
    policy::{Ladder, Limiting, Policy, PrefixLengths},
    text,
};

/// Returns the rule's limits too. The caller turns its challenge on.
pub fn compile(limiting: &Limiting, policy: &Policy, source: Identity) -> (Defence, Vec<Limit>) {
    let subnet = Identity { prefix: limiting.subnet_prefix, ..source };
    let mut limits = Vec::new();
    for scope in SCOPES {
        let identity = match scope {
            Scope::Source => source,
            Scope::Subnet => subnet,
            Scope::Destination => Identity { prefix: limiting.destination_prefix, ..source },
            Scope::Total => Identity { prefix: PrefixLengths { ipv4: 0, ipv6: 0 }, ..source },
        };
        // Connections go first, so that a SYN which two limits would refuse counts towards a ban.
        let mut own = limits_in(limiting, scope);
        own.sort_by_key(|limit| !counts_syns(limit.0));
        let compile =
            |((reason, limit), nth)| Limit { nth, ..identity.compile(scope, reason, limit) };
        limits.extend(own.into_iter().zip(0..).map(compile));
    }
    let bucket_sets = |scope: Scope, is_syn: bool| {
        let met = limits
            .iter()
            .filter(|it| it.scope == scope as u16 && (is_syn || it.counts_connections == 0));
        met.map(|it| 1 << it.nth).sum()
    };
    let index =
        |reason| limits.iter().position(|it| it.refusal.is(reason)).unwrap_or(MAX_LIMITS) as u16;
    let is_for_destinations = |it: &Limit| it.scope == Scope::Destination as u16;
    let defence = Defence {
        limits: met_by_packets(&limits),
        totals: LimitSet::of(&limits, |it| {
            is_for_destinations(it) || it.scope == Scope::Total as u16
        }),
        challenges: 0,
        has_proxies: (!policy.proxies.is_empty()).into(),
        connection_totals: [Reason::DestinationConnections, Reason::TotalConnections].map(index),
        first_destination_limit: limits.iter().position(is_for_destinations).unwrap_or(0) as u16,
        destination_limits: limits.iter().filter(|it| is_for_destinations(it)).count() as u16,
        bucket_sets: [false, true]
            .map(|is_syn| [Scope::Source, Scope::Subnet].map(|it| bucket_sets(it, is_syn))),
        open: limiting.open().map(Option::unwrap_or_default),
        limits_open: limiting.limits_open().into(),
        source_salt: source.salt("sources"),
        subnet_salt: subnet.salt("subnets"),
        subnet_mask: masks(limiting.subnet_prefix),
        destination_mask: masks(limiting.destination_prefix),
        ladder: limiting.ban.as_ref().map_or(Zeroable::zeroed(), |it| ladder(it, source)),
    };
    (defence, limits)
}

fn ladder(ladder: &Ladder, source: Identity) -> ban::Ladder {
    /// What a fresh count of refusals is worth beside the buckets, in packets.
    const WORTH: u64 = 16;

    let within = ladder.within.as_nanos();
    let length = |rung| ladder.lengths.get(rung).or(ladder.lengths.last());
    ban::Ladder {
        after: ladder.after,
        spoofable: ladder.spoofable.into(),
        salt: ladder_salt(source.secret, source.name, source.prefix),
        within: bucket_time(within),
        strikes_scale: bucket::scale(&Rate::packets(WORTH, within, WORTH)).into(),
        forgive_ns: ladder.forgive_after.as_nanos(),
        lengths_ns: std::array::from_fn(|rung| length(rung).map_or(0, |it| it.as_nanos())),
    }
}

/// Keys a rule's bans, which therefore outlive any change to its limits or its ladder.
pub fn ladder_salt(secret: u64, name: &str, prefix: PrefixLengths) -> u64 {
    Identity { secret, slot: NO_RULE, name, prefix }.salt("ban")
}

/// A proof covers a source, by the narrowest meaning that any defence gives the word.
pub fn proof_masks(policy: &Policy) -> [Address; 2] {
    let longest = policy.defences().map(|(_, it)| it.source_prefix.ipv6).max().unwrap_or(0);
    masks(PrefixLengths { ipv6: longest.max(PrefixLengths::SOURCE.ipv6), ..PrefixLengths::SOURCE })
}

pub fn fill_shared(generation: &mut Generation, policy: &Policy, secret: u64) {
    generation.keeps_proofs = policy.keeps_proofs().into();
    let for_destinations = policy.defences().any(|it| it.1.per_destination.open.is_some());
    generation.open_records = u8::from(policy.limits_open()) + u8::from(for_destinations);
    generation.proof_mask = proof_masks(policy);
    generation.cookie_key = [0, 1].map(|half| text::digest(&format!("cookie {half} {secret}")));
}
