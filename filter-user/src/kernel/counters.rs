//! Gives each rule's and feed's counters a place that they keep through reloads and restarts.
//!
//! The first counters belong to no rule: one for each reason and verdict. The rest are handed out
//! by name, and a pinned array of labels records whose each is.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc};

use anyhow::{Context, Result};
use aya::maps::Map;
use bytemuck::Zeroable;
use filter_common::{
    table::Table,
    verdict::{COUNTERS, Count, REASON_SLOTS, Reason, Verdict},
};
use log::warn;

use super::{
    Filter,
    counter_maps::{CounterMaps, Label, sum},
    pins::{MapPins, Pins},
};
use crate::{
    policy::Policy,
    samples::{Cause, Decider},
    stats::{RuleTally, Stats, Tally, Traffic},
    tables::{CounterName, Owner},
    text,
};

const SHARED_COUNTERS: usize = REASON_SLOTS * Verdict::ALL.len();
/// A total's state lies at its counter's index, so it cannot take an extra one. These are kept for
/// the totals of 2,000 rules, in both modes.
const KEPT_FOR_TOTALS: usize = 12_000;

pub struct Counters {
    maps: CounterMaps,
    /// The counter for each label's `rule` and `shared`.
    owned: HashMap<(u64, u16), u16>,
    /// Those of them that no generation has used yet.
    unlabelled: Vec<(u16, Label)>,
    free: Vec<u16>,
    free_extra: Vec<u16>,
    /// Whether the policy that is being compiled has had to do without a counter.
    ran_out: bool,
    /// What each counter of the policy in force counts.
    causes: HashMap<u16, Arc<Cause>>,
}

fn shared(reason: Reason, verdict: Verdict) -> u16 {
    reason as u16 * Verdict::ALL.len() as u16 + verdict as u16
}

/// `None` for nobody, whose counters are the shared ones.
fn digest(owner: Owner) -> Option<u64> {
    match owner {
        Owner::Nobody => None,
        Owner::Rule(name) => Some(text::digest(name) | 1),
        Owner::Hostname(rule, label) => {
            Some(text::digest(rule).rotate_left(1) ^ text::digest(label) | 1)
        }
        Owner::Feed(name) => Some(!text::digest(name) | 1),
    }
}

/// Everyone who may own counters, by their digests.
fn owners(policy: &Policy) -> HashMap<u64, Decider> {
    let mut owners = Vec::new();
    for rule in &policy.rules {
        owners.push((Owner::Rule(&rule.name), Decider::Rule(rule.name.clone())));
        owners.extend(rule.limiting().iter().flat_map(|it| &it.hostnames).map(|it| {
            (
                Owner::Hostname(&rule.name, &it.label),
                Decider::Hostname(rule.name.clone(), it.label.clone()),
            )
        }));
    }
    owners.extend(
        policy.feeds.iter().map(|it| (Owner::Feed(&it.name), Decider::Feed(it.name.clone()))),
    );
    owners.into_iter().filter_map(|(owner, decider)| Some((digest(owner)?, decider))).collect()
}

/// What the counters count that belong to a shared one's reason and verdict.
fn cause(shared: u16, by: Decider) -> Option<Cause> {
    let (reason, verdict) =
        (usize::from(shared) / Verdict::ALL.len(), usize::from(shared) % Verdict::ALL.len());
    Some(Cause { verdict: Verdict::ALL[verdict], reason: *Reason::ALL.get(reason)?, by })
}

fn is_total(reason: Reason) -> bool {
    use Reason as R;
    matches!(reason, R::TotalPackets | R::TotalBytes | R::TotalConnections | R::TotalHandshakes)
}

impl Filter {
    /// The counter with this name, which is made if need be.
    pub(crate) fn counter(&mut self, name: CounterName) -> Result<u16> {
        let shared = shared(name.reason, name.verdict);
        let Some(rule) = digest(name.owner) else { return Ok(shared) };
        if let Some(&index) = self.counters.owned.get(&(rule, shared)) {
            return Ok(index);
        }
        let index = if is_total(name.reason) || self.counters.free.len() > KEPT_FOR_TOTALS {
            self.counters.free.pop().context(
                "the old and the new rules together have more totals than there is room for; \
                 reload with fewer rules first",
            )?
        } else {
            self.open_extra_counters()?;
            let Some(index) = self.counters.free_extra.pop() else {
                self.counters.ran_out = true;
                return Ok(shared);
            };
            index
        };
        self.counters.owned.insert((rule, shared), index);
        self.counters
            .unlabelled
            .push((index, Label { rule, shared: shared.into(), ..Label::zeroed() }));
        Ok(index)
    }

    pub(super) fn open_extra_counters(&mut self) -> Result<()> {
        if !self.counters.maps.has_extra() {
            self.open_on_demand([Table::ExtraCounts].into_iter())?;
            let pins = self.pins.as_ref().map(Pins::maps).transpose()?;
            let counts = self.on_demand(Table::ExtraCounts)?;
            self.counters.maps.add_extra(counts, pins.as_ref())?;
            self.counters.free_extra = self.counters.read_labels(COUNTERS as u16..=u16::MAX)?;
        }
        Ok(())
    }
}

impl Counters {
    pub fn open(counts: Map, pins: Option<&MapPins>) -> Result<Self> {
        let (owned, causes, unlabelled, free, free_extra, ran_out) = Default::default();
        let maps = CounterMaps::open(counts, pins)?;
        let mut counters = Self { maps, owned, unlabelled, free, free_extra, ran_out, causes };
        counters.free = counters.read_labels(SHARED_COUNTERS as u16..=COUNTERS as u16 - 1)?;
        counters.causes = counters.causes(&HashMap::new());
        Ok(counters)
    }

    /// Returns the free ones.
    fn read_labels(&mut self, indexes: RangeInclusive<u16>) -> Result<Vec<u16>> {
        let (mapped, mut free) = (self.maps.map()?, Vec::new());
        for index in indexes.rev() {
            match mapped.label(index)? {
                Label { rule: 0, .. } => free.push(index),
                Label { rule, shared, .. } => drop(self.owned.insert((rule, shared as u16), index)),
            }
        }
        Ok(free)
    }

    /// Records whose the new counters are. It must come before they count.
    pub fn write_labels(&mut self) -> Result<()> {
        if std::mem::take(&mut self.ran_out) {
            warn!(
                "the old and the new rules together need more counters than there are, so `stats` leaves some rules' names out"
            );
        }
        let mapped = self.maps.map()?;
        self.unlabelled.drain(..).try_for_each(|(index, label)| mapped.set_label(index, label))
    }

    /// Frees the counters of rules that are gone. Their counts stay in the totals. Returns the shared
    /// counter that each has gone to.
    pub fn retire_all_but(&mut self, policy: &Policy) -> Result<HashMap<u16, u16>> {
        let kept = owners(policy);
        self.causes = self.causes(&kept);
        let gone = self.owned.extract_if(|(rule, _), _| !kept.contains_key(rule));
        let heirs: HashMap<_, _> = gone.map(|((_, shared), index)| (index, shared)).collect();
        let mapped = self.maps.map()?;
        for (&index, &shared) in &heirs {
            let inherited =
                sum([mapped.label(shared)?.inherited, self.maps.count(&mapped, index)?]);
            mapped.set_label(shared, Label { inherited, ..Label::zeroed() })?;
            self.maps.clear(&mapped, index)?;
            mapped.set_label(index, Label::zeroed())?;
            let is_extra = usize::from(index) >= COUNTERS;
            if is_extra { &mut self.free_extra } else { &mut self.free }.push(index);
        }
        Ok(heirs)
    }

    pub fn cause(&self, index: u16) -> Option<Arc<Cause>> {
        self.causes.get(&index).cloned()
    }

    pub fn all_causes(&self) -> &HashMap<u16, Arc<Cause>> {
        &self.causes
    }

    /// Each counter of the policy in force, without what it has inherited.
    pub fn counts(&self) -> Result<HashMap<Arc<Cause>, Traffic>> {
        let mapped = self.maps.map()?;
        let read = |(&index, cause): (&u16, &Arc<Cause>)| {
            let Count { packets, bytes } = self.maps.count(&mapped, index)?;
            Ok((cause.clone(), Traffic { packets, bytes }))
        };
        self.causes.iter().map(read).collect()
    }

    pub fn read(&self, policy: &Policy) -> Result<Stats> {
        let mapped = self.maps.map()?;
        self.stats(policy, |index| {
            Ok(sum([self.maps.count(&mapped, index)?, mapped.label(index)?.inherited]))
        })
    }

    /// Sums up whatever `count` gives for each counter.
    pub fn stats(&self, policy: &Policy, count: impl Fn(u16) -> Result<Count>) -> Result<Stats> {
        let (mut stats, mut tallies) = (Stats::default(), HashMap::<Decider, Tally>::new());
        for (index, cause) in self.causes(&owners(policy)) {
            let count = count(index)?;
            stats.all.add(cause.reason, cause.verdict, count);
            let rule = match &cause.by {
                Decider::Hostname(rule, _) => Some(Decider::Rule(rule.clone())),
                _ => None,
            };
            for owner in rule.into_iter().chain([cause.by.clone()]) {
                tallies.entry(owner).or_default().add(cause.reason, cause.verdict, count);
            }
        }

        let mut take = |name: &str, owner| RuleTally {
            name: name.to_owned(),
            tally: tallies.remove(&owner).unwrap_or_default(),
            hostnames: Vec::new(),
        };
        for rule in &policy.rules {
            let sections = rule.limiting().into_iter().flat_map(|it| &it.hostnames);
            let sections = sections
                .map(|it| take(&it.label, Decider::Hostname(rule.name.clone(), it.label.clone())));
            let hostnames = sections.collect();
            stats.rules.push(RuleTally {
                hostnames,
                ..take(&rule.name, Decider::Rule(rule.name.clone()))
            });
        }
        stats
            .feeds
            .extend(policy.feeds.iter().map(|it| take(&it.name, Decider::Feed(it.name.clone()))));
        Ok(stats)
    }

    /// The shared counters, and those of these owners.
    fn causes(&self, owners: &HashMap<u64, Decider>) -> HashMap<u16, Arc<Cause>> {
        let shared =
            (0..SHARED_COUNTERS as u16).map(|index| (index, cause(index, Decider::Nobody)));
        let owned = self.owned.iter().map(|((owner, shared), &index)| {
            (index, owners.get(owner).and_then(|by| cause(*shared, by.clone())))
        });
        shared.chain(owned).filter_map(|(index, cause)| Some((index, Arc::new(cause?)))).collect()
    }
}
