//! The narrowest rule that covers most of an attack.

mod flowspec;

use std::{collections::HashMap, fmt::Write, hash::Hash};

use filter_common::{
    protocol::tcp_flags::{ACK, FIN, RST, SYN},
    verdict::Reason,
};
use serde::{Deserialize, Serialize};

use super::{
    analysis::{self, WIDER, Weighed, has_ports, rounded, shares, total},
    usual::source,
};
use crate::{
    policy::{Flags, PortRange, PrefixLengths},
    range::AddressRange,
    samples::SampledPacket,
};

/// The flags that say what a segment is for.
const TESTED_FLAGS: u8 = FIN | SYN | RST | ACK;
/// The most values in one condition.
const MOST_VALUES: usize = 8;
/// What a condition must keep of the attack: if the rule needs it, and if it only makes it narrower.
const MOST: f64 = 0.9;
const NEARLY_ALL: f64 = 0.997;
/// The real traffic that a rule may hit: in all, and of any one service's packets or connections.
const TOLERATED: f64 = 0.01;
const TOLERATED_OF_SERVICE: f64 = 0.1;

/// An empty list matches anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    pub protocol: u8,
    pub to: Vec<AddressRange>,
    pub from: Vec<AddressRange>,
    pub ports: Vec<PortRange>,
    pub source_ports: Vec<PortRange>,
    pub length: Vec<PortRange>,
    pub icmp_types: Vec<PortRange>,
    pub ttl: Vec<PortRange>,
    /// Those of [`TESTED_FLAGS`] that are set.
    pub tcp_flags: Option<Flags>,
    /// The shares leave later fragments out, since they follow their first.
    pub attack_share: f64,
    /// `None` if no real traffic was seen before the attack.
    pub real_share: Option<f64>,
    /// Of the replies to the host's own traffic, which only a provider would drop.
    pub reply_share: f64,
    /// Whether it spares the real traffic, as far as that is known.
    pub separates: bool,
    /// Whether later fragments are much of the attack, and none of the real traffic.
    pub has_fragments: bool,
}

impl Signature {
    /// `None` for an attack with no main protocol.
    pub(super) fn find(all: &[Weighed], real: &[Weighed]) -> Option<Self> {
        let (fragments, attack): (Vec<_>, Vec<_>) =
            all.iter().partition(|it| it.0.is_later_fragment);
        let &(protocol, _) =
            shares(&attack, |it| Some(it.protocol)).first().filter(|it| it.1 >= 0.5)?;
        let has_fragments =
            total(&fragments) >= 0.1 * total(all) && !real.iter().any(|it| it.0.is_later_fragment);
        let mut rule = Self { protocol, has_fragments, ..Self::default() };
        let covered = |rule: &Self| {
            attack.iter().copied().filter(|it| rule.matches(it.0)).collect::<Vec<_>>()
        };
        let numbers = |rule: &Self, kept, value: fn(&SampledPacket) -> Option<u16>| {
            values(&covered(rule), kept, value).into_iter().map(PortRange::only).collect::<Vec<_>>()
        };

        let mut prefixes = [PrefixLengths::DESTINATION].into_iter().chain(WIDER);
        let to = |lengths: PrefixLengths| {
            values(&covered(&rule), MOST, |it| Some(lengths.around(it.destination.ip())))
        };
        rule.to = prefixes.find_map(|it| Some(to(it)).filter(|it| !it.is_empty()))?;
        rule.source_ports = numbers(&rule, MOST, |it| has_ports(it).then_some(it.source.port()));
        let kept = if rule.source_ports.is_empty() { MOST } else { NEARLY_ALL };
        rule.ports = numbers(&rule, kept, |it| has_ports(it).then_some(it.destination.port()));
        rule.icmp_types = numbers(&rule, MOST, |it| it.icmp_type.map(u16::from));
        let flags = shares(&covered(&rule), |it| Some(Flags(it.tcp_flags? & TESTED_FLAGS)));
        rule.tcp_flags = flags.first().filter(|it| it.1 >= MOST).map(|it| it.0);
        rule.length = numbers(&rule, NEARLY_ALL, length);
        if rule.length.is_empty() {
            let lengths = covered(&rule).into_iter().filter_map(|it| length(it.0));
            rule.length.extend(
                lengths
                    .clone()
                    .min()
                    .zip(lengths.max())
                    .map(|(first, last)| PortRange { first, last }),
            );
        }
        rule.from = values(&covered(&rule), NEARLY_ALL, |it| Some(source(it)));

        // These give up a little of the attack, and the last cannot go to a provider.
        let narrower = [
            Self { length: numbers(&rule, MOST, length), ..rule.clone() },
            Self { from: values(&covered(&rule), MOST, |it| Some(source(it))), ..rule.clone() },
            Self { ttl: numbers(&rule, MOST, |it| Some(it.ttl.into())), ..rule.clone() },
        ];
        let rule = rule.measured(&attack, real);
        let narrower =
            narrower.into_iter().filter(|_| !rule.separates).map(|it| it.measured(&attack, real));
        narrower.into_iter().find(|it| it.separates).or(Some(rule))
    }

    fn matches(&self, packet: &SampledPacket) -> bool {
        let is_in = |list: &[PortRange], value: Option<u16>| {
            list.is_empty() || value.is_some_and(|value| list.iter().any(|it| it.contains(value)))
        };
        let holds = |list: &[AddressRange], address| {
            list.is_empty() || list.iter().any(|it| it.contains(address))
        };
        packet.protocol == self.protocol
            && !packet.is_later_fragment
            && holds(&self.to, packet.destination.ip())
            && holds(&self.from, packet.source.ip())
            && is_in(&self.ports, Some(packet.destination.port()))
            && is_in(&self.source_ports, Some(packet.source.port()))
            && is_in(&self.length, length(packet))
            && is_in(&self.icmp_types, packet.icmp_type.map(u16::from))
            && is_in(&self.ttl, Some(packet.ttl.into()))
            && self.tcp_flags.is_none_or(|Flags(own)| {
                packet.tcp_flags.is_some_and(|it| it & TESTED_FLAGS == own)
            })
    }

    fn measured(self, attack: &[Weighed], real: &[Weighed]) -> Self {
        let hit = |samples: &[Weighed]| {
            let matched: f64 = samples.iter().filter(|it| self.matches(it.0)).map(|it| it.1).sum();
            (!samples.is_empty()).then(|| matched / total(samples) + 0.0)
        };
        let (replies, real): (Vec<_>, Vec<_>) =
            real.iter().partition(|it| it.0.cause.reason == Reason::Reply);
        // Few of all packets are SYNs, or one guest's, yet dropping them all is an outage.
        let mut services = HashMap::<_, Vec<Weighed>>::new();
        for &sample @ (it, _) in &real {
            services
                .entry((it.protocol, it.destination, it.opens_connection))
                .or_default()
                .push(sample);
        }
        let harms_service =
            services.values().any(|it| it.len() >= 3 && hit(it) > Some(TOLERATED_OF_SERVICE));
        Self {
            attack_share: rounded(hit(attack).unwrap_or(0.0)),
            real_share: hit(&real).map(rounded),
            reply_share: rounded(hit(&replies).unwrap_or(0.0)),
            separates: hit(&real) <= Some(TOLERATED) && !harms_service,
            ..self
        }
    }

    /// As a `[[rule]]` that drops.
    pub fn rule(&self, name: &str) -> String {
        let protocol = match analysis::protocol(self.protocol).to_string() {
            number if number.parse::<u8>().is_ok() => number,
            name => format!("{name:?}"),
        };
        let mut text = format!("[[rule]]\nname = {name:?}\nprotocol = {protocol}\n");
        let mut line = |key: &str, value: Result<toml::Value, _>| {
            if let Some(value) =
                value.ok().filter(|it| it.as_array().is_none_or(|it| !it.is_empty()))
            {
                let _ = writeln!(text, "{key} = {value}");
            }
        };
        for (key, addresses) in [("from", &self.from), ("to", &self.to)] {
            line(key, toml::Value::try_from(addresses));
        }
        let Self { ports, source_ports, length, icmp_types, ttl, .. } = self;
        for (key, numbers) in [
            ("source-ports", source_ports),
            ("ports", ports),
            ("length", length),
            ("icmp-types", icmp_types),
            ("ttl", ttl),
        ] {
            line(key, toml::Value::try_from(numbers));
        }
        if let Some(Flags(set)) = self.tcp_flags {
            let flags = [("set", Flags(set)), ("clear", Flags(TESTED_FLAGS & !set))];
            line("tcp-flags", toml::Value::try_from(std::collections::BTreeMap::from(flags)));
        }
        text + "action = \"drop\"\n"
    }
}

#[expect(clippy::unnecessary_wraps, reason = "other values may be missing")]
fn length(packet: &SampledPacket) -> Option<u16> {
    Some(packet.length.min(u16::MAX.into()) as u16)
}

/// The few values that keep this share of the samples, in order. None if it takes more.
fn values<K: Hash + Ord + Copy>(
    samples: &[Weighed],
    kept: f64,
    value: impl Fn(&SampledPacket) -> Option<K>,
) -> Vec<K> {
    let mut common = shares(samples, value);
    common.truncate(MOST_VALUES);
    if common.iter().map(|it| it.1).sum::<f64>() < kept {
        return Vec::new();
    }
    let mut values: Vec<_> = common.into_iter().map(|it| it.0).collect();
    values.sort_unstable();
    values
}
