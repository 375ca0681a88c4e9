//! Looks for a load balancer that the policy does not list. Limiting one as a source refuses
//! everyone behind it, and makes it take this host for dead.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::SocketAddr,
    time::{Duration, Instant},
};

use log::{debug, warn};

use super::{bans::SavedBans, lists::Lists};
use crate::{
    kernel::EntrySource,
    policy::{Inbound, Policy},
    range::AddressRange,
    text::quoted,
};

/// More than one browser opens for a page.
const LEAST_CONNECTIONS: usize = 32;
const WINDOW: Duration = Duration::from_mins(1);
/// A window ends early with this many, which bounds its memory.
const MOST_CONNECTIONS: usize = 8192;
/// How long `status` repeats a finding.
const MEMORY: Duration = Duration::from_mins(10);
/// Where rules ban, a finding is held back for this long, in case its source is about to be banned.
const WAIT_FOR_BAN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct ProxyWatch {
    since: Option<Instant>,
    seen: HashSet<(SocketAddr, SocketAddr)>,
    /// The connections of each source, by rule.
    tallies: HashMap<String, HashMap<AddressRange, usize>>,
    /// By rule.
    findings: BTreeMap<String, Finding>,
}

struct Finding {
    source: AddressRange,
    first_seen: Instant,
    last_seen: Instant,
    is_told: bool,
}

impl ProxyWatch {
    pub fn poll(&mut self, lists: &Lists, bans: &SavedBans) {
        // `status` must not wait for a swap, and the sample keeps.
        let callers = lists.publisher.filter.try_lock().map(|mut it| it.take_callers());
        let policy = &lists.active().policy;
        match callers {
            Some(Ok(callers)) if !callers.is_empty() => {
                self.tally(&callers, policy);
                self.note_majorities(lists, policy);
            }
            Some(Err(error)) => debug!("cannot read the sample of connections: {error:#}"),
            _ => {}
        }
        // Listing an attacker as a proxy would put it beyond limits, bans and blocks.
        self.findings
            .retain(|_, it| it.last_seen.elapsed() < MEMORY && !bans.has_offended(it.source));
        for (rule, finding) in self.findings.iter_mut().filter(|it| !it.1.is_told) {
            if !policy.bans() || finding.first_seen.elapsed() >= WAIT_FOR_BAN {
                warn!("{}", warning(rule, finding.source));
                finding.is_told = true;
            }
        }
    }

    fn note_majorities(&mut self, lists: &Lists, policy: &Policy) {
        for (rule, source) in self.majorities() {
            let mut is_listed = policy.is_proxy(source)
                || policy.allowing_feed(source).is_some()
                || policy.listed().any(|it| it.range.overlaps(source));
            // Without the database, the policy's own entries are all that is known.
            let _ = lists.database.overlapping(source, &mut |_| is_listed = true);
            let earlier = self.findings.remove(&rule).filter(|it| it.source == source);
            if !is_listed {
                let now = Instant::now();
                let (first_seen, is_told) =
                    earlier.map_or((now, false), |it| (it.first_seen, it.is_told));
                self.findings.insert(rule, Finding { source, first_seen, last_seen: now, is_told });
            }
        }
    }

    fn tally(&mut self, callers: &[Inbound], policy: &Policy) {
        if self.since.is_none_or(|it| it.elapsed() > WINDOW) || self.seen.len() > MOST_CONNECTIONS {
            let findings = std::mem::take(&mut self.findings);
            *self = Self { since: Some(Instant::now()), findings, ..Self::default() };
        }
        for caller in callers.iter().filter(|it| self.seen.insert((it.source, it.destination))) {
            let Some(rule) = policy.rule_for(caller) else { continue };
            let Some(limits) = rule.limiting() else { continue };
            if !limits.per_source.is_empty() || !limits.per_subnet.is_empty() {
                let source = limits.source_prefix.around(caller.source.ip());
                *self.tallies.entry(rule.name.clone()).or_default().entry(source).or_default() += 1;
            }
        }
    }

    /// Each source that has most of a rule's connections.
    fn majorities(&self) -> Vec<(String, AddressRange)> {
        let majority = |(rule, sources): (&String, &HashMap<AddressRange, usize>)| {
            let (&source, &own) = sources.iter().max_by_key(|it| it.1)?;
            let is_most = own >= LEAST_CONNECTIONS && own * 2 > sources.values().sum();
            is_most.then(|| (rule.clone(), source))
        };
        self.tallies.iter().filter_map(majority).collect()
    }

    pub fn warnings(&self, policy: &Policy) -> impl Iterator<Item = String> {
        let current =
            self.findings.iter().filter(|(_, it)| it.is_told && !policy.is_proxy(it.source));
        current.map(|(rule, finding)| warning(rule, finding.source))
    }
}

fn warning(rule: &str, source: AddressRange) -> String {
    format!(
        "{source} carries most of the connections of rule {}, and is limited as one source; if it \
         is a load balancer or a proxy, list it under `proxies`",
        quoted(rule)
    )
}
