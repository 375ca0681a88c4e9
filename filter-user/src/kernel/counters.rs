//! Gives each rule's and feed's counters a place that they keep through reloads and restarts.
//!
//! The first counters belong to no rule: one for each reason and verdict. The rest are handed out
//! by name, and a pinned array of labels records whose each is.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use aya::{
    maps::{Map, MapData, PerCpuArray},
    util::nr_cpus,
};
use bytemuck::{Pod, Zeroable};
use filter_common::{
    sample::Counter,
    verdict::{COUNTERS, Count, REASON_SLOTS, Reason, Verdict},
};
use filter_engine::platform::{read_words, write_words};

use super::{
    memory::{Plain, open_array},
    pins::{self, MapPins},
    words::Words,
};
use crate::{
    policy::Policy,
    samples::{Cause, Decider},
    stats::{RuleTally, Stats, Tally, Traffic},
    tables::{CounterName, Owner},
    text,
};

const SHARED_COUNTERS: usize = REASON_SLOTS * Verdict::ALL.len();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Label {
    /// A digest of the rule's or feed's name; 0 if the counter is free or shared.
    rule: u64,
    /// The shared counter for the same reason and verdict.
    shared: u64,
    /// For a shared counter, what rules had counted when they were removed.
    inherited: Count,
}

struct Labels(Words);

impl Labels {
    const WORDS: usize = size_of::<Label>() / 8;

    fn new(map: &MapData) -> Result<Self> {
        Words::new(map, 0, COUNTERS * Self::WORDS).map(Self)
    }

    fn get(&self, index: u16) -> Label {
        read_words(&self.0.as_chunks::<{ Self::WORDS }>().0[usize::from(index)])
    }

    fn set(&self, index: u16, label: Label) {
        write_words(&self.0.as_chunks::<{ Self::WORDS }>().0[usize::from(index)], label);
    }
}

pub struct Counters {
    counts: PerCpuArray<MapData, Plain<Counter>>,
    label_map: MapData,
    /// The counter for each label's `rule` and `shared`.
    owned: HashMap<(u64, u16), u16>,
    free: Vec<u16>,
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

impl Counters {
    pub fn open(counts: Map, pins: Option<&MapPins>) -> Result<Self> {
        let label_map = open_array::<Label>(pins.map(|pins| pins.path(pins::LABELS)), COUNTERS, 0)?;
        let (mut owned, mut free) = (HashMap::new(), Vec::new());
        let labels = Labels::new(&label_map)?;
        for index in (SHARED_COUNTERS as u16..COUNTERS as u16).rev() {
            match labels.get(index) {
                Label { rule: 0, .. } => free.push(index),
                Label { rule, shared, .. } => drop(owned.insert((rule, shared as u16), index)),
            }
        }
        let mut counters =
            Self { counts: counts.try_into()?, label_map, owned, free, causes: HashMap::new() };
        counters.causes = counters.causes(&HashMap::new());
        Ok(counters)
    }

    /// The counter with this name, which is made if need be.
    pub fn index(&mut self, name: CounterName) -> Result<u16> {
        let shared = shared(name.reason, name.verdict);
        let Some(rule) = digest(name.owner) else { return Ok(shared) };
        if let Some(&index) = self.owned.get(&(rule, shared)) {
            return Ok(index);
        }
        let index = self.free.pop().context(
            "the old and the new rules together need more counters than there are; \
             reload with fewer rules first",
        )?;
        let label = Label { rule, shared: shared.into(), inherited: Count::default() };
        Labels::new(&self.label_map)?.set(index, label);
        self.owned.insert((rule, shared), index);
        Ok(index)
    }

    /// Frees the counters of rules that are gone. Their counts stay in the totals.
    pub fn retire_all_but(&mut self, policy: &Policy) -> Result<()> {
        let kept = owners(policy);
        self.causes = self.causes(&kept);
        let gone: Vec<_> = self.owned.extract_if(|(rule, _), _| !kept.contains_key(rule)).collect();
        let labels = Labels::new(&self.label_map)?;
        let cpus = nr_cpus().map_err(|(_, error)| error)?;
        for ((_, shared), index) in gone {
            let inherited = sum([labels.get(shared).inherited, self.count(index)?]);
            labels.set(shared, Label { inherited, ..Label::zeroed() });
            self.counts.set(index.into(), vec![Plain(Counter::default()); cpus].try_into()?, 0)?;
            labels.set(index, Label::zeroed());
            self.free.push(index);
        }
        Ok(())
    }

    pub fn cause(&self, index: u16) -> Option<Arc<Cause>> {
        self.causes.get(&index).cloned()
    }

    /// Each counter of the policy in force, without what it has inherited.
    pub fn counts(&self) -> Result<HashMap<Arc<Cause>, Traffic>> {
        let read = |(&index, cause): (&u16, &Arc<Cause>)| {
            let Count { packets, bytes } = self.count(index)?;
            Ok((cause.clone(), Traffic { packets, bytes }))
        };
        self.causes.iter().map(read).collect()
    }

    pub fn read(&self, policy: &Policy) -> Result<Stats> {
        let labels = Labels::new(&self.label_map)?;
        let (mut stats, mut tallies) = (Stats::default(), HashMap::<Decider, Tally>::new());
        for (index, cause) in self.causes(&owners(policy)) {
            let count = sum([self.count(index)?, labels.get(index).inherited]);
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

    fn count(&self, index: u16) -> Result<Count> {
        Ok(sum(self.counts.get(&index.into(), 0)?.iter().map(|it| it.0.count)))
    }
}

fn sum(counts: impl IntoIterator<Item = Count>) -> Count {
    counts.into_iter().fold(Count::default(), |total, count| Count {
        packets: total.packets + count.packets,
        bytes: total.bytes + count.bytes,
    })
}
