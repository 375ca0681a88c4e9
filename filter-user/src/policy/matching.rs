//! What a rule's conditions mean. The kernel's tables, `why`, `check` and the lock-out guard all
//! read them through these methods.

use std::net::{IpAddr, SocketAddr};

use filter_common::{
    generation::Field,
    protocol::{TCP, UDP},
};

use super::{Addresses, Feed, PortRange, Rule};

/// What is left of 64 after a path across the Internet.
pub(crate) const USUAL_TTL: u8 = 50;

/// What rules look at in a packet. Its TTL is taken to be a usual one.
#[derive(Clone, Copy, Debug)]
pub struct Inbound {
    pub protocol: u8,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

/// What is known of a packet. The rest may be anything.
#[derive(Clone, Copy)]
pub(crate) struct Known {
    pub protocol: Option<u8>,
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    pub port: Option<u16>,
    pub source_port: Option<u16>,
    pub ttl: Option<u8>,
}

/// Whether a packet meets a rule.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Never,
    /// It turns on something that is not known.
    Maybe,
    Always,
}

/// A rule's test of a [`Field`].
pub(crate) struct Condition<'a> {
    /// In the policy.
    pub key: &'static str,
    /// Empty if the rule takes any value.
    pub accepted: &'a [PortRange],
    known: fn(&Known) -> Option<u16>,
    /// What goes before the values in a description.
    words: &'static str,
}

impl Rule {
    pub(crate) fn condition(&self, field: Field) -> Condition<'_> {
        match field {
            Field::SourcePort => Condition {
                key: "source-ports",
                accepted: &self.source_ports,
                known: |it| it.source_port,
                words: "from port",
            },
            Field::Ttl => Condition {
                key: "ttl",
                accepted: &self.ttl,
                known: |it| it.ttl.map(u16::from),
                words: "with ttl",
            },
        }
    }

    /// Ports imply TCP or UDP.
    pub fn matches_protocol(&self, number: u8) -> bool {
        let has_ports = !self.ports.is_empty() || !self.source_ports.is_empty();
        self.protocol.map_or(!has_ports || matches!(number, TCP | UDP), |it| it.matches(number))
    }

    pub fn matches(&self, packet: &Inbound, feeds: &[Feed]) -> bool {
        let known = Known {
            protocol: Some(packet.protocol),
            source: Some(packet.source.ip()),
            destination: Some(packet.destination.ip()),
            port: Some(packet.destination.port()),
            source_port: Some(packet.source.port()),
            ttl: Some(USUAL_TTL),
        };
        self.fit(&known, feeds) == Fit::Always
    }

    pub(crate) fn fit(&self, packet: &Known, feeds: &[Feed]) -> Fit {
        let fit = |takes_any: bool, holds: Option<bool>| match holds {
            _ if takes_any => Fit::Always,
            Some(true) => Fit::Always,
            Some(false) => Fit::Never,
            None => Fit::Maybe,
        };
        let number = |accepted: &[PortRange], value: Option<u16>| {
            fit(accepted.is_empty(), value.map(|it| accepted.iter().any(|own| own.contains(it))))
        };
        let address = |accepted: &Addresses, address: Option<IpAddr>| {
            fit(accepted.is_empty(), address.map(|it| accepted.overlaps(it.into(), feeds)))
        };
        let has_ports = packet.port.or(packet.source_port).is_some();
        let protocols = packet.protocol.map_or(0..=u8::MAX, |it| it..=it);
        let mut protocols = protocols
            .filter(|&it| packet.protocol.is_some() || !has_ports || matches!(it, TCP | UDP))
            .map(|it| self.matches_protocol(it));
        let fields = Field::ALL.map(|field| self.condition(field));
        let fields = fields.iter().map(|it| number(it.accepted, (it.known)(packet)));
        let others = [
            fit(protocols.clone().all(|it| it), (!protocols.any(|it| it)).then_some(false)),
            number(&self.ports, packet.port),
            address(&self.from, packet.source),
            address(&self.to, packet.destination),
        ];
        fields.chain(others).min().unwrap_or(Fit::Always)
    }

    /// Whether it asks for more than a protocol and a destination port.
    pub fn is_narrow(&self) -> bool {
        let tests = |field| !self.condition(field).accepted.is_empty();
        !self.from.is_empty() || !self.to.is_empty() || Field::ALL.into_iter().any(tests)
    }

    /// What it matches, like "tcp to port 80, 443".
    pub fn describe_packets(&self) -> String {
        let numbers = |words: &str, ranges: &[PortRange]| {
            let list: Vec<_> = ranges.iter().take(8).map(PortRange::to_string).collect();
            let more = if ranges.len() > list.len() { "…" } else { "" };
            (!ranges.is_empty()).then(|| format!("{words} {}{more}", list.join(", ")))
        };
        let mut parts = vec![self.protocol.map_or("any".to_owned(), |it| it.to_string())];
        parts.extend((!self.from.is_empty()).then(|| "from its addresses".to_owned()));
        let fields = Field::ALL.map(|field| self.condition(field));
        parts.extend(fields.iter().filter_map(|it| numbers(it.words, it.accepted)));
        parts.extend((!self.to.is_empty()).then(|| "to its addresses".to_owned()));
        parts.extend(numbers("to port", &self.ports));
        parts.join(" ")
    }
}

/// The numbers that a rule's list matches.
pub fn or_all(ports: &[PortRange]) -> &[PortRange] {
    if ports.is_empty() { &[PortRange::ALL] } else { ports }
}
