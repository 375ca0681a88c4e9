//! Tells from its counts whether a service is failing.
//!
//! An attacker can leave its own requests unanswered at will. So harm is only what also befalls those
//! who are served: late answers, a queue that overflows, or sessions that go unanswered.

use std::collections::VecDeque;

use super::{Queue, Reading, Shortage, Signals, Transport, usual::Usual};

/// Answers are judged in groups that span at least the first of these, and at most the second.
const WINDOW: [f64; 2] = [0.095, 2.0];
/// Real services have slow requests too, so most must be late.
const LATE_SHARE: f64 = 0.7;
/// A queue is growing fast when this many arrive for each that is answered.
const OVERLOAD: f64 = 1.5;
/// A wait of this many times the patience is harm even where the queue does not grow.
const STANDING_DELAY: f64 = 5.0;
/// A service whose answers are all late still completes some part of its load.
const LEAST_ANSWERED: f64 = 0.05;
const STALL: f64 = 0.3;
/// A request that has waited this long on a quiet service was abandoned.
const ABANDONED: f64 = 10.0;
/// A conntrack entry that gets no further lasts up to two minutes. Such entries may have a quarter
/// of the table.
const CONNTRACK_TURNOVER: f64 = 4.0 * 120.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Delay {
        seconds: f64,
    },
    /// The accept queue is full.
    Unaccepted {
        share: f64,
    },
    /// The socket's receive queue overflows, or is about to.
    Loss {
        share: f64,
    },
    Unanswered {
        share: f64,
    },
    HeldConnections {
        count: usize,
    },
    Shortage(Shortage),
    /// An earlier agent found it.
    Inherited,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Unknown,
    Fine,
    /// It completes nothing, so refusing some of its load would not help.
    Stalled,
    /// This matters only where the ceiling is being sought.
    Queueing(Harm),
    Strained(Harm),
    Overloaded(Harm),
}

/// The rates are for each second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Assessment {
    pub health: Health,
    pub passed: f64,
    pub completed: f64,
    pub delay: f64,
    /// Whether it closes more connections unanswered than it answers.
    pub turns_away: bool,
    /// A refused SYN comes again, and a refused datagram or hello does not.
    pub is_refusal_final: bool,
}

#[derive(Default)]
pub struct Assessor {
    /// The latest comes first.
    readings: VecDeque<Reading>,
    /// When the first and the latest request came that no answer has followed.
    waiting: Option<[f64; 2]>,
    /// What the queue held when it overflowed.
    full_queue: f64,
    last_queue: f64,
}

impl Assessor {
    pub fn assess(
        &mut self,
        now: f64,
        signals: &Signals,
        transport: Transport,
        usual: &Usual,
    ) -> Assessment {
        let reading = &signals.reading;
        self.record(now, reading, transport);
        let is_stalled =
            self.waiting.is_some_and(|[since, _]| now - since >= STALL.max(usual.patience()));
        let own = match (transport, signals.queue) {
            (Transport::Other, _) => {
                Assessment { passed: reading.passed / reading.seconds, ..Assessment::default() }
            }
            (Transport::Udp, Some(queue)) => self.by_queue(reading, queue),
            (Transport::Udp, None) => by_sessions(&self.window(|it| it.requests >= 12.0), usual),
            (Transport::Tcp, _) => by_answers(&self.window(|it| it.answers >= 3.0), usual),
        };
        let own =
            Assessment { is_refusal_final: signals.is_tls || transport != Transport::Tcp, ..own };
        match signals.shortage {
            Some(shortage) => {
                let completed = match shortage {
                    Shortage::Conntrack { size } => size / CONNTRACK_TURNOVER,
                    Shortage::Cpu => reading.passed / reading.seconds / 4.0,
                };
                Assessment {
                    health: Health::Overloaded(Harm::Shortage(shortage)),
                    completed,
                    ..own
                }
            }
            None if is_stalled && signals.queue.is_none() => self.behind_untimed_work(now, own),
            None => own,
        }
    }

    /// The queue may be full of connections from before the filter, whose answers are not timed.
    fn behind_untimed_work(&self, now: f64, own: Assessment) -> Assessment {
        let window = self.window(|it| it.seconds >= STALL);
        let delay = self.waiting.map_or(0.0, |[since, _]| now - since);
        let (harm, completed) =
            (Harm::Delay { seconds: delay }, window.first_sends / window.seconds);
        let health = match window.first_sends {
            ..3.0 => Health::Stalled,
            sends if window.passed > OVERLOAD * sends => Health::Overloaded(harm),
            _ => Health::Queueing(harm),
        };
        Assessment { health, passed: window.passed / window.seconds, completed, delay, ..own }
    }

    fn record(&mut self, now: f64, reading: &Reading, transport: Transport) {
        // An idle service keeps one reading, however long that is.
        match self.readings.front_mut() {
            Some(latest) if latest.is_empty() && reading.is_empty() => *latest += reading,
            _ => self.readings.push_front(*reading),
        }
        self.readings.truncate(40);
        let has_life =
            reading.answers > 0.0 || (transport == Transport::Udp && reading.replies > 0.0);
        let is_unaccepted =
            transport == Transport::Tcp && reading.passed > 0.0 && reading.replies == 0.0;
        self.waiting = match self.waiting {
            _ if has_life => None,
            waiting if reading.requests > 0.0 || is_unaccepted => {
                Some([waiting.map_or(now, |it| it[0]), now])
            }
            waiting => waiting.filter(|[_, latest]| now - latest < ABANDONED),
        };
    }

    fn window(&self, is_enough: fn(&Reading) -> bool) -> Reading {
        let mut sum = Reading::default();
        for reading in &self.readings {
            sum += reading;
            if sum.seconds >= WINDOW[1] || (sum.seconds >= WINDOW[0] && is_enough(&sum)) {
                break;
            }
        }
        sum
    }

    fn by_queue(&mut self, reading: &Reading, Queue { dropped, bytes }: Queue) -> Assessment {
        let share = (dropped / reading.passed.max(1.0)).min(1.0);
        if dropped > 0.0 {
            self.full_queue = self.full_queue.max(bytes);
        }
        let standing = std::mem::replace(&mut self.last_queue, bytes).min(bytes);
        let harm = Harm::Loss { share };
        let health = match share {
            0.95.. if reading.replies == 0.0 => Health::Stalled,
            // Bad checksums count as drops too, and leave the queue empty.
            0.2.. if bytes > 0.0 => Health::Overloaded(harm),
            0.02.. if bytes > 0.0 => Health::Strained(harm),
            _ if dropped > 0.0 && bytes > 0.0 => Health::Queueing(harm),
            _ if self.full_queue > 0.0 && standing > self.full_queue / 4.0 => {
                Health::Queueing(harm)
            }
            _ => Health::Fine,
        };
        let passed = reading.passed / reading.seconds;
        Assessment { health, passed, completed: passed * (1.0 - share), ..Assessment::default() }
    }
}

fn by_answers(window: &Reading, usual: &Usual) -> Assessment {
    let (passed, completed) = (window.passed / window.seconds, window.answers / window.seconds);
    let delay = window.delay / window.answers.max(1.0);
    let harm = Harm::Delay { seconds: delay };
    // A firewall leaves SYNs unanswered too, but then the service is no busier than usual.
    let overflows = window.passed >= 20.0
        && window.replies < window.passed / 2.0
        && completed
            > 1.25 * usual.answers() + 3.0 * (usual.answers().max(1.0) / window.seconds).sqrt();
    let health = if window.answers == 0.0 {
        Health::Unknown
    } else if window.late_answers < LATE_SHARE * window.answers {
        let share = 1.0 - window.replies / window.passed;
        if overflows { Health::Overloaded(Harm::Unaccepted { share }) } else { Health::Fine }
    } else if passed > OVERLOAD * completed {
        Health::Overloaded(harm)
    } else if delay > STANDING_DELAY * usual.patience() {
        Health::Strained(harm)
    } else {
        Health::Queueing(harm)
    };
    let turns_away = window.turned_away > window.answers;
    Assessment { health, passed, completed, delay, turns_away, ..Assessment::default() }
}

/// For a UDP service whose sockets cannot be seen. Any later answer to a session counts as that
/// to its timed datagram, so a loss mostly shows as a delay.
fn by_sessions(window: &Reading, usual: &Usual) -> Assessment {
    let passed = window.passed / window.seconds;
    let Some(expected) = usual.answered_share().filter(|_| window.requests >= 12.0) else {
        return Assessment { passed, completed: passed, ..Assessment::default() };
    };
    let answered =
        ((window.answers - window.late_answers) / window.requests / expected).clamp(0.0, 1.0);
    let delay = window.delay / window.answers.max(1.0);
    let harm = Harm::Unanswered { share: 1.0 - answered };
    let health = match answered {
        _ if window.answers == 0.0 => Health::Stalled,
        ..0.5 => Health::Overloaded(harm),
        ..0.75 => Health::Strained(harm),
        _ if delay > usual.delay_without_queue() => {
            Health::Queueing(Harm::Delay { seconds: delay })
        }
        _ => Health::Fine,
    };
    // Many losses go unseen, and a ceiling that starts too low does less harm than one too high.
    let completed = passed * answered.powi(2).max(LEAST_ANSWERED);
    Assessment { health, passed, completed, delay, ..Assessment::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_that_answers_each_session_only_now_and_then_is_failing() {
        let usual = r#"{"seconds": 60, "requests": 100, "answers": 100, "delay": 0.1}"#;
        let usual: Usual = serde_json::from_str(usual).unwrap();
        let health = |late_answers, delay: f64| {
            let timed = Reading {
                requests: 20.0,
                answers: 20.0,
                late_answers,
                delay: 20.0 * delay,
                ..Reading::default()
            };
            by_sessions(&Reading { seconds: 0.1, passed: 2800.0, ..timed }, &usual).health
        };
        assert_eq!(health(0.0, 0.005), Health::Fine);
        assert!(matches!(health(1.0, 0.06), Health::Queueing(_)));
        assert!(matches!(health(16.0, 0.2), Health::Overloaded(_)));
    }
}
