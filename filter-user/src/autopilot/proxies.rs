//! Finds the sources that carry most of a service's real connections. No I/O.

use serde::{Deserialize, Serialize};

use crate::range::AddressRange;

const TRACKED: usize = 16;
/// Older connections count half as much each time this many have been seen.
const MEMORY: f64 = 400.0;
/// A proxy has been heard this often, and this far apart in seconds, so one page load makes none.
const LEAST: (f64, f64) = (4.0, 2.0);

/// The heaviest sources among the connections that were answered, by Misra and Gries's method.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HeaviestSources {
    all: f64,
    heaviest: Vec<SourceCount>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SourceCount {
    source: AddressRange,
    count: f64,
    is_lasting: bool,
    #[serde(skip)]
    since: f64,
}

impl HeaviestSources {
    pub fn record(&mut self, now: f64, source: AddressRange) {
        self.all += 1.0;
        if let Some(known) = self.heaviest.iter_mut().find(|it| it.source == source) {
            known.count += 1.0;
            known.is_lasting |= now - known.since >= LEAST.1;
        } else if self.heaviest.len() < TRACKED {
            self.heaviest.push(SourceCount { source, count: 1.0, is_lasting: false, since: now });
        } else {
            self.heaviest.iter_mut().for_each(|it| it.count -= 1.0);
            self.heaviest.retain(|it| it.count > 0.0);
        }
        if self.all > MEMORY {
            self.all /= 2.0;
            self.heaviest.iter_mut().for_each(|it| it.count /= 2.0);
        }
    }

    /// Each has a fifth, and together they have most. That allows for a pair of balancers, or four.
    pub fn proxies(&self) -> Vec<AddressRange> {
        let heavy = self
            .heaviest
            .iter()
            .filter(|it| it.is_lasting && it.count >= LEAST.0.max(self.all / 5.0));
        let has_most = heavy.clone().map(|it| it.count).sum::<f64>() > self.all / 2.0;
        heavy.filter(|_| has_most).map(|it| it.source).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    #[test]
    fn balancers_are_found_among_direct_clients_and_a_busy_client_is_not() {
        for (balancers, share, expected) in [(1, 0.7, 1), (3, 0.95, 3), (1, 0.3, 0), (20, 1.0, 0)] {
            let (mut sources, mut random) =
                (HeaviestSources::default(), fastrand::Rng::with_seed(1));
            for time in 0..2000 {
                let n = if random.f64() < share { random.u32(..balancers) } else { random.u32(..) };
                sources.record(time.into(), IpAddr::from(n.to_be_bytes()).into());
            }
            assert_eq!(sources.proxies().len(), expected, "{balancers} with {share}");
        }
    }
}
