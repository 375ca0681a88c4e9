//! Frees a service that held connections have used up. No I/O.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::control::Failure;
use crate::range::AddressRange;

/// Fewer than this use no server up.
const FEWEST: usize = 16;
/// In seconds: a real request has come by the first, and a connection in use has carried data within
/// the second.
const SILENT_AFTER: f64 = 0.3;
const IDLE_AFTER: f64 = 2.0;
/// A server that takes no connections for this long is not just restarting.
const LONG_FAILURE: f64 = 10.0;
/// A source stays capped for between one and two times this after its last connection was closed.
const CAP_LASTS: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub source: AddressRange,
    /// False while it waits in the accept queue.
    pub is_accepted: bool,
    /// False if the server has sent nothing, so that no whole request has come.
    pub is_answered: bool,
    /// In seconds: since the last data, or if it is unanswered, since it opened.
    pub idle: f64,
}

impl Connection {
    fn is_silent(&self) -> bool {
        !self.is_answered && self.idle >= SILENT_AFTER
    }

    fn is_idle(&self) -> bool {
        self.is_answered && self.idle >= IDLE_AFTER
    }
}

/// The connections that are usually open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsualOpen {
    pub all: f64,
    /// What all but one source in twenty keep within.
    pub per_source: f64,
    counts: u32,
}

impl UsualOpen {
    pub fn learn(&mut self, mut by_source: Vec<usize>) {
        by_source.sort_unstable();
        self.counts = (self.counts + 1).min(360);
        let high = by_source.get(by_source.len() * 19 / 20).copied().unwrap_or(0);
        for (own, new) in [(&mut self.all, by_source.iter().sum()), (&mut self.per_source, high)] {
            *own += (new as f64 - *own) / f64::from(self.counts);
        }
    }

    /// Beyond this, a source holds far more than usual.
    fn far_more(&self) -> usize {
        whole(2.0 * self.per_source).max(8)
    }
}

#[expect(clippy::cast_sign_loss, reason = "a count is never negative")]
fn whole(count: f64) -> usize {
    count.round() as usize
}

/// A service whose holders are being kept down.
#[derive(Debug)]
pub struct Holders {
    /// What they held when it failed.
    pub held: usize,
    /// How many connections may stay open.
    target: usize,
    /// What each capped source is left with.
    pub cap: usize,
    pub closed: usize,
    /// With the time at which each is let go.
    pub capped: HashMap<AddressRange, f64>,
}

impl Holders {
    /// `None` unless held connections explain the failure.
    pub fn find(connections: &[Connection], usual: &UsualOpen, failure: Failure) -> Option<Self> {
        let accepted: Vec<_> = connections.iter().filter(|it| it.is_accepted).collect();
        // When a backend stalls, real requests pile up too, but only from that moment on.
        let was_passed_over =
            |it: &Connection| failure.since_answer.is_none_or(|since| it.idle > since + 1.0);
        let silent = accepted
            .iter()
            .filter(|it| it.is_silent() && (failure.follows_surge || was_passed_over(it)));
        let mut held = silent.count();
        if failure.is_running || failure.since_answer.is_none_or(|it| it > LONG_FAILURE) {
            let idle = by_source(accepted.iter().copied().filter(|it| it.is_idle()));
            held += idle.values().map(|it| it.saturating_sub(usual.far_more())).sum::<usize>();
        }
        let unusual = accepted.len().saturating_sub(whole(usual.all));
        let explains = held >= FEWEST && unusual >= FEWEST && held >= unusual / 4;
        explains.then(|| {
            let target = accepted.len() - held.max(unusual) / 2;
            Self { held, target, cap: usize::MAX, closed: 0, capped: HashMap::new() }
        })
    }

    /// Returns the indexes of the connections to close, and brings `capped` up to date.
    pub fn trim(&mut self, now: f64, connections: &[Connection], usual: &UsualOpen) -> Vec<usize> {
        let counts = by_source(connections.iter());
        let left_with = |cap: usize| counts.values().map(|&it| it.min(cap)).sum::<usize>();
        let mut excess = connections.len().saturating_sub(self.target);
        if excess > 0 {
            let most = counts.values().copied().max().unwrap_or(1);
            let caps: Vec<_> = (1..=most.min(self.cap)).collect();
            self.cap = caps.partition_point(|&cap| left_with(cap) <= self.target).max(1);
        }

        // A real client's connections wait in the accept queue too.
        let holding =
            connections.iter().filter(|it| it.is_accepted && (it.is_silent() || it.is_idle()));
        let holding: HashSet<_> = holding.map(|it| it.source).collect();
        let mut order: Vec<_> = connections.iter().enumerate().collect();
        order.retain(|(_, it)| {
            holding.contains(&it.source) || counts[&it.source] > usual.far_more()
        });
        order.sort_by(|(_, a), (_, b)| {
            a.is_answered.cmp(&b.is_answered).then(b.idle.total_cmp(&a.idle))
        });

        let (mut left, mut closing) = (counts.clone(), Vec::new());
        order.retain(|&(index, it)| {
            let own = left.entry(it.source).or_default();
            let closes = (it.is_silent() && *own > self.cap)
                || (it.is_idle() && *own > self.cap.max(usual.far_more()));
            if closes {
                (*own, excess) = (*own - 1, excess.saturating_sub(1));
                closing.push(index);
            }
            !closes
        });
        // Very many sources may hold one each.
        let oldest = order.iter().filter(|(_, it)| it.is_accepted && it.is_silent()).take(excess);
        closing.extend(oldest.map(|it| it.0));
        self.closed += closing.len();

        let in_use = connections.iter().filter(|it| it.is_answered && !it.is_idle());
        let in_use: HashSet<_> = in_use.map(|it| it.source).collect();
        self.capped.retain(|source, until| {
            now < *until || left.get(source).is_some_and(|&it| it >= self.cap)
        });
        for (nth, &index) in closing.iter().enumerate() {
            // The times differ, so that they do not all come back at once.
            let until = now + CAP_LASTS * (1.0 + nth as f64 / closing.len() as f64);
            self.capped.insert(connections[index].source, until);
        }
        self.capped.retain(|source, _| !in_use.contains(source));
        closing
    }
}

fn by_source<'a>(
    connections: impl Iterator<Item = &'a Connection>,
) -> HashMap<AddressRange, usize> {
    let mut counts = HashMap::new();
    connections.for_each(|it| *counts.entry(it.source).or_default() += 1);
    counts
}

#[cfg(test)]
mod tests {
    use std::{net::IpAddr, ops::Range};

    use super::*;

    const SURGE: Failure =
        Failure { since_answer: Some(0.5), follows_surge: true, is_running: true };
    const STOPPED: Failure =
        Failure { since_answer: Some(4.0), follows_surge: false, is_running: false };

    fn open(sources: Range<u32>, each: usize, is_answered: bool, idle: f64) -> Vec<Connection> {
        let sources = sources.map(|it| IpAddr::from(it.to_be_bytes()).into());
        sources
            .flat_map(|source| {
                vec![Connection { source, is_accepted: true, is_answered, idle }; each]
            })
            .collect()
    }

    #[test]
    fn holders_lose_half_of_their_connections_and_nobody_else_loses_one() {
        let real = [
            open(0..5000, 1, true, 900.0),
            open(5000..5010, 6, true, 0.1),
            open(5010..5020, 1, false, 0.01),
        ]
        .concat();
        let mut usual = UsualOpen::default();
        usual.learn(by_source(real.iter()).into_values().collect());
        for (sources, each, is_answered) in
            [(40, 20, false), (400, 2, false), (800, 1, false), (20, 40, true)]
        {
            let all = [real.clone(), open(9000..9000 + sources, each, is_answered, 3.0)].concat();
            let mut holders = Holders::find(&all, &usual, SURGE).unwrap();
            let closing = holders.trim(0.0, &all, &usual);
            assert!(closing.iter().all(|&it| it >= real.len()), "{sources} sources");
            assert!((380..=440).contains(&closing.len()), "{sources} sources: {}", closing.len());
            assert!(!holders.capped.is_empty());
            assert!(holders.trim(11.0, &real, &usual).is_empty() && holders.capped.is_empty());
        }
    }

    #[test]
    fn idle_clients_and_a_stalled_backend_are_not_taken_for_holders() {
        let usual = UsualOpen::default();
        assert!(Holders::find(&open(0..5000, 1, true, 60.0), &usual, SURGE).is_none());
        assert!(Holders::find(&open(0..5, 1000, true, 60.0), &usual, STOPPED).is_none());
        assert!(Holders::find(&open(0..200, 1, false, 3.0), &usual, STOPPED).is_none());
        assert!(Holders::find(&open(0..200, 1, false, 9.0), &usual, STOPPED).is_some());
    }
}
