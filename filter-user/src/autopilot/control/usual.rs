//! What is usual for a service, learned from the seconds in which it came to no harm.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Reading, Transport};

/// The averages cover this long, or all of the service's history if that is shorter.
const MEMORY: f64 = 3600.0;
/// No answer is late by less than this. Schedulers and garbage collectors pause for less.
const LEAST_PATIENCE: f64 = 0.1;
/// A queue that adds less than this to the mean delay is not noticed.
const LEAST_QUEUE: f64 = 0.015;
const RECENT_SECONDS: usize = 5;

/// The rates are for each second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usual {
    seconds: f64,
    arrivals: f64,
    requests: f64,
    answers: f64,
    delay: f64,
    /// The load of the last few seconds.
    #[serde(skip)]
    recent: VecDeque<f64>,
    /// A delay that a ceiling did not shorten, and that is therefore the service's own.
    #[serde(skip)]
    own_delay: f64,
}

impl Usual {
    /// `None` without any history.
    pub fn arrivals(&self) -> Option<f64> {
        (self.seconds > 0.0).then_some(self.arrivals)
    }

    /// The most real load that it has lately borne.
    pub fn borne(&self) -> f64 {
        self.recent.iter().copied().fold(self.arrivals, f64::max)
    }

    /// The real load of the last few seconds, or the usual one if that is more.
    pub fn lately(&self) -> f64 {
        self.arrivals.max(self.recent.iter().sum::<f64>() / self.recent.len().max(1) as f64)
    }

    pub fn answers(&self) -> f64 {
        self.answers
    }

    pub fn delay(&self) -> Option<f64> {
        (self.answers > 0.0).then(|| self.delay / self.answers)
    }

    /// An answer that takes longer is late.
    pub fn patience(&self) -> f64 {
        self.delay_and_more(LEAST_PATIENCE)
    }

    /// A longer mean delay shows a queue.
    pub fn delay_without_queue(&self) -> f64 {
        self.delay_and_more(LEAST_QUEUE)
    }

    fn delay_and_more(&self, least: f64) -> f64 {
        let delay = self.delay().unwrap_or(0.0).max(self.own_delay);
        // No more than two thirds of any set of answers can exceed their mean by half.
        delay + least.max(delay / 2.0)
    }

    /// Of its sessions' datagrams. `None` if too few were seen, or too few are answered to tell by.
    pub fn answered_share(&self) -> Option<f64> {
        let share = (self.answers / self.requests).min(1.0);
        (self.requests * self.seconds >= 5.0 && share >= 0.5).then_some(share)
    }

    /// Whether so few of its datagrams were timed that they say little.
    pub fn lacks_timings(&self) -> bool {
        self.requests * self.seconds < 20.0
    }

    pub fn accept_delay(&mut self, delay: f64) {
        self.own_delay = delay;
    }

    fn learn(&mut self, second: &Reading, is_busy: bool, transport: Transport) {
        self.seconds = (self.seconds + second.seconds).min(MEMORY);
        let part = (second.seconds / self.seconds).min(1.0);
        // A flood that is borne must not become usual, and a crowd must.
        let real = match transport {
            _ if !is_busy => second.arrivals,
            Transport::Tcp => second.answers,
            Transport::Udp => second.regulars,
            Transport::Other => 0.0,
        };
        let load = (real / second.seconds).max(if is_busy { self.arrivals } else { 0.0 });
        self.arrivals += (load - self.arrivals) * part;
        for (own, new) in [
            (&mut self.requests, second.requests),
            (&mut self.answers, second.answers),
            (&mut self.delay, second.delay),
        ] {
            *own += (new / second.seconds - *own) * part;
        }
        self.own_delay *= 1.0 - (second.seconds / 600.0).min(1.0);
        self.recent.push_front(load);
        self.recent.truncate(RECENT_SECONDS);
    }
}

/// Gathers readings into seconds. A second is learned once the next has passed without harm too,
/// since harm shows a little after the load that causes it.
#[derive(Default)]
pub struct Learner {
    /// Each with whether the service was busy in it.
    current: (Reading, bool),
    previous: Option<(Reading, bool)>,
}

impl Learner {
    pub fn record(
        &mut self,
        reading: &Reading,
        is_busy: bool,
        transport: Transport,
        usual: &mut Usual,
    ) {
        self.current.0 += reading;
        self.current.1 |= is_busy;
        if self.current.0.seconds >= 1.0
            && let Some((second, is_busy)) =
                self.previous.replace(std::mem::take(&mut self.current))
        {
            usual.learn(&second, is_busy, transport);
        }
    }
}
