//! The keys of a policy file, as they were written and with their places.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::{
    hostnames::HostnameKeys,
    origins::{CrowdSecKeys, HeaderKeys},
    outlets::{AlertKeys, IncidentKeys, MetricsKeys},
};
use crate::{
    lists::Label,
    policy::{
        Action, Application, Attach, AutoMode, FeedAction, InterfaceName, Location, Mode, Payload,
        Percentage, Period, PortRange, Protocol, ServiceName,
        tcp_flags::TcpFlagsTable,
        values::{IcmpTypeRange, LengthRange, OneOrMany, TtlRange},
    },
    range::AddressRange,
};

pub type Key<T> = Option<Spanned<T>>;

/// `document.rs` lists those that are no section, and those that a later file adds to.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PolicyKeys {
    pub interfaces: OneOrMany<InterfaceName>,
    pub inside: OneOrMany<InterfaceName>,
    pub mode: Mode,
    pub attach: Attach,
    pub builtin_rules: Option<bool>,
    pub invalid: Option<Action>,
    pub allow: Key<OneOrMany<Member>>,
    pub block: Key<OneOrMany<Member>>,
    pub proxies: Key<OneOrMany<Member>>,
    pub nat64_prefixes: Key<OneOrMany<AddressRange>>,
    pub rule: Vec<Spanned<RuleKeys>>,
    pub feed: Vec<Spanned<FeedKeys>>,
    pub crowdsec: Key<CrowdSecKeys>,
    pub tunnel: Vec<Spanned<TunnelKeys>>,
    pub auto: AutoKeys,
    pub geo: GeoKeys,
    pub metrics: MetricsKeys,
    pub alerts: AlertKeys,
    pub incidents: IncidentKeys,
    pub fleet: Key<super::fleet::FleetKeys>,
    pub budgets: BudgetKeys,
    pub tables: TableKeys,
}

/// What `rule add` takes.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct RuleFileKeys {
    pub rule: Vec<Spanned<RuleKeys>>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, expecting = "an [auto] section")]
pub struct AutoKeys {
    pub mode: Key<AutoMode>,
    pub except: OneOrMany<ServiceName>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, expecting = "a [geo] section")]
pub struct GeoKeys {
    pub files: Key<OneOrMany<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[tunnel]] section")]
pub struct TunnelKeys {
    pub from: Key<OneOrMany<Member>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a [[rule]] section")]
pub struct RuleKeys {
    pub name: Key<Label<64>>,
    pub interfaces: Key<OneOrMany<InterfaceName>>,
    pub protocol: Option<Protocol>,
    pub ports: Key<OneOrMany<PortRange>>,
    pub source_ports: Key<OneOrMany<PortRange>>,
    pub ttl: Key<OneOrMany<TtlRange>>,
    pub length: Key<OneOrMany<LengthRange>>,
    pub tcp_flags: Key<TcpFlagsTable>,
    pub icmp_types: Key<OneOrMany<IcmpTypeRange>>,
    pub fragment: Option<bool>,
    pub payload: Key<OneOrMany<Payload>>,
    pub from: Key<OneOrMany<Member>>,
    pub not_from: Key<OneOrMany<Member>>,
    pub to: Key<OneOrMany<Member>>,
    pub mode: Key<Mode>,
    pub action: Key<Action>,
    pub per_source: Key<LimitKeys>,
    pub per_subnet: Key<LimitKeys>,
    pub per_destination: Key<LimitKeys>,
    pub total: Key<LimitKeys>,
    pub source_prefix: Key<PrefixKeys>,
    pub subnet_prefix: Key<PrefixKeys>,
    pub destination_prefix: Key<PrefixKeys>,
    pub application: Key<Application>,
    pub challenge: Key<bool>,
    pub ban: Key<BanKeys>,
    pub unfollowed: Key<LimitText>,
    #[serde(default)]
    pub hostname: Vec<Spanned<HostnameKeys>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { ipv4 = 24, ipv6 = 48 }")]
pub struct PrefixKeys {
    pub ipv4: Option<u32>,
    pub ipv6: Option<u32>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a table like { after = 500, within = \"10s\", for = [\"1m\", \"1h\"] }"
)]
pub struct BanKeys {
    pub after: Key<u32>,
    pub within: Key<Period>,
    #[serde(rename = "for")]
    pub lengths: Key<OneOrMany<Period>>,
    pub forgive_after: Key<Period>,
    #[serde(default)]
    pub spoofable: bool,
    pub share: Key<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { packets = \"100/s\" }")]
pub struct LimitKeys {
    pub packets: Key<LimitText>,
    pub bytes: Key<LimitText>,
    pub connections: Key<LimitText>,
    pub handshakes: Key<LimitText>,
    pub open: Key<LimitText>,
}

/// Parsed once the unit is known. A bare number gets that far too, for the better message.
pub struct LimitText(pub String);

impl<'de> Deserialize<'de> for LimitText {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        crate::text::spelling(from, "a rate in quotes, like \"100/s\"").map(|Text(text)| Self(text))
    }
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a [budgets] section")]
pub struct BudgetKeys {
    pub neighbour_discovery: Key<LimitText>,
    pub multicast: Key<LimitText>,
    pub dhcp: Key<LimitText>,
    pub icmp_errors: Key<LimitText>,
    pub flow_errors: Key<LimitText>,
    pub orphan_fragments: Key<LimitText>,
    pub orphan_fragments_per_source: Key<LimitText>,
    pub challenges: Key<LimitText>,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a [tables] section")]
pub struct TableKeys {
    pub buckets: Key<u32>,
    pub opened_flows: Key<u32>,
    pub heard_flows: Key<u32>,
    pub accepted_flows: Key<u32>,
    pub proven_sources: Key<u32>,
    pub challenges: Key<u32>,
    pub bans: Key<u32>,
    pub hellos: Key<u32>,
    pub sessions: Key<u32>,
    pub destinations: Key<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a [[feed]] section")]
pub struct FeedKeys {
    pub name: Key<Label<64>>,
    pub action: Option<FeedAction>,
    pub url: Key<OneOrMany<String>>,
    pub file: Key<String>,
    pub hosts: Key<OneOrMany<String>>,
    #[serde(default)]
    pub headers: BTreeMap<String, Spanned<HeaderKeys>>,
    #[serde(default)]
    pub select: BTreeMap<String, OneOrMany<Text>>,
    pub refresh: Key<Period>,
    pub mode: Key<Mode>,
    pub include_private: Key<bool>,
    pub replies: Key<Action>,
    pub max_coverage: Option<Percentage>,
    pub max_change: Key<u32>,
}

/// A string, or a number or a boolean as it is spelled.
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        crate::text::spelling(from, "text, a whole number or a boolean")
    }
}

impl std::str::FromStr for Text {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

/// One item in a list of addresses.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    /// With a warning about its spelling, if that calls for one.
    Range(AddressRange, Option<String>),
    Feed(String),
    Location(Location),
}

impl std::str::FromStr for Member {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().strip_prefix('@') {
            Some(name) => Ok(Self::Feed(name.to_owned())),
            None if Location::is_meant(text) => text.parse().map(Self::Location),
            None => text.parse().map(|range| Self::Range(range, range.warn_of_host_bits(text))),
        }
    }
}

impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        crate::text::spelling(from, "an address, a prefix, a range or a feed's @name, in quotes")
    }
}
