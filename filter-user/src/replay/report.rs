//! What a replay found, and what a reader must know to trust it.

use filter_common::verdict::Reason;
use serde::Serialize;

use super::{
    Counts, Ranking,
    packets::{Summary, packets},
};
use crate::stats::Stats;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub capture: Summary,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The server's own packets, which count as passed.
    pub sent: u64,
    /// Frames that were judged as several segments.
    pub merged: u64,
    pub sources: Ranking,
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
}

/// What one policy did.
#[derive(Debug, Serialize)]
pub struct Outcome {
    /// In packets of the capture.
    #[serde(flatten)]
    pub counts: Counts,
    /// The kernel's counters, which count arrivals only, and each segment of a merged frame.
    pub stats: Stats,
}

impl Outcome {
    fn count(&self, reason: Reason) -> u64 {
        let verdicts = self.stats.all.reasons.get(reason.name()).copied().unwrap_or_default();
        verdicts.named().iter().map(|it| it.1.packets).sum()
    }
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub changed: u64,
    pub against: Outcome,
    /// Counts only the packets that changed.
    pub changed_sources: Ranking,
}

impl Report {
    pub(super) fn add_notes(&mut self, has_hosts: bool, names_interfaces: bool) {
        let against = self.comparison.as_ref().map(|it| &it.against);
        let most = |of: fn(&Outcome) -> u64| of(&self.outcome).max(against.map_or(0, of));
        let refused = most(|it| it.counts.dropped + it.counts.would_drop);
        let challenged = most(|it| it.count(Reason::Challenged));
        let unfollowed =
            most(|it| it.count(Reason::HelloUnfollowed) + it.count(Reason::UnfollowedBudget));
        let mut note = |applies: bool, text: &str| {
            self.capture.notes.extend(applies.then(|| text.to_owned()));
        };
        note(
            !has_hosts && refused > 0,
            "every packet was judged as arriving; if the capture holds the server's own, name its \
             address with --host",
        );
        note(
            has_hosts && self.sent == 0,
            "no packet comes from a --host address, so nothing passed as a reply; check the \
             address, and record both directions",
        );
        note(
            names_interfaces,
            "the capture is taken to be from outside: a rule's `interfaces` matches it unless they \
             are all under `inside`",
        );
        note(
            challenged > 0,
            &format!(
                "{} met a challenge, which counts as a drop; a recorded client cannot answer one, \
                 where a live client would and then get through",
                packets(challenged)
            ),
        );
        note(
            unfollowed > 0,
            "some TLS hellos could not be followed; their names are read only if the capture has \
             their SYNs and all their data, so record without a snap length",
        );
        note(
            most(|it| it.counts.would_drop) > 0,
            "what observe mode lets through is counted as \"would drop\", and not as dropped",
        );
        note(
            self.merged > 0,
            &format!(
                "offload had merged TCP segments into {}; reasons count each segment, and a \
                 packet is dropped if any of its segments is",
                packets(self.merged)
            ),
        );
    }
}
