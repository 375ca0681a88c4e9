//! Decides when a service is protected, and at what ceiling. No I/O, and time is an argument, in
//! seconds.
//!
//! A service is protected when it is failing *and* its arrivals have risen well above what is usual.
//! Load without harm is only reported, and harm at the usual load is the server's own trouble.

mod ceiling;
mod health;
mod reading;
#[cfg(test)]
mod simulation;
mod usual;

use serde::{Deserialize, Serialize};

use self::{
    ceiling::{Ceiling, Futile},
    health::{Assessment, Assessor, Health},
    usual::Learner,
};
pub use self::{
    health::Harm,
    reading::{Queue, Reading, Shortage, Signals},
    usual::Usual,
};

/// Arrivals are unusual beyond this many times the usual rate, and this many more a second.
const UNUSUAL: (f64, f64) = (1.5, 5.0);
/// The arrivals beyond that which make a service busy, and which it takes to act. A page load is less.
const SURGE: [f64; 2] = [20.0, 40.0];
/// How long harm must last, when the service is overloaded and when it is only strained.
const HARM_LASTS: [f64; 2] = [0.12, 1.0];
/// Protection ends when it has not been needed for this long.
const RELEASE_AFTER: f64 = 5.0;
/// Floods come in pulses, so a ceiling is remembered.
const CEILING_MEMORY: f64 = 600.0;
/// How long clients go on retrying after a service's own trouble.
const RETRIES_LAST: f64 = 3.0;
const PAUSE_AFTER_FUTILE: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Udp,
    /// Whatever belongs to no service. Only a [`Shortage`] harms it.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Calm,
    Busy,
    Protected,
}

impl State {
    pub(crate) const ALL: [Self; 3] = [Self::Calm, Self::Busy, Self::Protected];
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// How far the controller may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Watch,
    /// Its refusals are only counted.
    Observe,
    Enforce,
}

#[derive(Clone, Debug)]
pub struct Protection {
    pub since: f64,
    /// When the surge began.
    pub calm_at: f64,
    pub harm: Harm,
    ceiling: Option<Ceiling>,
    needed_at: f64,
}

impl Protection {
    pub fn ceiling(&self) -> Option<f64> {
        self.ceiling.as_ref().map(|it| it.rate)
    }

    /// The ceiling, without the short dips in which a queue drains.
    pub fn lasting_ceiling(&self) -> Option<f64> {
        self.ceiling.as_ref().map(|it| it.rate.max(it.target()))
    }
}

/// Harm that came before any rise in load. Clients then retry, which looks like one.
#[derive(Clone, Copy, Default)]
struct OwnTrouble {
    lasted: f64,
    until: f64,
    /// The rise that is no longer put down to retries.
    excuses: f64,
}

pub struct Controller {
    transport: Transport,
    pub usual: Usual,
    /// The rates of the last third of a second.
    pub rates: Reading,
    pub protection: Option<Protection>,
    learner: Learner,
    assessor: Assessor,
    found: Assessment,
    /// The arrivals beyond the unusual rate, summed since there last were none.
    surge: f64,
    is_busy: bool,
    calm_at: f64,
    /// The load of that time.
    calm_load: f64,
    busy_at: f64,
    answered_at: Option<f64>,
    /// At 1 the harm has lasted long enough.
    harm: f64,
    trouble: OwnTrouble,
    /// The last ceiling's target, and when that ended.
    earlier: Option<(f64, f64)>,
    paused_until: f64,
}

impl Controller {
    pub fn new(now: f64, transport: Transport, usual: Usual) -> Self {
        let (rates, learner, assessor, found, trouble) = Default::default();
        Self {
            transport,
            calm_load: usual.lately(),
            usual,
            rates,
            protection: None,
            learner,
            assessor,
            found,
            surge: 0.0,
            is_busy: false,
            calm_at: now,
            busy_at: f64::NEG_INFINITY,
            answered_at: None,
            harm: 0.0,
            trouble,
            earlier: None,
            paused_until: now,
        }
    }

    /// Takes over from an earlier agent.
    pub fn resume(&mut self, now: f64, calm_at: f64, rate: Option<f64>) {
        let ceiling = rate.map(|rate| Ceiling::resumed(now, rate, self.transport, self.calm_load));
        self.protection = Some(Protection {
            since: now,
            calm_at,
            harm: Harm::Inherited,
            ceiling,
            needed_at: now,
        });
    }

    pub fn state(&self) -> State {
        match self.protection {
            Some(_) => State::Protected,
            None if self.is_busy && self.usual.arrivals().is_some() => State::Busy,
            None => State::Calm,
        }
    }

    /// Whether the signals that cost something should be read. Without history, any load may be a flood.
    pub fn is_alert(&self) -> bool {
        self.is_busy || self.protection.is_some()
    }

    pub fn step(&mut self, now: f64, signals: &Signals, permission: Permission) {
        let reading = &signals.reading;
        self.rates.follow(reading, (reading.seconds / 0.3).min(1.0));
        self.follow_surge(now, reading);
        self.found = self.assessor.assess(now, signals, self.transport, &self.usual);
        if reading.answers > 0.0 {
            self.answered_at = Some(now);
        }
        self.follow_harm(now, reading.seconds);

        if permission == Permission::Watch {
            self.protection = None;
        } else if self.protection.as_ref().is_some_and(|it| it.ceiling.is_some()) {
            self.adjust(now, reading, permission);
        } else if let Some(harm) = self.calls_for_a_ceiling(now) {
            let earlier = self.earlier.filter(|it| now - it.1 < CEILING_MEMORY).map(|it| it.0);
            let ceiling = Ceiling::new(now, &self.found, self.transport, self.calm_load, earlier);
            self.protect(now, harm).ceiling = Some(ceiling);
        }
        if let Some(protection) = &mut self.protection {
            // Under a ceiling that suits it, the usual load is refused now and then too.
            if reading.capped > 0.0
                || (reading.refused > 0.0 && self.rates.arrivals > 1.3 * self.calm_load)
            {
                protection.needed_at = now;
            }
            if now - protection.needed_at >= RELEASE_AFTER {
                self.earlier =
                    protection.ceiling.as_ref().map(|it| (it.target(), now)).or(self.earlier);
                self.protection = None;
            }
        }

        if self.protection.is_some() || (self.is_failing() && self.is_busy) {
            self.learner = Learner::default();
        } else {
            // The first seconds are all the history that there is.
            let (is_busy, was_new) = (self.state() == State::Busy, self.usual.arrivals().is_none());
            self.learner.record(reading, is_busy, self.transport, &mut self.usual);
            if was_new && self.usual.arrivals().is_some() {
                // The surge was measured against nothing.
                (self.surge, self.is_busy) = (0.0, false);
                (self.calm_at, self.calm_load) = (now, self.usual.lately());
            }
        }
    }

    /// Keeps the service protected for another few seconds.
    pub fn protect(&mut self, now: f64, harm: Harm) -> &mut Protection {
        let new =
            Protection { since: now, calm_at: self.calm_at, harm, ceiling: None, needed_at: now };
        let protection = self.protection.get_or_insert(new);
        protection.needed_at = now;
        protection
    }

    pub fn is_failing(&self) -> bool {
        matches!(self.found.health, Health::Stalled | Health::Strained(_) | Health::Overloaded(_))
    }

    pub fn has_just_answered(&self, now: f64) -> bool {
        self.answered_at.is_some_and(|it| it >= now)
    }

    /// `None` unless it is turning new connections away or leaving them waiting.
    pub fn failure(&self, now: f64) -> Option<Failure> {
        let is_failing = self.found.turns_away || self.found.health == Health::Stalled;
        (self.transport == Transport::Tcp && is_failing).then(|| Failure {
            since_answer: self.answered_at.map(|it| now - it),
            follows_surge: now - self.busy_at < 3.0 && now >= self.trouble.until,
            is_running: self.found.turns_away,
        })
    }

    /// More arrivals than this in so short a time may be the start of a surge.
    pub fn most_in_calm(&self, seconds: f64) -> f64 {
        self.unusual_rate() * seconds + SURGE[0] / 2.0
    }

    fn unusual_rate(&self) -> f64 {
        UNUSUAL.0 * self.usual.arrivals().unwrap_or(0.0) + UNUSUAL.1
    }

    fn follow_surge(&mut self, now: f64, reading: &Reading) {
        let unusual = self.unusual_rate();
        let most = SURGE[1] + unusual / 2.0;
        self.surge = (self.surge + reading.arrivals - unusual * reading.seconds).clamp(0.0, most);
        // A quiet service would take long to work a surge off.
        if self.rates.arrivals < unusual / 2.0 && reading.arrivals == 0.0 {
            self.surge = (self.surge - SURGE[0] * reading.seconds).max(0.0);
        }
        self.is_busy = self.surge >= SURGE[0] || (self.is_busy && self.surge > 0.0);
        if self.is_busy {
            self.busy_at = now;
        }
        if self.surge == 0.0 && self.protection.is_none() {
            (self.calm_at, self.calm_load) = (now, self.usual.lately());
        }
    }

    fn follow_harm(&mut self, now: f64, seconds: f64) {
        // One long step is one piece of evidence.
        let step = seconds.min(0.1);
        let (change, excuses) = match self.found.health {
            // Each tick adds seconds of work to the queue, so this cannot wait for a third.
            Health::Overloaded(Harm::Delay { .. })
                if self.found.passed > 3.0 * self.found.completed =>
            {
                (1.5 * step / HARM_LASTS[0], 3.0)
            }
            Health::Overloaded(_) => (step / HARM_LASTS[0], 3.0),
            Health::Strained(_) => (step / HARM_LASTS[1], 3.0),
            Health::Stalled => (0.0, 8.0),
            Health::Queueing(_) => (0.0, 0.0),
            Health::Unknown | Health::Fine => (-step / 0.25, 0.0),
        };
        self.harm = (self.harm + change).clamp(0.0, 1.0);

        let has_risen = match self.usual.arrivals() {
            Some(_) => self.has_risen(1.3),
            None => self.found.health != Health::Stalled,
        };
        let trouble = &mut self.trouble;
        trouble.lasted = match excuses {
            0.0 => 0.0,
            _ => trouble.lasted + if has_risen { 0.0 } else { seconds },
        };
        let goes_on = excuses > 0.0 && now < trouble.until && self.usual.arrivals().is_some();
        if (trouble.lasted >= 0.4 && !has_risen) || goes_on {
            trouble.excuses = if goes_on { trouble.excuses.max(excuses) } else { excuses };
            trouble.until = now + RETRIES_LAST;
        }
    }

    fn has_risen(&self, times: f64) -> bool {
        self.rates.arrivals > times * self.usual.borne() + UNUSUAL.1
    }

    fn calls_for_a_ceiling(&self, now: f64) -> Option<Harm> {
        let (Health::Strained(harm) | Health::Overloaded(harm)) = self.found.health else {
            return None;
        };
        let is_excused = now < self.trouble.until
            && (self.usual.arrivals().is_none() || !self.has_risen(self.trouble.excuses));
        let is_caused = self.surge >= SURGE[1] && self.has_risen(1.3) && !is_excused;
        (self.harm >= 1.0 && is_caused && now >= self.paused_until).then_some(harm)
    }

    fn adjust(&mut self, now: f64, reading: &Reading, permission: Permission) {
        let Some(Protection { ceiling: Some(ceiling), .. }) = &mut self.protection else { return };
        if permission == Permission::Observe {
            return ceiling.hold();
        }
        let is_binding = self.rates.refused > 0.02 * ceiling.rate;
        if let Err(Futile) = ceiling.step(now, reading.seconds, &self.found, is_binding) {
            self.usual.accept_delay(self.found.delay);
            (self.protection, self.earlier, self.paused_until) =
                (None, None, now + PAUSE_AFTER_FUTILE);
        }
    }
}

/// What is known of a TCP service that takes no new connections.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    /// `None` if it has not answered since the agent started.
    pub since_answer: Option<f64>,
    pub follows_surge: bool,
    /// Whether it is closing connections, which a stopped server cannot.
    pub is_running: bool,
}
