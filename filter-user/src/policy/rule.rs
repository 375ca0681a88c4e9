//! A rule: which packets it matches, and what it does with them.

use std::net::IpAddr;

use filter_common::address::{Address, Family};
use serde::Serialize;

use super::{
    Addresses, HTTPS, Hostname, InterfaceName, Ladder, Limit, Mode, PortRange, Protocol,
    Unfollowed, or_all, payload::Payload, tcp_flags::TcpFlags, values::keywords,
};
use crate::range::{AddressRange, Span};

/// An empty list matches anything. Every list is sorted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Rule {
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) interfaces: Vec<InterfaceName>,
    /// Whether all of those face guests.
    #[serde(skip)]
    pub(crate) is_only_inside: bool,
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source_ports: Vec<PortRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ttl: Vec<PortRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub length: Vec<PortRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp_flags: Option<TcpFlags>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub icmp_types: Vec<PortRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fragment: Option<bool>,
    /// Alternatives.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub payload: Vec<Payload>,
    #[serde(skip_serializing_if = "Addresses::is_empty")]
    pub from: Addresses,
    #[serde(skip_serializing_if = "Addresses::is_empty")]
    pub not_from: Addresses,
    #[serde(skip_serializing_if = "Addresses::is_empty")]
    pub to: Addresses,
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Mode,
    #[serde(flatten)]
    pub treatment: Treatment,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Treatment {
    Act { action: Action },
    Limit(Box<Limiting>),
}

/// At least one limit or hostname is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Limiting {
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub per_source: Limits,
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub per_subnet: Limits,
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub per_destination: Limits,
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub total: Limits,
    #[serde(skip_serializing_if = "PrefixLengths::is_usual_source")]
    pub source_prefix: PrefixLengths,
    #[serde(skip_serializing_if = "PrefixLengths::is_usual_subnet")]
    pub subnet_prefix: PrefixLengths,
    #[serde(skip_serializing_if = "PrefixLengths::is_usual_destination")]
    pub destination_prefix: PrefixLengths,
    /// What the rule's UDP ports speak; `None` if that is recognised from the traffic.
    pub application: Option<Application>,
    /// Whether unknown sources' SYNs and DNS queries are challenged; `None` where no limit could call for that.
    pub challenge: Option<bool>,
    pub ban: Option<Ladder>,
    /// `None` if the rule reads no TLS hellos.
    pub unfollowed: Option<Unfollowed>,
    #[serde(rename = "hostname", skip_serializing_if = "Vec::is_empty")]
    pub hostnames: Vec<Hostname>,
}

impl Limiting {
    /// Whether it does more than limit each source.
    pub fn is_defence(&self) -> bool {
        !self.per_subnet.is_empty()
            || self.ranks_senders()
            || self.ban.is_some()
            || self.per_source.open.is_some()
    }

    /// Whether packets meet a total: the rule's own, or their destination's.
    pub(crate) fn ranks_senders(&self) -> bool {
        self.total.meets_packets() || !self.per_destination.is_empty()
    }

    /// By [`Scope`](filter_common::limit::Scope).
    pub(crate) fn open(&self) -> [Option<u32>; 4] {
        [self.per_source, self.per_subnet, self.total, self.per_destination].map(|it| it.open)
    }

    pub(crate) fn limits_open(&self) -> bool {
        self.open() != [None; 4]
    }

    pub fn reads_hellos(&self) -> bool {
        self.unfollowed.is_some()
    }

    /// The first section that matches a [canonical](super::canonical) name, with its index.
    pub fn section_for(&self, name: &str) -> Option<(usize, &Hostname)> {
        self.hostnames
            .iter()
            .enumerate()
            .find(|(_, it)| it.all_patterns().any(|it| it.matches(name)))
    }
}

keywords! {
    #[derive(Default)]
    Action, "\"pass\" or \"drop\"" {
        #[default]
        Pass = "pass",
        Drop = "drop",
    }
}

keywords! {
    Application, "\"dns\", \"quic\", \"wireguard\" or \"none\"" {
        Dns = "dns",
        Quic = "quic",
        Wireguard = "wireguard",
        None = "none",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Limits {
    pub packets: Option<Limit>,
    pub bytes: Option<Limit>,
    pub connections: Option<Limit>,
    /// Only in a total.
    pub handshakes: Option<Limit>,
    /// The TCP connections that may be held at once.
    pub open: Option<u32>,
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it limits more than hellos.
    pub fn meets_packets(&self) -> bool {
        !Self { handshakes: None, ..*self }.is_empty()
    }
}

/// How many leading bits of an address make one source, subnet or destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct PrefixLengths {
    pub ipv4: u32,
    pub ipv6: u32,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
impl PrefixLengths {
    /// One IPv6 customer has a whole /64 to send from.
    pub const SOURCE: Self = Self { ipv4: 32, ipv6: 64 };
    /// The smallest networks that can be routed across the Internet.
    pub const SUBNET: Self = Self { ipv4: 24, ipv6: 48 };
    /// Guests often share a /64, and must not share a limit.
    pub(crate) const DESTINATION: Self = Self { ipv4: 32, ipv6: 128 };

    /// The prefix of this length around an address.
    pub fn around(self, address: IpAddr) -> AddressRange {
        let length = if address.is_ipv4() { self.ipv4 } else { self.ipv6 };
        let span = Span::prefix(Address::from(address).to_bits(), length);
        AddressRange::from_span(Family::of(address), span)
    }

    fn is_usual_source(&self) -> bool {
        *self == Self::SOURCE
    }

    fn is_usual_destination(&self) -> bool {
        *self == Self::DESTINATION
    }

    fn is_usual_subnet(&self) -> bool {
        *self == Self::SUBNET
    }
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Rule {
    pub fn limiting(&self) -> Option<&Limiting> {
        match &self.treatment {
            Treatment::Act { .. } => None,
            Treatment::Limit(limiting) => Some(limiting),
        }
    }

    /// If it reads hellos: the usual port for them, or else its first.
    pub fn tls_port(&self) -> Option<u16> {
        self.limiting().filter(|it| it.reads_hellos())?;
        let ports = or_all(&self.ports);
        Some(if ports.iter().any(|it| it.contains(HTTPS)) { HTTPS } else { ports[0].first })
    }

    pub(crate) fn passes_all(&self) -> bool {
        self.treatment == Treatment::Act { action: Action::Pass }
    }

    pub fn drops_all(&self) -> bool {
        self.treatment == Treatment::Act { action: Action::Drop }
    }
}
