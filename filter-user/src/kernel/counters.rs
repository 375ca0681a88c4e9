//! Gives each rule's and feed's counters a place that they keep through reloads and restarts.
//!
//! The first counters belong to no rule: one for each reason and verdict. The rest are handed out
//! by name, and a pinned array of labels records whose each is.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use aya::{
    maps::{Map, MapData, PerCpuArray},
    util::nr_cpus,
};
use bytemuck::{Pod, Zeroable};
use filter_common::verdict::{COUNTERS, Count, REASON_SLOTS, Reason, Verdict};

use super::{
    memory::{Mapped, Plain, open_array},
    pins::{self, MapPins},
};
use crate::{
    policy::Policy,
    stats::{RuleTally, Stats},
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

pub struct Counters {
    counts: PerCpuArray<MapData, Plain<Count>>,
    label_map: MapData,
    /// The counter for each label's `rule` and `shared`.
    owned: HashMap<(u64, u16), u16>,
    free: Vec<u16>,
}

fn shared(reason: Reason, verdict: Verdict) -> u16 {
    reason as u16 * Verdict::ALL.len() as u16 + verdict as u16
}

/// `None` for nobody, whose counters are the shared ones.
fn digest(owner: Owner) -> Option<u64> {
    match owner {
        Owner::Nobody => None,
        Owner::Rule(name) => Some(text::digest(name) | 1),
        Owner::Feed(name) => Some(!text::digest(name) | 1),
    }
}

/// The rules, and then the feeds.
fn owners(policy: &Policy) -> impl Iterator<Item = (&str, u64)> {
    let rules = policy.rules.iter().map(|rule| (&*rule.name, Owner::Rule(&rule.name)));
    let feeds = policy.feeds.iter().map(|feed| (&*feed.name, Owner::Feed(&feed.name)));
    rules.chain(feeds).filter_map(|(name, owner)| Some((name, digest(owner)?)))
}

impl Counters {
    pub fn open(counts: Map, pins: Option<&MapPins>) -> Result<Self> {
        let label_map = open_array::<Label>(pins.map(|pins| pins.path(pins::LABELS)), COUNTERS, 0)?;
        let (mut owned, mut free) = (HashMap::new(), Vec::new());
        let labels = Mapped::<Label>::new(&label_map)?;
        for (index, label) in labels.iter().enumerate().skip(SHARED_COUNTERS).rev() {
            match label.rule {
                0 => free.push(index as u16),
                rule => drop(owned.insert((rule, label.shared as u16), index as u16)),
            }
        }
        Ok(Self { counts: counts.try_into()?, label_map, owned, free })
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
        Mapped::new(&self.label_map)?[usize::from(index)] =
            Label { rule, shared: shared.into(), inherited: Count::default() };
        self.owned.insert((rule, shared), index);
        Ok(index)
    }

    /// Frees the counters of rules that are gone. Their counts stay in the totals.
    pub fn retire_all_but(&mut self, policy: &Policy) -> Result<()> {
        let kept: HashSet<_> = owners(policy).map(|(_, digest)| digest).collect();
        let gone: Vec<_> = self.owned.extract_if(|(rule, _), _| !kept.contains(rule)).collect();
        let mut labels = Mapped::<Label>::new(&self.label_map)?;
        let cpus = nr_cpus().map_err(|(_, error)| error)?;
        for ((_, shared), index) in gone {
            let inherited = &mut labels[usize::from(shared)].inherited;
            *inherited = sum([*inherited, self.count(index)?]);
            self.counts.set(index.into(), vec![Plain(Count::default()); cpus].try_into()?, 0)?;
            labels[usize::from(index)] = Label::zeroed();
            self.free.push(index);
        }
        Ok(())
    }

    pub fn read(&self, policy: &Policy) -> Result<Stats> {
        let labels = Mapped::<Label>::new(&self.label_map)?;
        let (names, digests): (Vec<_>, Vec<_>) = owners(policy).unzip();
        let tally = |name: &str| RuleTally { name: name.to_owned(), ..RuleTally::default() };
        let mut stats = Stats { rules: names.into_iter().map(tally).collect(), ..Stats::default() };

        for &reason in Reason::ALL {
            for verdict in Verdict::ALL {
                let shared = shared(reason, verdict);
                stats.all.add(
                    reason,
                    verdict,
                    sum([self.count(shared)?, labels[usize::from(shared)].inherited]),
                );
                for (&digest, rule) in digests.iter().zip(&mut stats.rules) {
                    if let Some(&index) = self.owned.get(&(digest, shared)) {
                        let count = self.count(index)?;
                        stats.all.add(reason, verdict, count);
                        rule.tally.add(reason, verdict, count);
                    }
                }
            }
        }
        stats.feeds = stats.rules.split_off(policy.rules.len());
        Ok(stats)
    }

    fn count(&self, index: u16) -> Result<Count> {
        Ok(sum(self.counts.get(&index.into(), 0)?.iter().map(|count| count.0)))
    }
}

fn sum(counts: impl IntoIterator<Item = Count>) -> Count {
    counts.into_iter().fold(Count::default(), |total, count| Count {
        packets: total.packets + count.packets,
        bytes: total.bytes + count.bytes,
    })
}
