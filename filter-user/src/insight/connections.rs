//! Who holds connections open, and who opens them.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::heaviest::{KEPT, LEAST_SAMPLES, window};
use crate::{
    policy::PrefixLengths,
    range::AddressRange,
    samples::{Batch, SampledPacket},
};

/// The TCP connections that peers hold through the filtered interfaces.
#[derive(Default)]
pub struct OpenConnections {
    pub by_source: HashMap<AddressRange, u64>,
    /// Under an empty name are those that meet no rule.
    pub by_rule: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ConnectionCount {
    pub open: u64,
    /// Admitted or not, estimated from samples.
    pub per_second: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Holder {
    pub name: String,
    #[serde(flatten)]
    pub count: ConnectionCount,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Connections {
    #[serde(flatten)]
    pub count: ConnectionCount,
    /// Those that hold the most, and those that open the most.
    pub sources: Vec<Holder>,
}

/// Connections a second from all sources, and from each that has enough samples.
fn rates(now: Duration, packets: &Batch<SampledPacket>) -> (f64, HashMap<AddressRange, f64>) {
    let (recent, seconds) = window(now, packets, |it| it.time);
    let mut tallies = HashMap::<_, (u64, u64)>::new();
    for sample in recent.iter().filter(|it| it.opens_connection) {
        let tally = tallies.entry(PrefixLengths::SOURCE.around(sample.source.ip())).or_default();
        *tally = (tally.0 + 1, tally.1 + u64::from(sample.weight));
    }
    let all = tallies.values().map(|it| it.1).sum::<u64>() as f64 / seconds;
    tallies.retain(|_, &mut (samples, packets)| samples >= LEAST_SAMPLES || samples == packets);
    (all, tallies.into_iter().map(|(source, it)| (source, it.1 as f64 / seconds)).collect())
}

impl OpenConnections {
    pub fn of(
        &self,
        source: AddressRange,
        now: Duration,
        packets: &Batch<SampledPacket>,
    ) -> ConnectionCount {
        self.count(source, &rates(now, packets).1)
    }

    fn count(&self, source: AddressRange, rates: &HashMap<AddressRange, f64>) -> ConnectionCount {
        ConnectionCount {
            open: self.by_source.get(&source).copied().unwrap_or(0),
            per_second: rates.get(&source).copied().unwrap_or(0.0),
        }
    }

    pub fn ranked(&self, now: Duration, packets: &Batch<SampledPacket>) -> Connections {
        let (per_second, rates) = rates(now, packets);
        let sources =
            self.by_source.keys().chain(rates.keys().filter(|it| !self.by_source.contains_key(it)));
        let mut all: Vec<_> = sources.map(|&it| (it, self.count(it, &rates))).collect();
        let weight = |it: &ConnectionCount| it.open as f64 + it.per_second;
        all.sort_unstable_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)).then(a.0.cmp(&b.0)));
        let holders = all.into_iter().take(KEPT);
        Connections {
            count: ConnectionCount { open: self.by_source.values().sum(), per_second },
            sources: holders.map(|(it, count)| Holder { name: it.to_string(), count }).collect(),
        }
    }
}
