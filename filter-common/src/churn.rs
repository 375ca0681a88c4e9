//! Sample and hold for plain limits, while a flood of new sources churns the table of buckets.
//!
//! A forged source comes once, and its bucket would cost a cache miss and two atomic writes. So under
//! churn only one packet in [`SAMPLE_GAP`] meets its bucket, unless its source is *tracked*. A source
//! becomes tracked when its bucket refuses it or is found in debt, and stays so until that debt is paid, or longer.
//!
//! A bucket is never charged for more than its source sent, so nobody is refused wrongly.

use crate::{flow::flow_time, hash::mix, limit::bucket_time};

pub const SAMPLE_GAP: u64 = 16;
/// 64 KB of expiry times. Sources that share a slot are tracked together, which costs only time.
pub const TRACKED_SLOTS: usize = 1 << 14;
/// New sources are counted in windows of 134 ms.
const WINDOW_BITS: u32 = 27;
/// So many on one CPU are churn: 122,000 a second. Fewer take about 1% of that CPU.
const THRESHOLD: u64 = 1 << 14;

/// The sources that one CPU has made buckets for in the present window, added to that window's start.
#[derive(Clone, Copy)]
pub struct NewSources(pub u64);

impl NewSources {
    #[must_use]
    pub const fn plus(self, count: u64, now_ns: u64) -> Self {
        let is_current = (self.0 ^ now_ns) >> WINDOW_BITS == 0;
        Self(count + if is_current { self.0 } else { now_ns >> WINDOW_BITS << WINDOW_BITS })
    }

    /// If they are churn, the end of the next window.
    pub const fn churn_until(self) -> Option<u64> {
        let is_churn = self.0 % (1 << WINDOW_BITS) >= THRESHOLD;
        if is_churn { Some(((self.0 >> WINDOW_BITS) + 2) << WINDOW_BITS) } else { None }
    }
}

/// `source` is a secret hash, so a sender cannot time its packets to be missed.
pub const fn is_sampled(source: u64, sequence: u64) -> bool {
    mix(source ^ sequence).is_multiple_of(SAMPLE_GAP)
}

/// The flow time until which a source with this debt is tracked.
pub const fn tracked_until(debt: u64, now_ns: u64) -> u32 {
    flow_time(now_ns + debt / bucket_time(1)) + 2
}
