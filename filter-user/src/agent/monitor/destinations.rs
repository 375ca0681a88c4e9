//! Picks the destinations that get metrics. Anyone can send to more addresses, so their number is bounded.

use std::{cmp::Reverse, collections::HashMap, net::IpAddr};

use crate::stats::Verdicts;

/// Of each kind: the busiest of all time, whose series then last, and the busiest since the last scrape.
const SHOWN: usize = 50;

#[derive(Default)]
pub struct ShownDestinations {
    /// Each one's packets at the last scrape.
    before: HashMap<IpAddr, u64>,
}

fn packets(verdicts: &Verdicts) -> u64 {
    verdicts.named().iter().map(|it| it.1.packets).sum()
}

impl ShownDestinations {
    pub fn choose(&mut self, all: HashMap<IpAddr, Verdicts>) -> Vec<(IpAddr, Verdicts)> {
        let now = all.iter().map(|(&address, it)| (address, packets(it))).collect();
        let (before, mut all) = (std::mem::replace(&mut self.before, now), Vec::from_iter(all));
        all.sort_unstable_by_key(|(address, it)| (Reverse(packets(it)), *address));
        if let Some(rest) = all.get_mut(SHOWN..) {
            let earlier = |address| before.get(&address).copied().unwrap_or(0);
            rest.sort_by_key(|&(address, it)| {
                Reverse(packets(&it).saturating_sub(earlier(address)))
            });
        }
        all.truncate(2 * SHOWN);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Traffic;

    #[test]
    fn a_quiet_guest_is_shown_once_it_is_flooded_and_the_number_stays_bounded() {
        let guest = |n: u64| IpAddr::from((n as u32).to_be_bytes());
        let reading = |flood: u64| {
            let passed =
                |n| Traffic { packets: 1000 * n + if n == 1 { flood } else { 0 }, bytes: 0 };
            (1..=1000)
                .map(|n| (guest(n), Verdicts { passed: passed(n), ..Verdicts::default() }))
                .collect()
        };
        let mut shown = ShownDestinations::default();
        for (flood, has_it) in [(0, false), (500, true)] {
            let chosen: HashMap<_, _> = shown.choose(reading(flood)).into_iter().collect();
            assert_eq!((chosen.len(), chosen.contains_key(&guest(1))), (100, has_it));
            assert!(chosen.contains_key(&guest(1000)));
        }
    }
}
