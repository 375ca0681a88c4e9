//! From a policy file to a [`Policy`], with errors that name the file, line, key and remedy.

use std::{collections::HashSet, fmt::Display, ops::Range, time::Duration};

use anyhow::{Error, Result, anyhow};
use filter_common::{
    generation::{FIRST_RULE, NARROW_RULES, RULE_SLOTS},
    protocol::{TCP, UDP},
};
use serde::Deserialize;
use serde_path_to_error::Segment;
use toml::Spanned;

use super::{
    Action, Attach, Budgets, Checked, InterfaceName, Limit, Limits, Mode, Policy, PortRange,
    PrefixLengths, Protocol, Rule, Source, TableSizes, Treatment, Unit, lint, values::OneOrMany,
};
use crate::{
    lists::Label,
    range::{AddressRange, AddressSet},
    text::{printable, quoted},
};

const BUILTIN: &str = include_str!("builtin.toml");
/// The built-in rules come on top.
const MAX_RULES: usize = 2000;
const _: () = assert!(MAX_RULES + 32 <= RULE_SLOTS - FIRST_RULE as usize);
const TABLE_SIZES: std::ops::RangeInclusive<u32> = 64..=1 << 26;

type Key<T> = Option<Spanned<T>>;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct PolicyKeys {
    interfaces: OneOrMany<InterfaceName>,
    mode: Mode,
    attach: Attach,
    builtin_rules: Option<bool>,
    allow: OneOrMany<AddressRange>,
    block: OneOrMany<AddressRange>,
    rule: Vec<Spanned<RuleKeys>>,
    budgets: BudgetKeys,
    tables: TableKeys,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a [[rule]] section")]
struct RuleKeys {
    name: Key<Label<64>>,
    protocol: Option<Protocol>,
    ports: Key<OneOrMany<PortRange>>,
    source_ports: Key<OneOrMany<PortRange>>,
    from: Key<OneOrMany<AddressRange>>,
    to: Key<OneOrMany<AddressRange>>,
    mode: Key<Mode>,
    action: Key<Action>,
    per_source: Key<LimitKeys>,
    source_prefix: Key<PrefixLengths>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { packets = \"100/s\" }")]
struct LimitKeys {
    packets: Key<LimitText>,
    bytes: Key<LimitText>,
    connections: Key<LimitText>,
}

/// Parsed once the unit is known. A bare number gets that far too, for the better message.
struct LimitText(String);

impl std::str::FromStr for LimitText {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

impl<'de> Deserialize<'de> for LimitText {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        crate::text::spelling(from, "a rate in quotes, like \"100/s\"")
    }
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a [budgets] section")]
struct BudgetKeys {
    neighbour_discovery: Key<LimitText>,
    multicast: Key<LimitText>,
    dhcp: Key<LimitText>,
    icmp_errors: Key<LimitText>,
    flow_errors: Key<LimitText>,
    orphan_fragments: Key<LimitText>,
    orphan_fragments_per_source: Key<LimitText>,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a [tables] section")]
struct TableKeys {
    buckets: Key<u32>,
    opened_flows: Key<u32>,
    heard_flows: Key<u32>,
}

pub fn parse(source: &Source, tick: Duration) -> Result<Checked> {
    let builtin = Source { name: "built-in".to_owned(), text: BUILTIN.to_owned() };
    let builtin = Reader { source: &builtin, tick, warnings: Vec::new() }.policy(None)?;
    let mut reader = Reader { source, tick, warnings: Vec::new() };
    let policy = reader.policy(Some(&builtin))?;
    Ok(Checked { policy, warnings: reader.warnings })
}

struct Reader<'a> {
    source: &'a Source,
    tick: Duration,
    warnings: Vec<String>,
}

impl Reader<'_> {
    fn policy(&mut self, builtin: Option<&Policy>) -> Result<Policy> {
        let keys = self.keys()?;
        let (allow, block) = (sorted(keys.allow.0), sorted(keys.block.0));
        let appended = match builtin {
            Some(builtin) if keys.builtin_rules != Some(false) => &builtin.rules[..],
            _ => &[],
        };
        let places: Vec<_> = keys.rule.iter().map(Spanned::span).collect();
        let mut rules = self.rules(keys.rule, appended, keys.mode)?;
        for (index, cause) in
            lint::unreachable_rules(&rules, &AddressSet::new(allow.iter().chain(&block)))
        {
            let key = format!("rule {}", quoted(&rules[index].name));
            self.warn(&places[index], &key, format!("it can never match: {cause}"));
        }
        rules.extend_from_slice(appended);

        Ok(Policy {
            interfaces: sorted(keys.interfaces.0),
            mode: keys.mode,
            attach: keys.attach,
            builtin_rules: false,
            allow,
            block,
            rules,
            budgets: self.budgets(keys.budgets, builtin.map(|it| it.budgets))?,
            tables: self.tables(keys.tables, builtin.map(|it| it.tables))?,
        })
    }

    fn keys(&self) -> Result<PolicyKeys> {
        let document = toml::Deserializer::parse(&self.source.text).map_err(|error| {
            let place = error.span().unwrap_or_default();
            let line = self.source.text.lines().nth(self.line(&place) - 1).unwrap_or_default();
            self.error(
                &place,
                &quoted(line.trim()),
                format!("this is not TOML: {}", error.message()),
            )
        })?;
        serde_path_to_error::deserialize(document).map_err(|error| {
            let keys = error.path().iter().filter_map(|segment| match segment {
                // `Spanned` adds a level of its own.
                Segment::Map { key } if !key.starts_with("$__") => Some(key.as_str()),
                _ => None,
            });
            let key = keys.collect::<Vec<_>>().join(".");
            let message = match error.inner().message() {
                "invalid type: map, expected a sequence" if key == "rule" => {
                    "write [[rule]], with two brackets".to_owned()
                }
                other => other.replace("unknown field", "unknown key"),
            };
            self.error(&error.inner().span().unwrap_or_default(), &key, message)
        })
    }

    fn rules(
        &mut self,
        all: Vec<Spanned<RuleKeys>>,
        builtin: &[Rule],
        mode: Mode,
    ) -> Result<Vec<Rule>> {
        let (mut rules, mut names, mut narrow) = (Vec::new(), HashSet::new(), 0);
        for keys in all {
            let place = keys.span();
            let mut keys = keys.into_inner();
            let name = keys.name.take().ok_or_else(|| {
                self.error(
                    &place,
                    "rule.name",
                    "every rule needs a name; add one like name = \"web\"",
                )
            })?;
            let text = name.get_ref().as_str();
            if builtin.iter().any(|rule| rule.name == text) {
                let remedy = "rename it, or set builtin-rules = false";
                return Err(self.error(
                    &name.span(),
                    "rule.name",
                    format!("a built-in rule is called {}; {remedy}", quoted(text)),
                ));
            }
            if !names.insert(text.to_owned()) {
                return Err(self.error(
                    &name.span(),
                    "rule.name",
                    format!("{} is used twice; rename one", quoted(text)),
                ));
            }
            if let Some(own) =
                keys.mode.as_ref().filter(|it| mode == Mode::Observe && *it.get_ref() != mode)
            {
                self.warn(
                    &own.span(),
                    "rule.mode",
                    "nothing is dropped while the whole policy observes",
                );
            }

            let rule = self.rule(text, keys, &place)?;
            narrow += usize::from(rule.is_narrow());
            rules.push(rule);
            if rules.len() > MAX_RULES || narrow > NARROW_RULES {
                let message = format!(
                    "too many rules: the most is {MAX_RULES}, of which {NARROW_RULES} may have \
                     `from`, `to` or `source-ports`; merge some"
                );
                return Err(self.error(&place, "rule", message));
            }
        }
        Ok(rules)
    }

    fn rule(&mut self, name: &str, keys: RuleKeys, place: &Range<usize>) -> Result<Rule> {
        let protocol = keys.protocol;
        for (key, ports) in [("rule.ports", &keys.ports), ("rule.source-ports", &keys.source_ports)]
        {
            if let (Some(ports), Some(protocol)) = (ports, protocol)
                && !matches!(protocol, Protocol::Number(TCP | UDP))
            {
                let message =
                    format!("protocol {protocol} has no ports; remove this key, or use tcp or udp");
                return Err(self.error(&ports.span(), key, message));
            }
        }
        let treatment = match (keys.action, keys.per_source, keys.source_prefix) {
            (Some(action), None, None) => Treatment::Act { action: action.into_inner() },
            (None, Some(limits), prefix) => Treatment::Limit {
                per_source: self.limits(limits, protocol)?,
                source_prefix: self.prefix_lengths(prefix)?,
            },
            (Some(action), Some(_), _) => {
                let message =
                    "a rule has an action or limits, not both; remove `action` or `per-source`";
                return Err(self.error(&action.span(), "rule.action", message));
            }
            (_, None, Some(prefix)) => {
                let message = "it has no effect without limits; add `per-source`, or remove it";
                return Err(self.error(&prefix.span(), "rule.source-prefix", message));
            }
            (None, None, None) => {
                let message = "it does nothing; add an `action` or `per-source` limits";
                return Err(self.error(place, &format!("rule {}", quoted(name)), message));
            }
        };
        Ok(Rule {
            name: name.to_owned(),
            protocol,
            ports: self.condition("rule.ports", keys.ports)?,
            source_ports: self.condition("rule.source-ports", keys.source_ports)?,
            from: self.condition("rule.from", keys.from)?,
            to: self.condition("rule.to", keys.to)?,
            mode: keys.mode.map(Spanned::into_inner).unwrap_or_default(),
            treatment,
        })
    }

    fn condition<T: Ord>(&self, key: &str, list: Key<OneOrMany<T>>) -> Result<Vec<T>> {
        match list {
            Some(list) if list.get_ref().0.is_empty() => {
                let message = "an empty list would match nothing; remove the key to match anything";
                Err(self.error(&list.span(), key, message))
            }
            list => Ok(sorted(list.map(Spanned::into_inner).unwrap_or_default().0)),
        }
    }

    fn limits(&mut self, keys: Spanned<LimitKeys>, protocol: Option<Protocol>) -> Result<Limits> {
        let (place, keys) = (keys.span(), keys.into_inner());
        if let (Some(limit), Some(protocol)) = (&keys.connections, protocol)
            && !protocol.matches(TCP)
        {
            let message = format!(
                "only TCP has connections, and this rule is for {protocol}; limit `packets` instead"
            );
            return Err(self.error(&limit.span(), "rule.per-source.connections", message));
        }
        let limits = Limits {
            packets: self.limit("rule.per-source.packets", keys.packets, Unit::Packets)?,
            bytes: self.limit("rule.per-source.bytes", keys.bytes, Unit::Bytes)?,
            connections: self.limit(
                "rule.per-source.connections",
                keys.connections,
                Unit::Packets,
            )?,
        };
        if limits == Limits::default() {
            return Err(self.error(
                &place,
                "rule.per-source",
                "it is empty; add `packets`, `bytes` or `connections`",
            ));
        }
        Ok(limits)
    }

    fn limit(&mut self, key: &str, text: Key<LimitText>, unit: Unit) -> Result<Option<Limit>> {
        let Some(text) = text else { return Ok(None) };
        let (limit, warning) = Limit::parse(&text.get_ref().0, unit, self.tick)
            .map_err(|message| self.error(&text.span(), key, message))?;
        if let Some(warning) = warning {
            self.warn(&text.span(), key, warning);
        }
        Ok(Some(limit))
    }

    fn prefix_lengths(&self, lengths: Key<PrefixLengths>) -> Result<PrefixLengths> {
        let Some(lengths) = lengths else { return Ok(PrefixLengths::default()) };
        let PrefixLengths { ipv4: 1..=32, ipv6: 1..=128 } = lengths.get_ref() else {
            return Err(self.error(
                &lengths.span(),
                "rule.source-prefix",
                "use 1 to 32 for ipv4, and 1 to 128 for ipv6",
            ));
        };
        Ok(lengths.into_inner())
    }

    fn budgets(&mut self, keys: BudgetKeys, builtin: Option<Budgets>) -> Result<Budgets> {
        let mut budget = |name: &str, text, default: fn(Budgets) -> Limit| {
            let key = format!("budgets.{name}");
            let own = self.limit(&key, text, Unit::Packets)?;
            own.or(builtin.map(default)).ok_or_else(|| anyhow!("{key} has no default"))
        };
        Ok(Budgets {
            neighbour_discovery: budget("neighbour-discovery", keys.neighbour_discovery, |it| {
                it.neighbour_discovery
            })?,
            multicast: budget("multicast", keys.multicast, |it| it.multicast)?,
            dhcp: budget("dhcp", keys.dhcp, |it| it.dhcp)?,
            icmp_errors: budget("icmp-errors", keys.icmp_errors, |it| it.icmp_errors)?,
            flow_errors: budget("flow-errors", keys.flow_errors, |it| it.flow_errors)?,
            orphan_fragments: budget("orphan-fragments", keys.orphan_fragments, |it| {
                it.orphan_fragments
            })?,
            orphan_fragments_per_source: budget(
                "orphan-fragments-per-source",
                keys.orphan_fragments_per_source,
                |it| it.orphan_fragments_per_source,
            )?,
        })
    }

    fn tables(&self, keys: TableKeys, builtin: Option<TableSizes>) -> Result<TableSizes> {
        let size = |name: &str, own: Key<u32>, default: fn(TableSizes) -> u32| match own {
            Some(size) if TABLE_SIZES.contains(size.get_ref()) => {
                Ok(size.get_ref().next_power_of_two())
            }
            Some(size) => {
                let message =
                    format!("use a size from {} to {}", TABLE_SIZES.start(), TABLE_SIZES.end());
                Err(self.error(&size.span(), &format!("tables.{name}"), message))
            }
            None => builtin.map(default).ok_or_else(|| anyhow!("tables.{name} has no default")),
        };
        Ok(TableSizes {
            buckets: size("buckets", keys.buckets, |it| it.buckets)?,
            opened_flows: size("opened-flows", keys.opened_flows, |it| it.opened_flows)?,
            heard_flows: size("heard-flows", keys.heard_flows, |it| it.heard_flows)?,
        })
    }

    fn line(&self, place: &Range<usize>) -> usize {
        1 + self.source.text.bytes().take(place.start).filter(|&byte| byte == b'\n').count()
    }

    fn describe(&self, place: &Range<usize>, key: &str, message: impl Display) -> String {
        printable(&format!("{}:{}: {key}: {message}", self.source.name, self.line(place)))
            .into_owned()
    }

    fn error(&self, place: &Range<usize>, key: &str, message: impl Display) -> Error {
        Error::msg(self.describe(place, key, message))
    }

    fn warn(&mut self, place: &Range<usize>, key: &str, message: impl Display) {
        self.warnings.push(self.describe(place, key, message));
    }
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}
