//! Says from an attack's samples who sent it, at what, and how it looked.

use std::{collections::HashMap, fmt::Display, hash::Hash};

use filter_common::protocol::{TCP, UDP};

use super::{
    record::{HeavySource, Share, Traits},
    usual::source,
};
use crate::{
    policy::{Flags, PrefixLengths, Protocol, ServiceName},
    range::AddressRange,
    samples::SampledPacket,
};

/// A sample, and the packets that it stands for.
pub type Weighed<'a> = (&'a SampledPacket, f64);

/// A source is named only with this share of the attack, this rate, and this many samples.
const HEAVY_SHARE: f64 = 0.01;
const HEAVY_PER_SECOND: f64 = 50.0;
const LEAST_SAMPLES: usize = 8;
const MOST_SOURCES: usize = 20;
const TARGET_SHARE: f64 = 0.1;
const TRAIT_SHARE: f64 = 0.05;

pub fn total(samples: &[Weighed]) -> f64 {
    samples.iter().map(|it| it.1).sum()
}

/// Each value's share of all the samples, the largest first. A value needs a few samples to be more than chance.
pub fn shares<K: Hash + Ord + Copy>(
    samples: &[Weighed],
    value: impl Fn(&SampledPacket) -> Option<K>,
) -> Vec<(K, f64)> {
    let (mut tallies, total) = (HashMap::<K, (f64, usize)>::new(), total(samples));
    for &(packet, weight) in samples {
        if let Some(value) = value(packet) {
            let tally = tallies.entry(value).or_default();
            *tally = (tally.0 + weight / total, tally.1 + 1);
        }
    }
    let mut all: Vec<_> = tallies
        .into_iter()
        .filter(|it| it.1.1 >= LEAST_SAMPLES)
        .map(|(value, it)| (value, it.0))
        .collect();
    all.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    all
}

/// To three decimals, as far as samples can tell.
pub fn rounded(share: f64) -> f64 {
    (share * 1000.0).round() / 1000.0
}

/// A known client counts only with what it sends beyond twice its `usual` rate.
pub fn heavy_sources(
    samples: &[Weighed],
    seconds: f64,
    usual: &HashMap<AddressRange, f64>,
) -> Vec<HeavySource> {
    let rate = total(samples) / seconds;
    let is_heavy = |(address, share): &(AddressRange, f64)| {
        let excess = share * rate - 2.0 * usual.get(address).unwrap_or(&0.0);
        excess >= HEAVY_PER_SECOND.max(HEAVY_SHARE * rate)
    };
    let heavy =
        shares(samples, |it| Some(source(it))).into_iter().filter(is_heavy).take(MOST_SOURCES);
    heavy.map(|(address, share)| HeavySource { address, share: rounded(share) }).collect()
}

pub fn has_ports(packet: &SampledPacket) -> bool {
    matches!(packet.protocol, TCP | UDP) && !packet.is_later_fragment
}

/// As narrow as a good part of the attack allows.
pub fn targets(samples: &[Weighed]) -> Vec<String> {
    let (mut rest, mut targets) = (samples.to_vec(), Vec::new());
    rest.retain(|it| !it.0.is_later_fragment);
    let least = TARGET_SHARE * total(&rest);
    take_targets(&mut rest, least, &mut targets, |it| {
        has_ports(it).then(|| ServiceName::at(it.protocol, it.destination))
    });
    for lengths in [PrefixLengths::DESTINATION].into_iter().chain(WIDER) {
        take_targets(&mut rest, least, &mut targets, |it| {
            Some(lengths.around(it.destination.ip()))
        });
    }
    targets
}

/// For an attack that is spread over addresses.
pub const WIDER: [PrefixLengths; 3] = [
    PrefixLengths { ipv4: 24, ipv6: 64 },
    PrefixLengths { ipv4: 16, ipv6: 48 },
    PrefixLengths { ipv4: 0, ipv6: 0 },
];

fn take_targets<K: Hash + Ord + Copy + Display>(
    rest: &mut Vec<Weighed>,
    least: f64,
    targets: &mut Vec<String>,
    target: impl Fn(&SampledPacket) -> Option<K>,
) {
    let total = total(rest);
    let found: Vec<_> = shares(rest, &target)
        .into_iter()
        .filter(|it| it.1 * total >= least)
        .map(|it| it.0)
        .collect();
    rest.retain(|it| target(it.0).is_none_or(|own| !found.contains(&own)));
    targets.extend(found.iter().map(K::to_string));
}

pub fn traits(samples: &[Weighed]) -> Traits {
    Traits {
        protocols: commonest(
            shares(samples, |it| Some(it.protocol)).into_iter().map(|it| (protocol(it.0), it.1)),
        ),
        source_ports: commonest(shares(samples, |it| has_ports(it).then_some(it.source.port()))),
        lengths: commonest(shares(samples, |it| Some(it.length))),
        ttls: commonest(shares(samples, |it| Some(it.ttl))),
        tcp_flags: commonest(shares(samples, |it| it.tcp_flags.map(Flags))),
        hostnames: Vec::new(),
    }
}

pub fn protocol(number: u8) -> Protocol {
    if Protocol::Icmp.matches(number) { Protocol::Icmp } else { Protocol::Number(number) }
}

/// They must come in order.
pub fn commonest(shares: impl IntoIterator<Item = (impl Display, f64)>) -> Vec<Share> {
    let common = shares.into_iter().filter(|it| it.1 >= TRAIT_SHARE).take(5);
    common.map(|(name, share)| Share { name: name.to_string(), share: rounded(share) }).collect()
}
