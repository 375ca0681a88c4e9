//! A rule: which packets it matches, and what it does with them.

use std::net::SocketAddr;

use filter_common::protocol::{TCP, UDP};
use serde::{Deserialize, Serialize};

use super::{Limit, Mode, PortRange, Protocol, values::keywords};
use crate::range::AddressRange;

/// An empty list matches anything. Every list is sorted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Rule {
    pub name: String,
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source_ports: Vec<PortRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<AddressRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<AddressRange>,
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Mode,
    #[serde(flatten)]
    pub treatment: Treatment,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged, rename_all_fields = "kebab-case")]
pub enum Treatment {
    Act {
        action: Action,
    },
    Limit {
        per_source: Limits,
        #[serde(skip_serializing_if = "is_default")]
        source_prefix: PrefixLengths,
    },
}

keywords! {
    Action, "\"pass\" or \"drop\"" {
        Pass = "pass",
        Drop = "drop",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Limits {
    pub packets: Option<Limit>,
    pub bytes: Option<Limit>,
    pub connections: Option<Limit>,
}

/// How many leading bits of an address make one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table like { ipv4 = 32, ipv6 = 64 }")]
pub struct PrefixLengths {
    pub ipv4: u32,
    pub ipv6: u32,
}

impl Default for PrefixLengths {
    /// One IPv6 customer has a whole /64 to send from.
    fn default() -> Self {
        Self { ipv4: 32, ipv6: 64 }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What rules look at in a packet.
#[derive(Clone, Copy, Debug)]
pub struct Inbound {
    pub protocol: u8,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Rule {
    /// Ports imply TCP or UDP.
    pub fn matches_protocol(&self, number: u8) -> bool {
        let has_ports = !self.ports.is_empty() || !self.source_ports.is_empty();
        self.protocol.map_or(!has_ports || matches!(number, TCP | UDP), |it| it.matches(number))
    }

    pub fn matches(&self, packet: &Inbound) -> bool {
        let end_matches = |ranges: &[AddressRange], ports: &[PortRange], end: SocketAddr| {
            (ranges.is_empty() || ranges.iter().any(|range| range.contains(end.ip())))
                && (ports.is_empty() || ports.iter().any(|ports| ports.contains(end.port())))
        };
        self.matches_protocol(packet.protocol)
            && end_matches(&self.from, &self.source_ports, packet.source)
            && end_matches(&self.to, &self.ports, packet.destination)
    }

    /// Whether it asks for more than a protocol and a destination port.
    pub fn is_narrow(&self) -> bool {
        !(self.from.is_empty() && self.to.is_empty() && self.source_ports.is_empty())
    }

    pub fn drops_all(&self) -> bool {
        self.treatment == Treatment::Act { action: Action::Drop }
    }
}

/// The ports that a rule's list matches.
pub fn or_all(ports: &[PortRange]) -> &[PortRange] {
    if ports.is_empty() { &[PortRange::ALL] } else { ports }
}
