//! What was counted at one service over a short time.

use std::ops::AddAssign;

/// Arrivals are connections over TCP, and datagrams over UDP. Times are seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub seconds: f64,
    pub arrivals: f64,
    /// Arrivals on flows that the service has answered.
    pub regulars: f64,
    /// Arrivals that reached the service. In observe mode the refused ones do too.
    pub passed: f64,
    pub refused: f64,
    pub refused_known: f64,
    /// Those refused for the connections that their source holds.
    pub capped: f64,
    /// SYN-ACKs, or datagrams sent.
    pub replies: f64,
    pub requests: f64,
    pub answers: f64,
    pub late_answers: f64,
    /// Connections on which it has sent for the first time. Not all of those were timed.
    pub first_sends: f64,
    /// That of all the answers together.
    pub delay: f64,
    pub turned_away: f64,
}

impl Reading {
    pub fn is_empty(&self) -> bool {
        *self == Self { seconds: self.seconds, ..Self::default() }
    }

    /// Moves each rate this part of the way to another reading's. This one covers one second.
    pub fn follow(&mut self, other: &Self, part: f64) {
        *self = self.combined(other, |own, new| own + (new / other.seconds - own) * part);
        self.seconds = 1.0;
    }

    fn combined(&self, other: &Self, with: impl Fn(f64, f64) -> f64) -> Self {
        macro_rules! each {
            ($($field:ident)*) => { Self { $($field: with(self.$field, other.$field)),* } };
        }
        each!(seconds arrivals regulars passed refused refused_known capped replies requests answers late_answers first_sends delay turned_away)
    }
}

impl AddAssign<&Self> for Reading {
    fn add_assign(&mut self, other: &Self) {
        *self = self.combined(other, |own, more| own + more);
    }
}

/// The receive queues of a UDP service's sockets.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    /// Since the last reading.
    pub dropped: f64,
    /// The bytes in the fullest one.
    pub bytes: f64,
}

/// A part of the host that all services share, and that is running out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    Conntrack { size: f64 },
    Cpu,
}

/// All that is known of one step. The last two are looked for only while the service is busy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signals {
    /// Whether a ceiling would count hellos.
    pub is_tls: bool,
    pub reading: Reading,
    pub queue: Option<Queue>,
    pub shortage: Option<Shortage>,
}
