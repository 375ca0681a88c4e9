//! An incident as it is stored and shown. Add fields with defaults, so that older files still read.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Signature;
use crate::{
    insight::Rate,
    range::AddressRange,
    text::{counted, joined, quoted, timestamp},
};

/// What `incident list` and the alerts give.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// Its start in UTC, like "20270131-235959".
    pub id: String,
    pub started_at: String,
    pub ended_at: Option<String>,
    /// Like "192.0.2.1:udp/53", or less where the ports or addresses vary.
    pub targets: Vec<String>,
    /// These figures are the attack's own, without the usual traffic.
    pub peak: Rate,
    pub packets: u64,
    pub bytes: u64,
    /// Observe mode counts.
    pub refused_packets: u64,
    /// Only the heavy ones.
    pub sources: Vec<HeavySource>,
}

impl Summary {
    /// In words, with at most this many addresses.
    pub fn senders(&self, most: usize) -> String {
        let named = self
            .sources
            .iter()
            .take(most)
            .map(|it| format!("{} ({:.0}%)", it.address, 100.0 * it.share));
        let mut parts: Vec<_> = named.collect();
        let more = self.sources.len().saturating_sub(most);
        parts.extend((more > 0).then(|| counted(more, "more heavy source", "more heavy sources")));
        if self.sources.iter().map(|it| it.share).sum::<f64>() < 0.9 {
            parts.push("many or forged sources".to_owned());
        }
        joined(&parts)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeavySource {
    pub address: AddressRange,
    pub share: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    #[serde(flatten)]
    pub summary: Summary,
    /// From its start to the last second in which it was seen.
    pub seconds: f64,
    pub rates: Rates,
    pub traffic: Traits,
    /// Why packets were refused, the commonest first.
    pub refusals: Vec<Refusal>,
    pub protected_services: Vec<String>,
    pub known_clients: Option<KnownClients>,
    pub signature: Option<Signature>,
    /// Whether `attack-started` was raised for it.
    pub alerted: bool,
    /// What passed just before it.
    pub usual: UsualRates,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct UsualRates {
    /// Without the replies to the host's own traffic.
    pub passed: Rate,
    /// The part of that which is not in a TCP connection.
    pub unsolicited_per_second: f64,
}

/// The commonest values among the attack's packets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    pub protocols: Vec<Share>,
    pub source_ports: Vec<Share>,
    pub lengths: Vec<Share>,
    pub ttls: Vec<Share>,
    pub tcp_flags: Vec<Share>,
    /// Among the refused hellos.
    pub hostnames: Vec<Share>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub name: String,
    pub share: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub verdict: String,
    pub reason: String,
    pub rule: Option<String>,
    pub packets: u64,
}

impl Refusal {
    pub fn cause(&self) -> String {
        self.rule.as_ref().map_or_else(
            || self.reason.clone(),
            |rule| format!("{} (rule {})", self.reason, quoted(rule)),
        )
    }
}

/// Those that were served in the minutes before it, and sent something during it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KnownClients {
    pub count: usize,
    /// Of their packets.
    pub passed_share: f64,
}

/// All incoming traffic over its length.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rates {
    pub step_seconds: u32,
    /// `None` where no agent ran.
    pub points: Vec<Option<Point>>,
}

/// The busiest second of a step.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[expect(clippy::struct_field_names, reason = "they are the keys of the JSON")]
pub struct Point {
    pub packets_per_second: u64,
    pub bits_per_second: u64,
    pub refused_per_second: u64,
}

impl Default for Rates {
    fn default() -> Self {
        Self { step_seconds: 1, points: Vec::new() }
    }
}

impl Rates {
    const MOST_POINTS: usize = 240;

    /// For the second that has this many before it.
    pub(super) fn record(&mut self, second: u32, point: Point) {
        let busiest = |points: &[Option<Point>]| {
            points.iter().flatten().copied().max_by_key(|it| it.packets_per_second)
        };
        while (second / self.step_seconds.max(1)) as usize >= Self::MOST_POINTS {
            self.points = self.points.chunks(2).map(busiest).collect();
            self.step_seconds = 2 * self.step_seconds.max(1);
        }
        let index = (second / self.step_seconds.max(1)) as usize;
        self.points.resize(self.points.len().max(index + 1), None);
        self.points[index] = busiest(&[self.points[index], Some(point)]);
    }
}

impl Incident {
    /// In whole seconds.
    pub fn length(&self) -> Duration {
        Duration::try_from_secs_f64(self.seconds.round()).unwrap_or_default()
    }

    pub fn refused_share(&self) -> f64 {
        self.summary.refused_packets as f64 / self.summary.packets.max(1) as f64
    }

    pub(super) fn new(start: SystemTime, usual: UsualRates) -> Self {
        let started_at = timestamp(start);
        let id = started_at.replace(['-', ':', 'Z'], "").replace('T', "-");
        Self { summary: Summary { id, started_at, ..Summary::default() }, usual, ..Self::default() }
    }

    pub fn start(&self) -> SystemTime {
        humantime::parse_rfc3339(&self.summary.started_at).unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
