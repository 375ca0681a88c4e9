//! `[[rule.hostname]]`, and a rule's other keys for TLS hellos.

use std::{ops::Range, sync::Arc};

use anyhow::Result;
use filter_common::protocol::TCP;
use serde::Deserialize;
use toml::Spanned;

use super::{
    Reader,
    keys::{Key, LimitText, RuleKeys},
};
use crate::{
    policy::{Action, Handshakes, Hostname, Limit, Pattern, Unfollowed, Unit, values::OneOrMany},
    text::quoted,
};

/// About one hello in a hundred is reordered, so this suits 2,000 handshakes a second.
const UNFOLLOWED: &str = "20/s burst 100";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a [[rule.hostname]] section")]
pub struct HostnameKeys {
    #[serde(rename = "match", default)]
    patterns: OneOrMany<Pattern>,
    match_file: Key<String>,
    action: Key<Action>,
    per_source: Key<HandshakeKeys>,
    each: Key<HandshakeKeys>,
    total: Key<HandshakeKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { handshakes = \"100/s\" }")]
struct HandshakeKeys {
    handshakes: Key<LimitText>,
}

impl RuleKeys {
    /// The place of the first key that has the rule read hellos.
    pub(super) fn asks_for_hellos(&self) -> Option<Range<usize>> {
        let total = self.total.as_ref().and_then(|it| it.get_ref().handshakes.as_ref());
        total.map(Spanned::span).or(self.hostname.first().map(Spanned::span))
    }
}

impl Reader<'_> {
    /// `None` for a rule that reads no hellos.
    pub(super) fn unfollowed(&mut self, keys: &RuleKeys) -> Result<Option<Unfollowed>> {
        let Some(place) = keys.asks_for_hellos() else { return Ok(None) };
        if keys.protocol.is_some_and(|it| !it.matches(TCP)) {
            let message = "only TCP's handshakes can be read, not QUIC's; use protocol = \"tcp\"";
            return Err(self.error(&place, "rule.hostname", message));
        }
        let own = keys.unfollowed.as_ref();
        if own.is_some_and(|it| it.get_ref().0.parse() == Ok(Action::Drop)) {
            return Ok(Some(Unfollowed::Drop));
        }
        let limit = match self.limit("rule.unfollowed", &keys.unfollowed, Unit::Packets)? {
            Some(own) => own,
            None => {
                Limit::parse(UNFOLLOWED, Unit::Packets, self.tick).map_err(anyhow::Error::msg)?.0
            }
        };
        Ok(Some(Unfollowed::Budget(limit)))
    }

    pub(super) fn hostnames(&mut self, all: &[Spanned<HostnameKeys>]) -> Result<Vec<Hostname>> {
        let mut sections: Vec<Hostname> = Vec::new();
        for keys in all {
            let mut section = self.hostname(keys.get_ref(), &keys.span())?;
            let is_taken = |own: &Pattern| {
                sections.iter().flat_map(|it| &it.patterns).any(|earlier| earlier.covers(own))
            };
            let anything =
                sections.iter().flat_map(|it| &it.patterns).any(|it| it.ending().is_none());
            if anything || (section.match_file.is_none() && section.patterns.iter().all(is_taken)) {
                let key = format!("hostname {}", quoted(&section.label));
                let message = "it can never match: earlier sections take all its names; move it up";
                self.warn(&keys.span(), &key, message);
            }
            if sections.iter().any(|it| it.label == section.label) {
                section.label = format!("{} #{}", section.label, sections.len() + 1);
            }
            sections.push(section);
        }
        Ok(sections)
    }

    fn hostname(&mut self, keys: &HostnameKeys, place: &Range<usize>) -> Result<Hostname> {
        let file = keys.match_file.as_ref();
        let match_file = file.map(|it| self.path("rule.hostname.match-file", it)).transpose()?;
        let file_name = match_file.as_ref().and_then(|it| it.file_name());
        let label = (file_name.map(|it| it.to_string_lossy().into_owned()))
            .or(keys.patterns.0.first().map(Pattern::to_string))
            .ok_or_else(|| {
                let message = "it has no names; add match = [\"example.com\"], or `match-file`";
                self.error(place, "rule.hostname", message)
            })?;
        let [per_source, each, total] =
            [("per-source", &keys.per_source), ("each", &keys.each), ("total", &keys.total)].map(
                |(key, limits)| limits.as_ref().map(|it| self.handshakes(key, it)).transpose(),
            );
        let (per_source, each, total) = (per_source?, each?, total?);
        if keys.action.is_some() == per_source.or(each).or(total).is_some() {
            let message = "give it either an `action`, or `per-source`, `each` or `total` limits";
            return Err(self.error(place, &format!("hostname {}", quoted(&label)), message));
        }
        Ok(Hostname {
            label,
            patterns: keys.patterns.0.clone(),
            match_file,
            listed: Arc::default(),
            action: keys.action.as_ref().map(|it| *it.get_ref()),
            per_source,
            each,
            total,
        })
    }

    fn handshakes(&mut self, key: &str, keys: &Spanned<HandshakeKeys>) -> Result<Handshakes> {
        let key = format!("rule.hostname.{key}");
        match self.limit(&format!("{key}.handshakes"), &keys.get_ref().handshakes, Unit::Packets)? {
            Some(handshakes) => Ok(Handshakes { handshakes }),
            None => Err(self.error(&keys.span(), &key, "it is empty; add `handshakes`")),
        }
    }
}
