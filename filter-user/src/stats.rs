//! The kernel's counters, summed for people and scripts.

use std::{collections::BTreeMap, ops::AddAssign};

use filter_common::verdict::{Count, Reason, Verdict};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
}

impl Traffic {
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            packets: self.packets.saturating_sub(earlier.packets),
            bytes: self.bytes.saturating_sub(earlier.bytes),
        }
    }
}

impl AddAssign<Count> for Traffic {
    fn add_assign(&mut self, count: Count) {
        self.packets += count.packets;
        self.bytes += count.bytes;
    }
}

/// Each packet is in exactly one of the three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts {
    pub passed: Traffic,
    pub dropped: Traffic,
    pub would_drop: Traffic,
}

impl Verdicts {
    pub(crate) fn add(&mut self, verdict: Verdict, count: Count) {
        match verdict {
            Verdict::Passed => self.passed += count,
            Verdict::Dropped => self.dropped += count,
            Verdict::WouldDrop => self.would_drop += count,
        }
    }

    /// Each verdict under its name for people.
    pub fn named(&self) -> [(&'static str, Traffic); 3] {
        [("passed", self.passed), ("dropped", self.dropped), ("would drop", self.would_drop)]
    }
}

/// A total, and its parts by reason. Reasons that have counted nothing are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    #[serde(flatten)]
    pub total: Verdicts,
    pub reasons: BTreeMap<String, Verdicts>,
}

impl Tally {
    pub fn add(&mut self, reason: Reason, verdict: Verdict, count: Count) {
        if count.packets > 0 {
            self.total.add(verdict, count);
            self.reasons.entry(reason.name().to_owned()).or_default().add(verdict, count);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleTally {
    pub name: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// A rule's hostname sections, which its own tally includes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hostnames: Vec<RuleTally>,
}

/// The TLS hellos for one server name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameTally {
    /// Empty for hellos with no name.
    pub name: String,
    pub passed: u64,
    pub dropped: u64,
    pub would_drop: u64,
    /// False if every hello was counted.
    pub estimated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Everything since the filter was attached, rules that have since been removed included.
    #[serde(flatten)]
    pub all: Tally,
    /// Both are in the policy's order.
    pub rules: Vec<RuleTally>,
    #[serde(default)]
    pub feeds: Vec<RuleTally>,
    /// The names with the most hellos since the agent started.
    #[serde(default)]
    pub hostnames: Vec<NameTally>,
}

impl Stats {
    /// Splits a reason's count under the verdict with this index in [`Verdicts::named`]: each section's,
    /// rule's and `@feed`'s part, and then the rest with no name. Empty parts are left out.
    pub fn parts(&self, reason: &str, verdict: usize) -> Vec<(String, Traffic)> {
        let of = |tally: &Tally| {
            tally.reasons.get(reason).copied().unwrap_or_default().named()[verdict].1
        };
        let rules = self.rules.iter().flat_map(|rule| {
            let sections = rule
                .hostnames
                .iter()
                .map(|it| (format!("{}: {}", rule.name, it.name), of(&it.tally)));
            let own = sections.clone().fold(of(&rule.tally), |rest, part| rest.since(part.1));
            sections.chain([(rule.name.clone(), own)])
        });
        let feeds = self.feeds.iter().map(|feed| (format!("@{}", feed.name), of(&feed.tally)));
        let mut parts: Vec<_> = rules.chain(feeds).collect();
        parts.push((
            String::new(),
            parts.iter().fold(of(&self.all), |rest, part| rest.since(part.1)),
        ));
        parts.retain(|part| part.1.packets > 0);
        parts
    }
}
