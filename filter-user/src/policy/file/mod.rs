//! From a policy file to a [`Policy`], with errors that name the file, line, key and remedy.

mod addresses;
mod conditions;
mod document;
mod feeds;
mod fleet;
mod geo;
mod hostnames;
mod interfaces;
mod keys;
mod limiting;
mod origins;
mod outlets;
mod sizes;
mod warnings;

use std::{
    collections::HashSet,
    fmt::Display,
    ops::Range,
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Error, Result, ensure};
use filter_common::generation::{FIRST_RULE, NARROW_RULES, RULE_SLOTS};
use toml::Spanned;

use self::keys::{AutoKeys, Key, LimitText, PolicyKeys, RuleFileKeys, RuleKeys};
use super::{Auto, AutoMode, Checked, Limit, Mode, Policy, Rule, Source, Sources, Unit, lint};
use crate::{
    range::AddressSet,
    text::{printable, quoted},
};

const BUILTIN: &str = include_str!("../builtin.toml");
/// A feed or a hostname section takes a rule's place in the kernel. The built-in rules come on top.
const MAX_RULES: usize = 2000;
const ROOM_FOR_BUILTIN: usize = 4;
const _: () = assert!(MAX_RULES + ROOM_FOR_BUILTIN <= RULE_SLOTS - FIRST_RULE as usize);
const ALL_OBSERVES: &str = "nothing is dropped while the whole policy observes";

pub fn parse(sources: &Sources, tick: Duration) -> Result<Checked> {
    let builtin = Source { text: BUILTIN.to_owned(), ..Source::built_in() }.into();
    let builtin = Reader::new(&builtin, tick).policy(None)?;
    let mut reader = Reader::new(sources, tick);
    let policy = reader.policy(Some(&builtin))?;
    Ok(Checked { policy, warnings: reader.warnings })
}

/// Reads `[[rule]]` sections that are to go before a policy's own. Returns any warnings too.
pub fn read_rules(
    source: Source,
    policy: &Policy,
    tick: Duration,
) -> Result<(Vec<Rule>, Vec<String>)> {
    let sources = source.into();
    let mut reader = Reader {
        feed_names: policy.feeds.iter().map(|it| it.name.clone()).collect(),
        has_fleet: policy.fleet.is_some(),
        has_geo: !policy.geo.files.is_empty(),
        ..Reader::new(&sources, tick)
    };
    let RuleFileKeys { rule: keys } = reader.keys()?;
    let places: Vec<_> = keys.iter().map(Spanned::span).collect();
    let mut rules = reader.rules(keys, &[], policy.mode)?;
    for (rule, place) in rules.iter_mut().zip(&places) {
        if rule.limiting().iter().flat_map(|it| &it.hostnames).any(|it| it.match_file.is_some()) {
            let message =
                "a stored rule cannot name a file; use `match`, or put the rule in the policy";
            return Err(reader.error(place, "rule.hostname.match-file", message));
        }
        rule.note_inside(&policy.inside);
        reader.warn_of_interfaces(rule, place, &policy.interfaces, &policy.inside);
    }
    Ok((rules, reader.warnings))
}

pub fn ensure_room(policy: &Policy) -> Result<()> {
    let slots = policy.feeds.len() + policy.rules.iter().map(slots).sum::<usize>();
    let narrow: usize = policy.rules.iter().map(Rule::narrow_bits).sum();
    ensure!(slots <= MAX_RULES + ROOM_FOR_BUILTIN && narrow <= NARROW_RULES, too_many_rules());
    Ok(())
}

fn slots(rule: &Rule) -> usize {
    1 + rule.limiting().map_or(0, |it| it.hostnames.len())
}

fn too_many_rules() -> String {
    format!(
        "too many rules: the most is {MAX_RULES} with the feeds and hostname sections, of which {NARROW_RULES} may match on more \
         than `protocol` and `ports`, each alternative `payload` counting as one; merge some"
    )
}

struct Reader<'a> {
    sources: &'a Sources,
    tick: Duration,
    warnings: Vec<String>,
    feed_names: Vec<String>,
    has_fleet: bool,
    has_geo: bool,
}

impl<'a> Reader<'a> {
    fn new(sources: &'a Sources, tick: Duration) -> Self {
        Self {
            sources,
            tick,
            warnings: Vec::new(),
            feed_names: Vec::new(),
            has_fleet: false,
            has_geo: false,
        }
    }
}

#[expect(clippy::ref_option, reason = "an absent key is one of the cases that each of these reads")]
impl Reader<'_> {
    fn policy(&mut self, builtin: Option<&Policy>) -> Result<Policy> {
        let keys: PolicyKeys = self.keys()?;
        let feed_places: Vec<_> = keys.feed.iter().map(Spanned::span).collect();
        let mut feeds = self.feeds(keys.feed)?;
        let crowdsec = keys.crowdsec.map(|it| self.crowdsec(it, &mut feeds)).transpose()?;
        let (fleet, geo) = (self.fleet(keys.fleet)?, self.geo(keys.geo)?);
        let (allow, block) = (self.ranges("allow", keys.allow)?, self.ranges("block", keys.block)?);
        let included = builtin.filter(|_| keys.builtin_rules != Some(false));
        let appended = included.map_or(&[][..], |it| &it.rules);
        let places: Vec<_> = keys.rule.iter().map(Spanned::span).collect();
        let mut rules = self.rules(keys.rule, appended, keys.mode)?;
        let (interfaces, inside) = (sorted(keys.interfaces.0), sorted(keys.inside.0));
        for (rule, place) in rules.iter_mut().zip(&places) {
            rule.note_inside(&inside);
            self.warn_of_interfaces(rule, place, &interfaces, &inside);
        }
        let proxies = self.addresses("proxies", keys.proxies)?;
        let listed_proxies = AddressSet::new(&proxies.ranges);
        let may_be_proxy = |range| !proxies.feeds.is_empty() || listed_proxies.overlaps(range);
        let decided = allow.iter().chain(block.iter().filter(|&&it| !may_be_proxy(it)));
        for (index, cause) in lint::unreachable_rules(&rules, &AddressSet::new(decided), &inside) {
            let key = format!("rule {}", quoted(&rules[index].name));
            self.warn(&places[index], &key, format!("it can never match: {cause}"));
        }
        self.warn_of_unused_feeds(&feeds, &feed_places, &rules, &proxies);
        if keys.mode != Mode::Observe {
            self.warn_of_health_checks(&rules, &places, &proxies);
        }
        rules.extend_from_slice(appended);
        self.warn_of_open_quic(&rules, &places);

        Ok(Policy {
            interfaces,
            inside,
            mode: keys.mode,
            attach: keys.attach,
            builtin_rules: false,
            invalid: keys.invalid.or(included.map(|it| it.invalid)).unwrap_or_default(),
            allow,
            block,
            proxies,
            nat64_prefixes: self.nat64_prefixes(keys.nat64_prefixes)?,
            rules,
            feeds,
            crowdsec,
            tunnels: self.tunnels(keys.tunnel)?,
            fleet,
            geo,
            auto: self.auto(keys.auto, keys.mode, !appended.is_empty()),
            spared: Vec::new(),
            blocked_names: Vec::new(),
            incidents: self.incidents(keys.incidents)?,
            metrics: self.metrics(keys.metrics)?,
            alerts: self.alerts(keys.alerts)?,
            budgets: self.budgets(keys.budgets, builtin.map(|it| it.budgets))?,
            tables: self.tables(keys.tables, builtin.map(|it| it.tables))?,
        })
    }

    fn auto(&mut self, keys: AutoKeys, mode: Mode, has_builtin_rules: bool) -> Auto {
        let mode = match keys.mode {
            Some(own) if mode == Mode::Observe && *own.get_ref() == AutoMode::Enforce => {
                self.warn(&own.span(), "auto.mode", ALL_OBSERVES);
                own.into_inner()
            }
            Some(own) => own.into_inner(),
            None if !has_builtin_rules => AutoMode::Off,
            None if mode == Mode::Observe => AutoMode::Observe,
            None => AutoMode::Enforce,
        };
        Auto { mode, except: sorted(keys.except.0) }
    }

    fn rules(
        &mut self,
        all: Vec<Spanned<RuleKeys>>,
        builtin: &[Rule],
        mode: Mode,
    ) -> Result<Vec<Rule>> {
        let (mut rules, mut names, mut narrow) = (Vec::new(), HashSet::new(), 0);
        let mut used = self.feed_names.len();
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
                self.warn(&own.span(), "rule.mode", ALL_OBSERVES);
            }

            let rule = self.rule(text, keys, &place)?;
            narrow += rule.narrow_bits();
            used += slots(&rule);
            rules.push(rule);
            if used > MAX_RULES || narrow > NARROW_RULES {
                return Err(self.error(&place, "rule", too_many_rules()));
            }
        }
        Ok(rules)
    }

    fn limit(&mut self, key: &str, text: &Key<LimitText>, unit: Unit) -> Result<Option<Limit>> {
        let Some(text) = text else { return Ok(None) };
        let (limit, warning) = Limit::parse(&text.get_ref().0, unit, self.tick)
            .map_err(|message| self.error(&text.span(), key, message))?;
        if let Some(warning) = warning {
            self.warn(&text.span(), key, warning);
        }
        Ok(Some(limit))
    }

    /// A file's absolute path. A relative one starts beside the policy.
    fn path(&self, key: &str, file: &Spanned<String>) -> Result<PathBuf> {
        path::absolute(self.sources.base.join(file.get_ref()))
            .map_err(|error| self.error(&file.span(), key, error))
    }

    fn describe(&self, place: &Range<usize>, key: &str, message: impl Display) -> String {
        let (source, before) = self.locate(place);
        let line = 1 + before.matches('\n').count();
        printable(&format!("{}:{line}: {key}: {message}", source.name)).into_owned()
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
