//! Warns where a rule could make a load balancer take this host for dead.

use std::ops::Range;

use super::Reader;
use crate::{
    policy::{Addresses, Mode, Rule},
    range::AddressSet,
    text::quoted,
};

impl Reader<'_> {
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
