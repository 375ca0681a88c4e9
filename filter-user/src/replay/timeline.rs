//! Makes a clock that only moves forward out of a capture's timestamps.

use std::time::Duration;

/// Packets from several queues are recorded out of order by less than this.
const DISORDER: Duration = Duration::from_millis(100);
/// The kernel programs count to 146 years, so these keep any timestamps within their range.
const LONGEST_GAP: Duration = Duration::from_hours(400 * 24);
const LONGEST_CAPTURE: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Default)]
pub struct Timeline {
    /// The timestamp that `elapsed` stands for.
    latest: Option<Duration>,
    pub elapsed: Duration,
    /// Timestamps that were not followed.
    pub jumps: u64,
}

impl Timeline {
    /// Moves on to a packet. `next` is the timestamp of the one after it.
    pub fn advance(&mut self, stamp: Duration, next: Option<Duration>) {
        let latest = *self.latest.get_or_insert(stamp);
        let is_far = stamp.abs_diff(latest) > DISORDER;
        // One wrong timestamp must not refill every bucket and end every ban.
        let is_stray = is_far && next.is_some_and(|it| it.abs_diff(latest) < it.abs_diff(stamp));
        if is_stray {
            self.jumps += 1;
        } else if let Some(gap) = stamp.checked_sub(latest) {
            self.elapsed = (self.elapsed + gap.min(LONGEST_GAP)).min(LONGEST_CAPTURE);
            self.latest = Some(stamp);
        } else if is_far {
            // The clock was set back. Waiting for it would make one burst of all until then.
            self.jumps += 1;
            self.latest = Some(stamp);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn elapsed(stamps_ms: &[u64]) -> Vec<u128> {
        let stamps: Vec<_> = stamps_ms.iter().copied().map(Duration::from_millis).collect();
        let mut timeline = Timeline::default();
        let step = |(index, &stamp)| {
            timeline.advance(stamp, stamps.get(index + 1).copied());
            timeline.elapsed.as_millis()
        };
        stamps.iter().enumerate().map(step).collect()
    }

    #[test]
    fn pauses_count_and_disorder_adds_no_time() {
        assert_eq!(elapsed(&[50, 9050, 9060, 9055, 9070]), [0, 9000, 9010, 9010, 9020]);
    }

    #[test]
    fn a_stray_timestamp_is_ignored_in_either_direction() {
        assert_eq!(elapsed(&[5000, 0, 5010, u64::MAX, 5020]), [0, 0, 10, 10, 20]);
    }

    #[test]
    fn time_goes_on_after_the_clock_is_set_back() {
        assert_eq!(elapsed(&[5000, 5010, 100, 110, 120]), [0, 10, 10, 20, 30]);
    }
}
