//! What a rule's conditions mean. The kernel's tables, `why`, `check` and the lock-out guard all
//! read them through these methods.

use std::{
    borrow::Cow,
    net::{IpAddr, SocketAddr},
};

use filter_common::{
    generation::Field,
    protocol::{TCP, UDP, tcp_flags::ACK},
};

use super::{Addresses, Feed, Ingress, PortRange, Rule, tcp_flags::TcpFlags};

/// What is left of 64 after a path across the Internet.
const USUAL_TTL: u8 = 50;

/// A packet of a flow. In all else it is taken to be a usual one: in TCP, a bare ACK.
#[derive(Clone, Copy, Debug)]
pub struct Inbound {
    pub protocol: u8,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

/// What is known of a packet. The rest may be anything.
#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    /// If it is not known, it is an outside one.
    pub ingress: Option<Ingress<'a>>,
    pub protocol: Option<u8>,
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    pub port: Option<u16>,
    pub source_port: Option<u16>,
    pub shape: Shape<'a>,
}

/// What is known of a packet besides its flow.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape<'a> {
    pub ttl: Option<u8>,
    pub length: Option<u16>,
    pub tcp_flags: Option<u8>,
    pub icmp_type: Option<u8>,
    pub fragment: Option<bool>,
    /// How its payload starts.
    pub payload: &'a [u8],
    pub payload_is_whole: bool,
}

impl Shape<'_> {
    /// That of a flow's usual packet: in TCP a bare ACK, with the timestamps that common stacks send.
    pub fn usual(packet: &Inbound) -> Self {
        let (is_tcp, bare_ack) =
            (packet.protocol == TCP, if packet.source.is_ipv4() { 52 } else { 72 });
        Self {
            ttl: Some(USUAL_TTL),
            length: is_tcp.then_some(bare_ack),
            tcp_flags: is_tcp.then_some(ACK),
            fragment: Some(false),
            payload_is_whole: is_tcp,
            ..Self::default()
        }
    }

    pub fn ttl_or_usual(&self) -> u8 {
        self.ttl.unwrap_or(USUAL_TTL)
    }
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
    pub accepted: Cow<'a, [PortRange]>,
    known: fn(&Known) -> Option<u16>,
    /// What goes before the values in a description, if that lists them.
    words: Option<&'static str>,
}

impl Rule {
    pub(crate) fn condition(&self, field: Field) -> Condition<'_> {
        match field {
            Field::SourcePort => Condition {
                key: "source-ports",
                accepted: Cow::from(&self.source_ports),
                known: |it| it.source_port,
                words: Some("from port"),
            },
            Field::Length => Condition {
                key: "length",
                accepted: Cow::from(&self.length),
                known: |it| it.shape.length,
                words: Some("of length"),
            },
            Field::Ttl => Condition {
                key: "ttl",
                accepted: Cow::from(&self.ttl),
                known: |it| it.shape.ttl.map(u16::from),
                words: Some("with ttl"),
            },
            Field::TcpFlags => Condition {
                key: "tcp-flags",
                accepted: self.tcp_flags.map(TcpFlags::accepted).unwrap_or_default().into(),
                known: |it| it.shape.tcp_flags.map(u16::from),
                words: None,
            },
            Field::IcmpType => Condition {
                key: "icmp-types",
                accepted: Cow::from(&self.icmp_types),
                known: |it| it.shape.icmp_type.map(u16::from),
                words: Some("of type"),
            },
            Field::Fragment => Condition {
                key: "fragment",
                accepted: self.fragment.iter().map(|&it| PortRange::only(it.into())).collect(),
                known: |it| it.shape.fragment.map(u16::from),
                words: None,
            },
        }
    }

    fn tests(&self, field: Field) -> bool {
        !self.condition(field).accepted.is_empty()
    }

    /// Whether it needs [`Matcher::inspects`](filter_common::generation::Matcher::inspects).
    pub(crate) fn inspects(&self) -> bool {
        !self.payload.is_empty()
            || !self.interfaces.is_empty()
            || Field::INSPECTED.into_iter().any(|it| self.tests(it))
    }

    /// How many bits it takes in the rows of narrow rules.
    pub(crate) fn narrow_bits(&self) -> usize {
        self.payload.len().max(self.is_narrow().into())
    }

    /// Ports imply TCP or UDP.
    pub fn matches_protocol(&self, number: u8) -> bool {
        let has_ports = !self.ports.is_empty() || !self.source_ports.is_empty();
        self.protocol.map_or(!has_ports || matches!(number, TCP | UDP), |it| it.matches(number))
    }

    pub fn matches(&self, packet: &Inbound, feeds: &[Feed]) -> bool {
        self.matches_on(None, packet, feeds)
    }

    pub(crate) fn matches_on(
        &self,
        ingress: Option<Ingress>,
        packet: &Inbound,
        feeds: &[Feed],
    ) -> bool {
        let known = Known {
            ingress,
            protocol: Some(packet.protocol),
            source: Some(packet.source.ip()),
            destination: Some(packet.destination.ip()),
            port: Some(packet.destination.port()),
            source_port: Some(packet.source.port()),
            shape: Shape::usual(packet),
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
        let fields = fields.iter().map(|it| number(&it.accepted, (it.known)(packet)));
        let is_excluded = packet.source.map(|it| self.not_from.overlaps(it.into(), feeds));
        let Shape { payload, payload_is_whole, .. } = packet.shape;
        let payloads = self.payload.iter().map(|it| it.fit(payload, payload_is_whole));
        let interface = match packet.ingress {
            Some(ingress) => fit(false, Some(ingress.meets(&self.interfaces))),
            None => fit(self.interfaces.is_empty(), self.is_only_inside.then_some(false)),
        };
        let others = [
            interface,
            fit(self.not_from.is_empty(), is_excluded.map(|it| !it)),
            payloads.max().unwrap_or(Fit::Always),
            fit(protocols.clone().all(|it| it), (!protocols.any(|it| it)).then_some(false)),
            number(&self.ports, packet.port),
            address(&self.from, packet.source),
            address(&self.to, packet.destination),
        ];
        fields.chain(others).min().unwrap_or(Fit::Always)
    }

    /// Whether it asks for more than a protocol and a destination port.
    pub fn is_narrow(&self) -> bool {
        [&self.from, &self.not_from, &self.to].iter().any(|it| !it.is_empty())
            || Field::ALL.into_iter().any(|it| self.tests(it))
            || self.inspects()
    }

    /// What it matches, like "tcp to port 80, 443".
    pub fn describe_packets(&self) -> String {
        let numbers = |words: &str, ranges: &[PortRange]| {
            let list: Vec<_> = ranges.iter().take(8).map(PortRange::to_string).collect();
            let more = if ranges.len() > list.len() { "…" } else { "" };
            (!ranges.is_empty()).then(|| format!("{words} {}{more}", list.join(", ")))
        };
        let mut parts = vec![self.protocol.map_or("any".to_owned(), |it| it.to_string())];
        parts.extend(
            self.fragment.map(|it| if it { "in fragments" } else { "unfragmented" }.to_owned()),
        );
        parts.extend((!self.from.is_empty()).then(|| "from its addresses".to_owned()));
        parts.extend((!self.not_from.is_empty()).then(|| "not from its `not-from`".to_owned()));
        let fields = Field::ALL.map(|field| self.condition(field));
        parts.extend(fields.iter().filter_map(|it| numbers(it.words?, &it.accepted)));
        parts.extend(self.tcp_flags.map(|it| it.to_string()));
        parts.extend(match &self.payload[..] {
            [] => None,
            [only] => Some(format!("with payload {only}")),
            all => Some(format!("with one of {} payloads", all.len())),
        });
        parts.extend((!self.to.is_empty()).then(|| "to its addresses".to_owned()));
        parts.extend(numbers("to port", &self.ports));
        let interfaces: Vec<_> = self.interfaces.iter().take(8).map(ToString::to_string).collect();
        parts.extend((!interfaces.is_empty()).then(|| format!("on {}", interfaces.join(", "))));
        parts.join(" ")
    }
}

/// The numbers that a rule's list matches.
pub fn or_all(ports: &[PortRange]) -> &[PortRange] {
    if ports.is_empty() { &[PortRange::ALL] } else { ports }
}
