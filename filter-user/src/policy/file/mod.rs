//! From a policy file to a [`Policy`], with errors that name the file, line, key and remedy.

mod conditions;
mod feeds;
mod fleet;
mod geo;
mod hostnames;
mod interfaces;
mod keys;
mod limiting;
mod outlets;
mod proxies;
mod sizes;

use std::{
    collections::HashSet,
    fmt::Display,
    ops::Range,
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Error, Result};
use filter_common::generation::{FIRST_RULE, NARROW_RULES, RULE_SLOTS};
use serde_path_to_error::Segment;
use toml::Spanned;

use self::keys::{AutoKeys, Key, LimitText, PolicyKeys, RuleKeys};
use super::{Auto, AutoMode, Checked, FeedAction, Limit, Mode, Policy, Rule, Source, Unit, lint};
use crate::{
    range::AddressSet,
    text::{printable, quoted, without_url_secrets},
};

const BUILTIN: &str = include_str!("../builtin.toml");
/// A feed or a hostname section takes a rule's place in the kernel. The built-in rules come on top.
const MAX_RULES: usize = 2000;
const _: () = assert!(MAX_RULES + 32 <= RULE_SLOTS - FIRST_RULE as usize);

pub fn parse(source: &Source, tick: Duration) -> Result<Checked> {
    let builtin = Source { text: BUILTIN.to_owned(), ..Source::built_in() };
    let builtin = Reader::new(&builtin, tick).policy(None)?;
    let mut reader = Reader::new(source, tick);
    let policy = reader.policy(Some(&builtin))?;
    Ok(Checked { policy, warnings: reader.warnings })
}

struct Reader<'a> {
    source: &'a Source,
    tick: Duration,
    warnings: Vec<String>,
    feed_names: Vec<String>,
    has_fleet: bool,
    has_geo: bool,
}

impl<'a> Reader<'a> {
    fn new(source: &'a Source, tick: Duration) -> Self {
        Self {
            source,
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
        let keys = self.keys()?;
        let feed_places: Vec<_> = keys.feed.iter().map(Spanned::span).collect();
        let feeds = self.feeds(keys.feed)?;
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
        let users =
            rules.iter().flat_map(|rule| [&rule.from, &rule.not_from, &rule.to]).chain([&proxies]);
        let used: HashSet<_> = users.flat_map(|it| &it.feeds).collect();
        for (feed, place) in feeds.iter().zip(&feed_places) {
            if feed.action == FeedAction::Match && !used.contains(&feed.name) {
                let message = format!(
                    "nothing uses it; name it as \"@{}\" in `from`, `to` or `proxies`",
                    feed.name
                );
                self.warn(place, &format!("feed {}", quoted(&feed.name)), message);
            }
        }
        if keys.mode != Mode::Observe {
            self.warn_of_health_checks(&rules, &places, &proxies);
        }
        rules.extend_from_slice(appended);
        for (rule, place) in rules.iter().zip(&places) {
            if let Some(port) = lint::open_quic_port(rule, &rules) {
                let message = format!(
                    "UDP port {port} is open, and QUIC's server names are not read; if the server \
                     speaks HTTP/3, drop that port, and clients use TCP"
                );
                self.warn(place, &format!("rule {}", quoted(&rule.name)), message);
            }
        }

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
            tunnels: self.tunnels(keys.tunnel)?,
            fleet,
            geo,
            auto: self.auto(keys.auto, keys.mode, !appended.is_empty()),
            spared: Vec::new(),
            metrics: self.metrics(keys.metrics)?,
            alerts: self.alerts(keys.alerts)?,
            budgets: self.budgets(keys.budgets, builtin.map(|it| it.budgets))?,
            tables: self.tables(keys.tables, builtin.map(|it| it.tables))?,
        })
    }

    fn auto(&mut self, keys: AutoKeys, mode: Mode, has_builtin_rules: bool) -> Auto {
        let mode = match keys.mode {
            Some(own) if mode == Mode::Observe && *own.get_ref() == AutoMode::Enforce => {
                self.warn(
                    &own.span(),
                    "auto.mode",
                    "nothing is dropped while the whole policy observes",
                );
                own.into_inner()
            }
            Some(own) => own.into_inner(),
            None if !has_builtin_rules => AutoMode::Off,
            None if mode == Mode::Observe => AutoMode::Observe,
            None => AutoMode::Enforce,
        };
        Auto { mode, except: sorted(keys.except.0) }
    }

    fn keys(&self) -> Result<PolicyKeys> {
        let document = toml::Deserializer::parse(&self.source.text).map_err(|error| {
            self.syntax_error(&error.span().unwrap_or_default(), error.message())
        })?;
        serde_path_to_error::deserialize(document).map_err(|error| {
            let keys = error.path().iter().filter_map(|segment| match segment {
                // `Spanned` adds a level of its own.
                Segment::Map { key } if !key.starts_with("$__") => Some(key.as_str()),
                _ => None,
            });
            let key = keys.collect::<Vec<_>>().join(".");
            let message = match error.inner().message() {
                "invalid type: map, expected a sequence"
                    if ["rule", "feed", "tunnel", "rule.hostname"].contains(&&*key) =>
                {
                    format!("write [[{key}]], with two brackets")
                }
                other => without_url_secrets(other).replace("unknown field", "unknown key"),
            };
            self.error(
                &error.inner().span().unwrap_or_default(),
                &without_url_secrets(&key),
                message,
            )
        })
    }

    /// Gives the line's key and the column, and never a value, which may be a secret.
    fn syntax_error(&self, place: &Range<usize>, cause: &str) -> Error {
        let text = &self.source.text;
        let before = &text[..text.floor_char_boundary(place.start)];
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        let column = before[line_start..].chars().count() + 1;
        let line = text[line_start..].lines().next().unwrap_or_default().trim();

        let key = line.split_once('=').map(|it| it.0.trim_end());
        let is_plain =
            |it: &&str| it.chars().all(|c| c.is_ascii_lowercase() || "[]._-".contains(c));
        let key = key.or(line.starts_with('[').then_some(line)).filter(is_plain);
        let place_in_line = match key {
            Some(key) if !key.is_empty() => format!("{}, column {column}", quoted(key)),
            _ => format!("column {column}"),
        };
        self.error(place, &place_in_line, format!("this is not TOML: {cause}"))
    }

    fn rules(
        &mut self,
        all: Vec<Spanned<RuleKeys>>,
        builtin: &[Rule],
        mode: Mode,
    ) -> Result<Vec<Rule>> {
        let (mut rules, mut names, mut narrow) = (Vec::new(), HashSet::new(), 0);
        let mut slots = self.feed_names.len();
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
            narrow += rule.narrow_bits();
            slots += 1 + rule.limiting().map_or(0, |it| it.hostnames.len());
            rules.push(rule);
            if slots > MAX_RULES || narrow > NARROW_RULES {
                let message = format!(
                    "too many rules: the most is {MAX_RULES} with the feeds and hostname sections, of which {NARROW_RULES} may match on more \
                     than `protocol` and `ports`, each alternative `payload` counting as one; merge some"
                );
                return Err(self.error(&place, "rule", message));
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
        let beside = Path::new(&self.source.name).with_file_name("");
        path::absolute(beside.join(file.get_ref()))
            .map_err(|error| self.error(&file.span(), key, error))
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
