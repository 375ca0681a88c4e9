//! Fills in the rules that have subnet or total limits or a ban.

use bytemuck::Zeroable;
use filter_common::{
    address::Address,
    ban, bucket,
    defence::{Defence, FIRST_TOTAL, Scope, ScopedLimit},
    generation::{Generation, NO_RULE},
    limit::{Rate, bucket_time},
};

use super::limits::{Identity, SCOPES, counts_syns, limits_in, masks};
use crate::{
    policy::{Ladder, Limiting, Policy, PrefixLengths},
    text,
};

pub fn compile(limiting: &Limiting, policy: &Policy, source: Identity) -> Defence {
    let subnet = Identity { prefix: limiting.subnet_prefix, ..source };
    let mut limits = Vec::new();
    for scope in SCOPES {
        let identity = match scope {
            Scope::Source => source,
            Scope::Subnet => subnet,
            Scope::Total => Identity { prefix: PrefixLengths { ipv4: 0, ipv6: 0 }, ..source },
        };
        // Connections go first, so that a SYN which two limits would refuse counts towards a ban.
        let mut own = limits_in(limiting, scope);
        own.sort_by_key(|limit| !counts_syns(limit.0));
        limits.extend(own.into_iter().zip(0..).map(|((reason, limit), nth)| ScopedLimit {
            limit: identity.compile(reason, limit),
            scope: scope as u32,
            nth,
            syns_only: counts_syns(reason).into(),
        }));
    }
    let (narrow, totals) =
        limits.split_at(limits.partition_point(|it| it.scope < Scope::Total as u32));
    let lines = |scope: Scope, is_syn: bool| {
        let met =
            limits.iter().filter(|it| it.scope == scope as u32 && (is_syn || it.syns_only == 0));
        met.map(|it| 1 << it.nth).sum()
    };
    let mut defence = Defence {
        narrow_end: narrow.len() as u8,
        totals_end: FIRST_TOTAL + totals.len() as u8,
        limits_segments: limits.iter().any(|it| it.syns_only == 0).into(),
        challenges: (limiting.challenge == Some(true)).into(),
        has_proxies: (!policy.proxies.is_empty()).into(),
        lines: [false, true]
            .map(|is_syn| [lines(Scope::Source, is_syn), lines(Scope::Subnet, is_syn)]),
        source_salt: source.salt("sources"),
        subnet_salt: subnet.salt("subnets"),
        subnet_mask: masks(limiting.subnet_prefix),
        ladder: limiting.ban.as_ref().map_or(Zeroable::zeroed(), |it| ladder(it, source)),
        ..Zeroable::zeroed()
    };
    defence.limits[..narrow.len()].copy_from_slice(narrow);
    defence.limits[FIRST_TOTAL.into()..][..totals.len()].copy_from_slice(totals);
    defence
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
    generation.proof_mask = proof_masks(policy);
    generation.cookie_key = [0, 1].map(|half| text::digest(&format!("cookie {half} {secret}")));
}
