//! Decides when an attack has started and ended, so that each is reported once.

use std::{collections::HashMap, sync::Arc};

use super::history::Interval;
use crate::{policy::Alerts, samples::Cause};

/// A client that overshoots its limit for a moment is no attack.
pub(crate) const ONSET_SECONDS: f64 = 2.5;

/// The refusals of one episode so far.
#[derive(Clone, Debug, Default)]
pub struct Attack {
    /// Up to the last second that was not quiet.
    pub seconds: f64,
    pub peak_rate: f64,
    pub packets: HashMap<Arc<Cause>, u64>,
}

#[derive(Debug)]
pub enum Turn {
    Started,
    /// The rate is well above any so far in this attack.
    Grew,
    Ended(Attack),
}

#[derive(Default)]
pub struct Episodes {
    current: Attack,
    is_on: bool,
    quiet_seconds: f64,
}

impl Episodes {
    pub fn is_under_attack(&self) -> bool {
        self.is_on
    }

    /// In an episode that an earlier agent saw begin.
    pub(crate) fn resumed() -> Self {
        Self { is_on: true, ..Self::default() }
    }

    /// Ending takes a lower rate than starting, or one near the threshold would flap.
    pub(crate) fn threshold(&self, alerts: &Alerts) -> f64 {
        f64::from(alerts.attack_threshold) / if self.is_on { 2.0 } else { 1.0 }
    }

    pub fn record(&mut self, interval: &Interval, alerts: &Alerts) -> Option<Turn> {
        self.record_rate(interval.rates().refused(), interval, alerts)
    }

    /// `rate` may count packets that passed too.
    pub(crate) fn record_rate(
        &mut self,
        rate: f64,
        interval: &Interval,
        alerts: &Alerts,
    ) -> Option<Turn> {
        if rate < self.threshold(alerts) {
            self.quiet_seconds += interval.seconds;
            if self.is_on && self.quiet_seconds < alerts.quiet_after.0.as_secs_f64() {
                return None;
            }
            let ended = std::mem::take(self);
            return ended.is_on.then_some(Turn::Ended(ended.current));
        }

        let attack = &mut self.current;
        attack.seconds += std::mem::take(&mut self.quiet_seconds) + interval.seconds;
        for (cause, moved) in interval.moved.iter().filter(|it| it.0.reason.refuses()) {
            *attack.packets.entry(cause.clone()).or_default() += moved.packets;
        }
        let grew = rate > attack.peak_rate * 1.25;
        attack.peak_rate = attack.peak_rate.max(rate);
        if self.is_on {
            return grew.then_some(Turn::Grew);
        }
        self.is_on = attack.seconds >= ONSET_SECONDS;
        self.is_on.then_some(Turn::Started)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use filter_common::verdict::{Reason, Verdict};

    use super::*;
    use crate::{policy::Period, samples::Decider, stats::Traffic};

    /// The turns that some seconds of refusals bring, each with its second.
    fn turns(rates: &[u64]) -> Vec<String> {
        let alerts = Alerts {
            webhook: None,
            format: crate::policy::AlertFormat::Slack,
            command: Vec::new(),
            attack_threshold: 100,
            quiet_after: Period(Duration::from_secs(3)),
        };
        let cause = Arc::new(Cause {
            verdict: Verdict::Dropped,
            reason: Reason::BlockList,
            by: Decider::Nobody,
        });
        let mut episodes = Episodes::default();
        let turns = rates.iter().enumerate().filter_map(|(second, &packets)| {
            let interval = Interval {
                seconds: 1.0,
                moved: vec![(cause.clone(), Traffic { packets, bytes: 0 })],
            };
            Some(match episodes.record(&interval, &alerts)? {
                Turn::Ended(it) => format!(
                    "{second} ended {} s {} {}",
                    it.seconds, it.peak_rate, it.packets[&cause]
                ),
                other => format!("{second} {other:?}"),
            })
        });
        turns.collect()
    }

    #[test]
    fn a_short_burst_is_no_attack() {
        assert_eq!(turns(&[900, 900, 0, 900, 99, 900, 900, 0]), [""; 0]);
    }

    #[test]
    fn pulses_and_a_rate_near_the_threshold_make_one_episode() {
        assert_eq!(
            turns(&[100, 100, 100, 60, 0, 0, 500, 60, 0, 0, 0, 99, 100, 100, 100]),
            ["2 Started", "6 Grew", "10 ended 8 s 500 920", "14 Started"]
        );
    }
}
