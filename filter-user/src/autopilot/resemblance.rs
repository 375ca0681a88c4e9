//! Learns what real clients' first datagrams look like, and scores strangers against that. See
//! [`filter_common::resemblance`]. No I/O.

use std::collections::{BTreeMap, VecDeque};

use filter_common::resemblance::{FEATURES, Features, UNIT};
use serde::{Deserialize, Serialize};

/// Older clients count half as much each time this many have been seen.
const MEMORY: f32 = 2000.0;
const FEWEST: f32 = 3.0;
/// The strangers of the moment are this many of the latest.
const LATEST: usize = 256;
/// No one feature counts for more than this many factors of e.
const STRONGEST: f32 = 4.0;

pub type Scores = [[i8; 256]; FEATURES];

/// How often each feature had each value. No payload can be got back from it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histograms([BTreeMap<u8, f32>; FEATURES]);

impl Histograms {
    pub fn count(&self) -> f32 {
        self.0[0].values().sum()
    }

    pub fn record(&mut self, features: Features) {
        self.add(features);
        if self.count() > MEMORY {
            for counts in &mut self.0 {
                counts.values_mut().for_each(|it| *it /= 2.0);
                counts.retain(|_, it| *it > 0.1);
            }
        }
    }

    fn add(&mut self, features: Features) {
        self.0
            .iter_mut()
            .zip(features)
            .for_each(|(counts, value)| *counts.entry(value).or_default() += 1.0);
    }

    /// The more values a feature has had, the likelier is one that it has not (Witten and Bell).
    fn shares(&self, feature: usize) -> [f32; 256] {
        let counts = &self.0[feature];
        let (kinds, all) = (counts.len() as f32, counts.values().sum::<f32>());
        std::array::from_fn(|it| {
            (counts.get(&(it as u8)).unwrap_or(&0.0) + kinds / 256.0) / (all + kinds)
        })
    }
}

#[derive(Default)]
pub struct Strangers(VecDeque<Features>);

impl Strangers {
    pub fn record(&mut self, features: Features) {
        self.0.push_front(features);
        self.0.truncate(LATEST);
    }

    /// `None` while too little is known of either side.
    pub fn scores(&self, real: &Histograms) -> Option<Scores> {
        let mut now = Histograms::default();
        self.0.iter().for_each(|&it| now.add(it));
        (real.count() >= FEWEST && now.count() >= FEWEST).then(|| {
            std::array::from_fn(|feature| {
                let (real, now) = (real.shares(feature), now.shares(feature));
                std::array::from_fn(|value| {
                    // No value is rarer than chance, or a flood would gain by each change of its shape.
                    let ratio = real[value] / now[value].max(1.0 / 256.0);
                    (ratio.ln().clamp(-STRONGEST, STRONGEST) * UNIT as f32) as i8
                })
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use filter_common::{rank::Rank, resemblance::place};

    use super::*;

    #[test]
    fn new_clients_go_before_junk_of_any_shape_even_one_that_was_not_seen_yet() {
        let random = &mut Rng::with_seed(1);
        let client = |it: &mut Rng| [it.u8(44..60), 12, it.u8(128..238), 16, 77, it.u8(1..224)];
        let shapes: [fn(&mut Rng) -> Features; 3] = [
            |it| [(); 6].map(|()| it.u8(..)),
            |it| [it.u8(44..60), 200, 0, 36, 9, it.u8(..)],
            |it| [it.u8(44..60), 12, it.u8(128..238), it.u8(20..), it.u8(80..), it.u8(1..224)],
        ];
        let mut real = Histograms::default();
        (0..30).for_each(|_| real.record(client(random)));
        for seen in shapes {
            let mut strangers = Strangers::default();
            (0..300).for_each(|_| strangers.record(seen(random)));
            let scores = strangers.scores(&real).unwrap();
            let rank = |features: Features| {
                let each = (0..FEATURES).map(|it| i32::from(scores[it][usize::from(features[it])]));
                let (rank, _) = place(each.sum());
                [Rank::STRAY, Rank::NEWCOMER, Rank::LIKELY].iter().position(|&it| it == rank)
            };
            let worst = (0..1000).map(|_| rank(client(random))).min().unwrap();
            for sent in shapes {
                assert!((0..1000).filter(|_| rank(sent(random)) >= worst).count() < 30);
            }
        }
    }
}
