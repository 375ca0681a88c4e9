//! Estimates from samples who sends the most, and to what.

use std::{collections::HashMap, fmt::Display, hash::Hash, net::IpAddr, time::Duration};

use filter_common::{
    protocol::{ICMP, ICMPV6, TCP, UDP},
    verdict::Verdict,
};
use serde::{Deserialize, Serialize};

use super::Rates;
use crate::{
    geo::Whereabouts,
    policy::{Flags, PrefixLengths, Protocol},
    range::AddressRange,
    samples::{Batch, SampledHello, SampledPacket},
    stats::Traffic,
};

/// Long enough for a close estimate, and short enough to show a flood in full soon after it starts.
const WINDOW: Duration = Duration::from_millis(1500);
/// For each order in which a ranking can be read: by all packets, by passed and by refused.
pub(super) const KEPT: usize = 25;
/// A forged source sends one packet, and if that is sampled it stands for hundreds.
pub(super) const LEAST_SAMPLES: u64 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heavy {
    pub name: String,
    /// For hostnames, these are hellos.
    pub packets_per_second: f64,
    #[serde(flatten)]
    pub rates: Rates,
    /// The estimate is off by about one part in the root of this.
    pub samples: u64,
    /// False if every one of its packets was sampled.
    pub estimated: bool,
    /// For a source or a subnet.
    #[serde(flatten)]
    pub whereabouts: Whereabouts,
}

/// Each has the heaviest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rankings {
    pub sources: Vec<Heavy>,
    pub subnets: Vec<Heavy>,
    pub destinations: Vec<Heavy>,
    pub ports: Vec<Heavy>,
    pub source_ports: Vec<Heavy>,
    pub hostnames: Vec<Heavy>,
    #[serde(default)]
    pub lengths: Vec<Heavy>,
    #[serde(default)]
    pub ttls: Vec<Heavy>,
    #[serde(default)]
    pub tcp_flags: Vec<Heavy>,
    /// These two are empty without `[geo]`.
    #[serde(default)]
    pub countries: Vec<Heavy>,
    #[serde(default)]
    pub autonomous_systems: Vec<Heavy>,
}

impl Rankings {
    /// `now` is on the samples' clock.
    pub fn new(
        now: Duration,
        packets: &Batch<SampledPacket>,
        hellos: &Batch<SampledHello>,
    ) -> Self {
        let (recent, seconds) = window(now, packets, |it| it.time);
        let seen = || recent.iter().map(weighed);
        let by_prefix = |lengths: PrefixLengths| {
            rank(seconds, seen().map(|(it, a, b)| (lengths.around(it.source.ip()), a, b)))
        };
        let by_port = |port: fn(&SampledPacket) -> u16| {
            rank(seconds, seen().map(|(it, a, b)| (service(it.protocol, port(it)), a, b)))
        };
        Self {
            sources: by_prefix(PrefixLengths::SOURCE),
            subnets: by_prefix(PrefixLengths::SUBNET),
            destinations: rank(seconds, seen().map(|(it, a, b)| (it.destination.ip(), a, b))),
            ports: by_port(|it| it.destination.port()),
            source_ports: by_port(|it| it.source.port()),
            hostnames: rank_names(now, hellos),
            lengths: rank(seconds, seen().map(|(it, a, b)| (it.length, a, b))),
            ttls: rank(seconds, seen().map(|(it, a, b)| (it.ttl, a, b))),
            tcp_flags: rank(
                seconds,
                seen().filter_map(|(it, a, b)| Some((Flags(it.tcp_flags?), a, b))),
            ),
            countries: Vec::new(),
            autonomous_systems: Vec::new(),
        }
    }

    /// Adds the hellos of a second ring, whose window may be shorter.
    pub(crate) fn add_hostnames(&mut self, now: Duration, hellos: &Batch<SampledHello>) {
        for new in rank_names(now, hellos) {
            let Some(known) = self.hostnames.iter_mut().find(|it| it.name == new.name) else {
                self.hostnames.push(new);
                continue;
            };
            known.packets_per_second += new.packets_per_second;
            known.rates.passed.packets_per_second += new.packets_per_second;
            (known.samples, known.estimated) =
                (known.samples + new.samples, known.estimated || new.estimated);
        }
        self.hostnames.sort_by(|a, b| b.packets_per_second.total_cmp(&a.packets_per_second));
    }

    /// Adds where the packets come from.
    pub(crate) fn locate(
        &mut self,
        now: Duration,
        packets: &Batch<SampledPacket>,
        look_up: impl Fn(IpAddr) -> Whereabouts,
    ) {
        let (recent, seconds) = window(now, packets, |it| it.time);
        let seen = recent.iter().map(weighed).map(|(it, a, b)| (look_up(it.source.ip()), a, b));
        let seen: Vec<_> = seen.collect();
        self.countries = rank(
            seconds,
            seen.iter().filter_map(|(it, a, b)| Some((it.country.as_ref()?, *a, *b))),
        );
        self.autonomous_systems =
            rank(seconds, seen.iter().filter_map(|(it, a, b)| Some((it.asn?, *a, *b))));
        for heavy in self.sources.iter_mut().chain(&mut self.subnets) {
            heavy.whereabouts =
                heavy.name.parse().map(|it: AddressRange| look_up(it.first())).unwrap_or_default();
        }
    }
}

fn rank_names(now: Duration, hellos: &Batch<SampledHello>) -> Vec<Heavy> {
    let (named, seconds) = window(now, hellos, |it| it.time);
    let traffic = |it: &SampledHello| Traffic { packets: it.weight.into(), bytes: 0 };
    rank(seconds, named.iter().map(|it| (&it.name, it.cause.verdict, traffic(it))))
}

fn weighed(sample: &SampledPacket) -> (&SampledPacket, Verdict, Traffic) {
    let packets = u64::from(sample.weight);
    (sample, sample.cause.verdict, Traffic { packets, bytes: packets * u64::from(sample.length) })
}

/// A protocol, with its port if it has them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Service(u8, Option<u16>);

pub fn service(protocol: u8, port: u16) -> Service {
    Service(protocol, matches!(protocol, TCP | UDP).then_some(port))
}

impl Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self(protocol, Some(port)) => write!(f, "{}/{port}", Protocol::Number(protocol)),
            Self(ICMP | ICMPV6, None) => f.write_str("icmp"),
            Self(protocol, None) => write!(f, "protocol {protocol}"),
        }
    }
}

/// The samples of the window, and how long it is. A ring that turns fast holds less of it.
pub(super) fn window<T>(
    now: Duration,
    batch: &Batch<T>,
    time: impl Fn(&T) -> Duration,
) -> (&[T], f64) {
    let oldest = batch.samples.first().filter(|_| batch.is_cut).map(&time).unwrap_or_default();
    let start = now.saturating_sub(WINDOW).max(oldest);
    let recent = &batch.samples[batch.samples.partition_point(|it| time(it) <= start)..];
    (recent, now.saturating_sub(start).as_secs_f64().max(1e-3))
}

#[derive(Default)]
struct Tally {
    samples: u64,
    /// Those that the samples stand for.
    packets: u64,
    rates: Rates,
}

impl Tally {
    fn is_exact(&self) -> bool {
        self.samples == self.packets
    }
}

fn rank<K: Display + Hash + Ord>(
    seconds: f64,
    seen: impl Iterator<Item = (K, Verdict, Traffic)>,
) -> Vec<Heavy> {
    let mut tallies = HashMap::<K, Tally>::new();
    for (key, verdict, traffic) in seen {
        let tally = tallies.entry(key).or_default();
        tally.samples += 1;
        tally.packets += traffic.packets;
        tally.rates.of(verdict).add(traffic, seconds);
    }
    let mut all: Vec<_> = tallies
        .into_iter()
        .filter(|(_, it)| it.samples >= LEAST_SAMPLES || it.is_exact())
        .collect();
    all.sort_unstable_by(|(a, one), (b, other)| other.packets.cmp(&one.packets).then(a.cmp(b)));

    let mut is_kept: Vec<_> = (0..all.len()).map(|index| index < KEPT).collect();
    for part in [|it: &Rates| it.passed.packets_per_second, Rates::refused] {
        let rate = |index: usize| part(&all[index].1.rates);
        let mut order: Vec<_> = (0..all.len()).filter(|&it| rate(it) > 0.0).collect();
        order.sort_by(|&a, &b| rate(b).total_cmp(&rate(a)));
        order.iter().take(KEPT).for_each(|&index| is_kept[index] = true);
    }
    let heavy = |(key, tally): (K, Tally)| Heavy {
        name: key.to_string(),
        packets_per_second: tally.packets as f64 / seconds,
        rates: tally.rates,
        samples: tally.samples,
        estimated: !tally.is_exact(),
        whereabouts: Whereabouts::default(),
    };
    all.into_iter().zip(is_kept).filter(|it| it.1).map(|it| heavy(it.0)).collect()
}
