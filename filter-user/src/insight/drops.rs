//! The latest sampled refusals, kept by cause so that a flood of one leaves the others alone.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use crate::samples::{Cause, SampledPacket};

/// About 1.5 MB.
const MOST: usize = 16_384;
const MOST_OF_ONE_CAUSE: usize = 4096;
const MEMORY: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct RecentDrops(HashMap<Arc<Cause>, VecDeque<SampledPacket>>);

impl RecentDrops {
    pub fn record(&mut self, now: Duration, samples: Vec<SampledPacket>) {
        for sample in samples.into_iter().filter(|it| it.cause.reason.refuses()) {
            let queue = self.0.entry(sample.cause.clone()).or_default();
            if queue.len() == MOST_OF_ONE_CAUSE {
                queue.pop_front();
            }
            queue.push_back(sample);
        }
        let is_crowded = self.0.values().map(VecDeque::len).sum::<usize>() > MOST;
        let each = if is_crowded { (MOST / self.0.len()).max(1) } else { MOST };
        self.0.retain(|_, queue| {
            let old = queue.partition_point(|it| it.time + MEMORY < now);
            queue.drain(..old.max(queue.len().saturating_sub(each)));
            queue.shrink_to(2 * queue.len());
            !queue.is_empty()
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = &SampledPacket> {
        self.0.values().flatten()
    }
}
