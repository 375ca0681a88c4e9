//! Warnings that take more than one section of the policy to see.

use std::{collections::HashSet, ops::Range};

use super::Reader;
use crate::{
    policy::{Addresses, Feed, FeedAction, Mode, Rule, lint},
    range::AddressSet,
    text::quoted,
};

impl Reader<'_> {
    pub(super) fn warn_of_unused_feeds(
        &mut self,
        feeds: &[Feed],
        places: &[Range<usize>],
        rules: &[Rule],
        proxies: &Addresses,
    ) {
        let users =
            rules.iter().flat_map(|rule| [&rule.from, &rule.not_from, &rule.to]).chain([proxies]);
        let used: HashSet<_> = users.flat_map(|it| &it.feeds).collect();
        for (feed, place) in feeds.iter().zip(places) {
            if feed.action == FeedAction::Match && !used.contains(&feed.name) {
                let message = format!(
                    "nothing uses it; name it as \"@{}\" in `from`, `to` or `proxies`",
                    feed.name
                );
                self.warn(place, &format!("feed {}", quoted(&feed.name)), message);
            }
        }
    }

    pub(super) fn warn_of_open_quic(&mut self, rules: &[Rule], places: &[Range<usize>]) {
        for (rule, place) in rules.iter().zip(places) {
            if let Some(port) = lint::open_quic_port(rule, rules) {
                let message = format!(
                    "UDP port {port} is open, and QUIC's server names are not read; if the server \
                     speaks HTTP/3, drop that port, and clients use TCP"
                );
                self.warn(place, &format!("rule {}", quoted(&rule.name)), message);
            }
        }
    }

    /// A proxy's health checks share a `total` with the clients that it carries. The warning is
    /// given once, unless some rule passes the proxies' packets outright.
    pub(super) fn warn_of_health_checks(
        &mut self,
        rules: &[Rule],
        places: &[Range<usize>],
        proxies: &Addresses,
    ) {
        let listed = AddressSet::new(&proxies.ranges);
        let names_a_proxy = |rule: &Rule| {
            rule.from.ranges.iter().any(|&range| listed.overlaps(range))
                || rule.from.feeds.iter().any(|name| proxies.feeds.contains(name))
        };
        if proxies.is_empty() || rules.iter().any(|rule| rule.passes_all() && names_a_proxy(rule)) {
            return;
        }
        let can_refuse = |rule: &Rule| {
            let has_total =
                rule.limiting().is_some_and(|it| it.ranks_senders() || !it.total.is_empty());
            has_total
                && !rule.is_only_inside
                && rule.mode != Mode::Observe
                && (rule.from.is_empty() || names_a_proxy(rule))
        };
        if let Some((rule, place)) = rules.iter().zip(places).find(|it| can_refuse(it.0)) {
            self.warn(
                place,
                &format!("rule {}", quoted(&rule.name)),
                "once the proxies' clients fill its `total`, it refuses their health checks too, \
                 and they take this host for dead; give the checks a port of their own, and add \
                 an earlier rule for it with the proxies in `from` and action = \"pass\"",
            );
        }
    }
}
