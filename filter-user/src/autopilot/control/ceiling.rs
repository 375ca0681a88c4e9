//! Finds what a failing service can bear, as congestion control finds what a path can.
//!
//! It goes well under the target until the queue has drained, returns to the target, and after a
//! pause probes upwards until harm shows again. Each failed probe doubles the pause.

use super::{
    Shortage, Transport,
    health::{Assessment, Harm, Health},
};

/// The part of the target that is admitted while the queue drains: a flood's onset leaves seconds of
/// work there, and a failed probe little.
const DRAIN: [f64; 2] = [0.2, 0.55];
/// What is left of the rate after a drain that did not work.
const CUT: f64 = 0.7;
/// In a second, near the last level at which harm showed, and away from it.
const GROWTH: [f64; 2] = [0.06, 0.6];
/// The first pause before a probe, and the longest.
const PAUSE: [f64; 2] = [1.0, 30.0];
const LOWEST: f64 = 2.0;
/// After this long at the lowest rate with no relief, the load is not the cause.
const FUTILE_AFTER: f64 = 4.0;

#[derive(Clone, Debug)]
pub struct Ceiling {
    /// In arrivals a second.
    pub rate: f64,
    target: f64,
    /// The rate at which harm last showed.
    limit: f64,
    /// The load in calm, which the rate must leave room for.
    calm: f64,
    lowest: f64,
    transport: Transport,
    pause: f64,
    phase: Phase,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Draining { review_at: f64, lowest_since: Option<f64> },
    Holding { probe_at: f64 },
}

/// Refusing does not help.
pub struct Futile;

impl Ceiling {
    /// `earlier` is the target that held against the flood's last pulse.
    pub fn new(
        now: f64,
        found: &Assessment,
        transport: Transport,
        calm: f64,
        earlier: Option<f64>,
    ) -> Self {
        let mut ceiling = Self::resumed(now, 0.0, transport, calm);
        ceiling.limit = found.completed;
        ceiling.drain(now, earlier.unwrap_or(ceiling.margin() * found.completed), DRAIN[0], found);
        ceiling
    }

    /// Takes over a rate that an earlier agent set.
    pub fn resumed(now: f64, rate: f64, transport: Transport, calm: f64) -> Self {
        let (phase, lowest) = (Phase::Holding { probe_at: now + PAUSE[0] }, LOWEST.max(calm));
        Self { rate, target: rate, limit: rate, calm, lowest, transport, pause: PAUSE[0], phase }
    }

    pub fn target(&self) -> f64 {
        self.target
    }

    /// Stays at the target, for want of anything to learn from.
    pub fn hold(&mut self) {
        self.rate = self.target;
    }

    /// `is_binding` says that the ceiling is refusing something.
    pub fn step(
        &mut self,
        now: f64,
        seconds: f64,
        found: &Assessment,
        is_binding: bool,
    ) -> Result<(), Futile> {
        let is_harmed = matches!(
            found.health,
            Health::Queueing(_) | Health::Strained(_) | Health::Overloaded(_)
        );
        match self.phase {
            _ if found.health == Health::Stalled => {}
            Phase::Holding { .. } if is_harmed => {
                if self.rate > self.target {
                    self.pause = (2.0 * self.pause).min(PAUSE[1]);
                }
                self.limit = self.rate;
                self.drain(now, self.margin().max(0.8) * self.rate, DRAIN[1], found);
            }
            Phase::Holding { probe_at } if is_binding && now >= probe_at => {
                let is_near = (0.75..1.25).contains(&(self.rate / self.limit));
                self.rate *= 1.0 + GROWTH[usize::from(!is_near)] * seconds.min(0.2);
            }
            Phase::Holding { .. } => {}
            Phase::Draining { review_at, lowest_since } if is_harmed => {
                return self.review(now, found, review_at, lowest_since);
            }
            Phase::Draining { review_at, .. }
                if found.health == Health::Unknown && now < review_at => {}
            Phase::Draining { .. } => {
                (self.rate, self.phase) =
                    (self.target, Phase::Holding { probe_at: now + self.pause });
            }
        }
        Ok(())
    }

    /// A datagram that overflows a queue is lost, where a connection only waits.
    fn margin(&self) -> f64 {
        if self.transport == Transport::Tcp { 0.9 } else { 0.6 }
    }

    fn drain(&mut self, now: f64, target: f64, part: f64, found: &Assessment) {
        if let Health::Overloaded(Harm::Shortage(shortage)) = found.health {
            // The table stays full for a while after the cause has gone.
            let least = if shortage == Shortage::Cpu { 500.0 } else { found.completed };
            self.lowest = self.lowest.max(least).max(1.5 * self.calm);
        }
        // Real clients must fit beside the fifth that strangers are owed, and in their bursts too
        // unless they try again.
        let room = if found.is_refusal_final { 1.6 } else { 1.25 };
        let roomy = (room * self.calm).min(self.limit).max(self.lowest);
        self.target = target.max(roomy);
        self.rate = (part * self.target).max(roomy);
        self.phase = Phase::Draining { review_at: now + review_after(found), lowest_since: None };
    }

    fn review(
        &mut self,
        now: f64,
        found: &Assessment,
        review_at: f64,
        lowest_since: Option<f64>,
    ) -> Result<(), Futile> {
        if found.completed > 1.2 * found.passed && !matches!(found.health, Health::Overloaded(_)) {
            // The service is working off its queue at full speed, which shows what it can do.
            self.limit += (found.completed - self.limit) / 8.0;
            self.target = (self.margin() * self.limit).max(self.rate);
            self.phase =
                Phase::Draining { review_at: review_at.max(now + 0.5), lowest_since: None };
        } else if now >= review_at {
            let is_lowest = self.rate <= self.lowest;
            let keeps_up = found.completed >= 0.8 * found.passed;
            let is_shortage = matches!(found.health, Health::Overloaded(Harm::Shortage(_)));
            let lowest_since =
                (is_lowest && keeps_up && !is_shortage).then(|| lowest_since.unwrap_or(now));
            if lowest_since.is_some_and(|since| now - since >= FUTILE_AFTER) {
                return Err(Futile);
            }
            (self.limit, self.target) = (self.rate, (self.margin() * self.rate).max(self.lowest));
            self.rate = (CUT * self.rate).max(self.lowest);
            self.phase = Phase::Draining { review_at: now + review_after(found), lowest_since };
        }
        Ok(())
    }
}

/// A change of rate shows only once what was queued before it has been answered.
fn review_after(found: &Assessment) -> f64 {
    0.4 + found.delay.min(2.0)
}
