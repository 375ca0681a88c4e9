//! The policy: what a user asks of the filter, checked and complete.

mod addresses;
mod auto;
mod ban;
mod changes;
mod feed;
mod file;
mod fleet;
mod hostname;
mod interface;
mod limit;
mod lint;
mod location;
mod matching;
mod nat64;
mod outlets;
mod payload;
mod rule;
mod sources;
mod tcp_flags;
mod values;

use std::time::Duration;

use anyhow::Result;
use filter_common::protocol::{TCP, UDP};
use serde::Serialize;

pub use self::{
    addresses::Addresses,
    ban::{Ladder, Period},
    feed::{CrowdSecApi, Feed, FeedAction, Origin, Percentage},
    fleet::Fleet,
    hostname::{Handshakes, Hostname, Pattern, Unfollowed, canonical},
    interface::InterfaceName,
    limit::{Limit, Unit},
    matching::{Inbound, or_all},
    outlets::{Alerts, Metrics},
    rule::{Action, Application, Limiting, Limits, PrefixLengths, Rule, Treatment},
    sources::{DEFAULT_PATH, Source},
    values::{Attach, Mode, PortRange, Protocol},
};
pub(crate) use self::{
    addresses::Located,
    auto::{Auto, AutoMode, ServiceName},
    changes::changes,
    feed::{CrowdSec, HeaderSource},
    file::read_rules,
    interface::{Ingress, Side, any_matches},
    location::{Geo, Location},
    matching::{Fit, Known, Shape},
    nat64::client_address,
    outlets::{AlertFormat, Incidents},
    payload::{Hex, Payload},
    sources::{MAX_BYTES, Sources},
    tcp_flags::Flags,
};
use crate::{
    lists::{List, Listed},
    range::{AddressRange, AddressSet},
    text,
};

pub const HTTPS: u16 = 443;
pub const MAX_FEEDS: usize = 60;

/// Serialises to a policy file with the same meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Policy {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<InterfaceName>,
    /// The interfaces that face guests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) inside: Vec<InterfaceName>,
    pub mode: Mode,
    pub attach: Attach,
    /// Always false: `rules` already holds them, if they were asked for.
    builtin_rules: bool,
    /// What becomes of packets that no real stack sends.
    #[serde(skip_serializing_if = "rule::is_default")]
    pub(crate) invalid: Action,
    /// Both lists are sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<AddressRange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub block: Vec<AddressRange>,
    #[serde(skip_serializing_if = "Addresses::is_empty")]
    pub proxies: Addresses,
    #[serde(skip_serializing_if = "nat64::is_default")]
    pub nat64_prefixes: Vec<AddressRange>,
    #[serde(rename = "rule", skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    #[serde(rename = "feed", skip_serializing_if = "feed::has_no_section")]
    #[serde(serialize_with = "feed::serialize_sections")]
    pub feeds: Vec<Feed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) crowdsec: Option<CrowdSec>,
    #[serde(rename = "tunnel", skip_serializing_if = "Vec::is_empty")]
    pub(crate) tunnels: Vec<Tunnel>,
    #[serde(skip_serializing_if = "rule::is_default")]
    pub(crate) auto: Auto,
    #[serde(skip_serializing_if = "rule::is_default")]
    pub(crate) geo: Geo,
    pub metrics: Option<Metrics>,
    pub alerts: Alerts,
    #[serde(skip_serializing_if = "rule::is_default")]
    pub(crate) incidents: Incidents,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Fleet>,
    pub budgets: Budgets,
    pub tables: TableSizes,
    /// The addresses that no feed blocks. The agent fills these in.
    #[serde(skip)]
    pub spared: Vec<AddressRange>,
    /// The server names on the block list, which the agent fills in too.
    #[serde(skip)]
    pub(crate) blocked_names: Vec<BlockedName>,
}

/// A server name on the block list, and how it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BlockedName {
    pub pattern: Pattern,
    pub tag: crate::lists::Tag,
    pub is_fleets: bool,
}

/// Its peers' packets are judged by the packets inside them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Tunnel {
    pub from: Vec<AddressRange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Budgets {
    pub neighbour_discovery: Limit,
    pub multicast: Limit,
    pub dhcp: Limit,
    pub icmp_errors: Limit,
    pub flow_errors: Limit,
    pub orphan_fragments: Limit,
    pub orphan_fragments_per_source: Limit,
    pub challenges: Limit,
}

/// Entries in each table; powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct TableSizes {
    pub buckets: u32,
    pub opened_flows: u32,
    pub heard_flows: u32,
    pub accepted_flows: u32,
    pub proven_sources: u32,
    pub challenges: u32,
    pub bans: u32,
    pub hellos: u32,
    pub sessions: u32,
    pub destinations: u32,
}

/// A policy, and what its author should know about it.
#[derive(Debug)]
pub struct Checked {
    pub policy: Policy,
    pub warnings: Vec<String>,
}

impl Policy {
    /// `tick` is the step of the kernel's clock, which sets the smallest useful burst.
    pub fn parse(source: &Source, tick: Duration) -> Result<Checked> {
        Self::parse_all(&source.clone().into(), tick)
    }

    pub(crate) fn parse_all(sources: &Sources, tick: Duration) -> Result<Checked> {
        file::parse(sources, tick)
    }

    /// Fails if the rules are more than the kernel has places for.
    pub(crate) fn ensure_room(&self) -> Result<()> {
        file::ensure_room(self)
    }

    /// The names of the rules that no packet can match, each with the cause.
    pub(crate) fn unreachable_rules(&self) -> Vec<(&str, String)> {
        let all = lint::unreachable_rules(&self.rules, &AddressSet::new(&self.allow), &self.inside);
        all.into_iter().map(|(index, cause)| (&*self.rules[index].name, cause)).collect()
    }

    pub fn to_toml(&self) -> Result<String> {
        Ok(toml::to_string(self)?)
    }

    /// The same for two files that differ only in comments and layout.
    pub fn digest(&self) -> Result<String> {
        Ok(Self::digest_of(&self.to_toml()?))
    }

    /// The digest of the policy that [`Self::to_toml`] printed as this text.
    pub fn digest_of(toml: &str) -> String {
        format!("{:016x}", text::digest(toml))
    }

    pub fn list(&self, list: List) -> &[AddressRange] {
        match list {
            List::Allow => &self.allow,
            List::Block => &self.block,
        }
    }

    /// The entries of both lists.
    pub fn listed(&self) -> impl Iterator<Item = Listed> {
        [List::Allow, List::Block].into_iter().flat_map(|list| {
            self.list(list).iter().map(move |&range| Listed { list, range, expires_at: None })
        })
    }

    /// The first rule that matches, found the slow and obvious way.
    pub fn rule_for(&self, packet: &Inbound) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.matches(packet, &self.feeds))
    }

    /// The UDP ports that rules name as services. A wide range, such as "1024-65535", names none.
    pub fn named_udp_ports(&self) -> impl Iterator<Item = PortRange> {
        const WIDEST: u16 = 1024;
        let udp_rules =
            self.rules.iter().filter(|rule| rule.matches_protocol(UDP) && !rule.is_only_inside);
        udp_rules.flat_map(|rule| &rule.ports).copied().filter(|it| it.last - it.first < WIDEST)
    }

    /// Whether any of the range is a proxy.
    pub fn is_proxy(&self, range: impl Into<AddressRange>) -> bool {
        self.proxies.overlaps(range.into(), &self.feeds)
    }

    /// The first feed that allows any of the range.
    pub fn allowing_feed(&self, range: impl Into<AddressRange>) -> Option<&Feed> {
        let range = range.into();
        self.feeds.iter().find(|it| it.action == FeedAction::Allow && it.contents.overlaps(range))
    }

    pub fn reads_hellos(&self) -> bool {
        self.rules.iter().filter_map(Rule::limiting).any(Limiting::reads_hellos)
    }

    pub fn hostnames_mut(&mut self) -> impl Iterator<Item = &mut Hostname> {
        self.rules.iter_mut().flat_map(|rule| match &mut rule.treatment {
            Treatment::Act { .. } => &mut [],
            Treatment::Limit(limiting) => &mut limiting.hostnames[..],
        })
    }

    /// Every country and AS that a rule names.
    pub(crate) fn locations(&self) -> Located {
        let all = self.rules.iter().flat_map(|rule| [&rule.from, &rule.not_from]);
        all.flat_map(|it| it.locations.clone()).collect()
    }

    pub(crate) fn set_locations(&mut self, located: &Located) {
        let all = self.rules.iter_mut().flat_map(|rule| [&mut rule.from, &mut rule.not_from]);
        for (location, contents) in all.flat_map(|it| &mut it.locations) {
            *contents = located.get(location).cloned().unwrap_or_default();
        }
    }

    pub fn blocks_by_feed(&self) -> bool {
        self.feeds.iter().any(|feed| feed.action == FeedAction::Block)
    }

    /// Whether traffic could be refused for want of the feed's addresses.
    pub fn lets_in(&self, feed: &Feed) -> bool {
        let names = |addresses: &Addresses| addresses.feeds.contains(&feed.name);
        feed.action == FeedAction::Allow
            || names(&self.proxies)
            || self.rules.iter().any(|rule| {
                (!rule.drops_all() && (names(&rule.from) || names(&rule.to)))
                    || (!rule.passes_all() && names(&rule.not_from))
            })
    }

    /// The rules that do more than limit each source.
    pub fn defences(&self) -> impl Iterator<Item = (&Rule, &Limiting)> {
        self.rules
            .iter()
            .filter_map(|rule| Some((rule, rule.limiting().filter(|it| it.is_defence())?)))
    }

    /// Whether some rule needs to know who has finished a handshake.
    pub fn keeps_proofs(&self) -> bool {
        self.auto.is_on()
            || self.defences().any(|(rule, it)| it.ranks_senders() || rule.matches_protocol(TCP))
    }

    /// The autopilot's mode, which observes while the whole policy does.
    pub(crate) fn auto_mode(&self) -> AutoMode {
        if self.auto.is_on() && self.mode == Mode::Observe {
            AutoMode::Observe
        } else {
            self.auto.mode
        }
    }

    pub(crate) fn limits_open(&self) -> bool {
        self.defences().any(|(_, it)| it.limits_open())
    }

    pub(crate) fn tunnel_peers(&self) -> impl Iterator<Item = &AddressRange> {
        self.tunnels.iter().flat_map(|it| &it.from)
    }

    pub fn bans(&self) -> bool {
        self.defences().any(|(_, it)| it.ban.is_some())
    }

    /// Whether a refusal by this rule, or else by a step before the rules, drops the packet.
    pub fn enforces(&self, rule: Option<&Rule>) -> bool {
        self.mode == Mode::Enforce && rule.is_none_or(|rule| rule.mode == Mode::Enforce)
    }
}

#[cfg(test)]
mod tests;
