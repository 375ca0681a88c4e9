//! Rates, from the counters as they were each second.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use filter_common::verdict::Verdict;
use serde::{Deserialize, Serialize};

use crate::{samples::Cause, stats::Traffic};

/// Enough for the widest terminal.
const SECONDS: usize = 300;

pub type Counts = HashMap<Arc<Cause>, Traffic>;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rate {
    pub packets_per_second: f64,
    pub bits_per_second: f64,
}

impl Rate {
    pub(crate) fn add(&mut self, traffic: Traffic, seconds: f64) {
        self.packets_per_second += traffic.packets as f64 / seconds;
        self.bits_per_second += traffic.bytes as f64 * 8.0 / seconds;
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rates {
    pub passed: Rate,
    pub dropped: Rate,
    pub would_drop: Rate,
}

impl Rates {
    pub(super) fn of(&mut self, verdict: Verdict) -> &mut Rate {
        match verdict {
            Verdict::Passed => &mut self.passed,
            Verdict::Dropped => &mut self.dropped,
            Verdict::WouldDrop => &mut self.would_drop,
        }
    }

    /// Packets a second that are dropped, or would be.
    pub fn refused(&self) -> f64 {
        self.dropped.packets_per_second + self.would_drop.packets_per_second
    }

    /// Whether most of the refused packets are only counted.
    pub fn is_mostly_observed(&self) -> bool {
        self.would_drop.packets_per_second > self.dropped.packets_per_second
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CauseRate {
    pub verdict: String,
    pub reason: String,
    pub rule: Option<String>,
    #[serde(flatten)]
    pub rate: Rate,
}

/// What each counter has moved by in some time.
pub struct Interval {
    pub seconds: f64,
    pub moved: Vec<(Arc<Cause>, Traffic)>,
}

impl Interval {
    fn between((then, before): &(Instant, Counts), now: Instant, counts: &Counts) -> Self {
        let moved = counts.iter().map(|(cause, count)| {
            (cause.clone(), count.since(before.get(cause).copied().unwrap_or_default()))
        });
        let seconds = (now - *then).as_secs_f64().max(1e-3);
        Self { seconds, moved: moved.filter(|it| it.1.packets > 0).collect() }
    }

    pub fn rates(&self) -> Rates {
        let mut rates = Rates::default();
        self.moved.iter().for_each(|(cause, it)| rates.of(cause.verdict).add(*it, self.seconds));
        rates
    }

    pub fn drops(&self) -> Vec<CauseRate> {
        let mut refused: Vec<_> = self.moved.iter().filter(|it| it.0.reason.refuses()).collect();
        refused.sort_by_key(|(cause, moved)| (std::cmp::Reverse(moved.packets), cause));
        let describe = |(cause, moved): &(Arc<Cause>, Traffic)| {
            let mut rate = Rate::default();
            rate.add(*moved, self.seconds);
            let (verdict, reason) =
                (cause.verdict.name().to_owned(), cause.reason.name().to_owned());
            CauseRate { verdict, reason, rule: cause.by.name(), rate }
        };
        refused.into_iter().map(describe).collect()
    }
}

pub struct History {
    /// The last two readings, the older first.
    readings: [(Instant, Counts); 2],
    seconds: VecDeque<[u64; 2]>,
}

impl History {
    pub fn new(now: Instant, counts: Counts) -> Self {
        Self { readings: [(now, counts.clone()), (now, counts)], seconds: VecDeque::new() }
    }

    /// Call it once a second.
    #[expect(clippy::cast_sign_loss, reason = "a rate is never negative")]
    pub fn record(&mut self, now: Instant, counts: Counts) -> Interval {
        let interval = Interval::between(&self.readings[1], now, &counts);
        self.readings[0] = std::mem::replace(&mut self.readings[1], (now, counts));
        let rates = interval.rates();
        if self.seconds.len() == SECONDS {
            self.seconds.pop_front();
        }
        self.seconds.push_back(
            [rates.passed.packets_per_second, rates.refused()].map(|it| it.round() as u64),
        );
        interval
    }

    /// About the last second, up to a fresh reading.
    pub fn until(&self, now: Instant, counts: &Counts) -> Interval {
        let is_long_enough = (now - self.readings[1].0).as_secs_f64() >= 0.5;
        Interval::between(&self.readings[usize::from(is_long_enough)], now, counts)
    }

    pub fn seconds(&self) -> Vec<[u64; 2]> {
        self.seconds.iter().copied().collect()
    }
}
