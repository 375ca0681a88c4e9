//! The latest sampled refusals, kept by cause so that a flood of one leaves the others alone.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use crate::samples::{Cause, SampledPacket};

/// About 1.7 MB.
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
            queue.shrink_to_fit();
            !queue.is_empty()
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = &SampledPacket> {
        self.0.values().flatten()
    }
}

#[cfg(test)]
mod tests {
    use filter_common::verdict::{Reason, Verdict};

    use super::*;
    use crate::samples::Decider;

    #[test]
    fn memory_keeps_to_the_limit_as_causes_come_and_go() {
        let (mut drops, address) = (RecentDrops::default(), ([192, 0, 2, 1], 9).into());
        for second in 0..40 {
            let (time, by) = (Duration::from_secs(second), Decider::Rule(second.to_string()));
            let sample = SampledPacket {
                time,
                weight: 1,
                cause: Arc::new(Cause { verdict: Verdict::Dropped, reason: Reason::Banned, by }),
                source: address,
                destination: address,
                protocol: 0,
                length: 60,
                ttl: 64,
                tcp_flags: None,
                icmp_type: None,
                is_later_fragment: false,
                opens_connection: false,
            };
            drops.record(time, vec![sample; 3000]);
            assert!(drops.0.values().map(VecDeque::capacity).sum::<usize>() <= MOST);
        }
        assert_eq!(drops.iter().count(), 40 * (MOST / 40));
    }
}
