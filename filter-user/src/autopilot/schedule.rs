//! Says when the next tick is due. With many services a tick takes long, so in peace there are fewer,
//! and between them the arrivals alone are checked for a surge.

use std::time::Duration;

use super::service::Service;
use crate::kernel::ServiceTables;

/// In peace, and while some service is under an unusual load.
const TICK: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(50)];
/// Under a load, the pause is at least this many times as long as the tick.
const PAUSES: u32 = 30;
/// In peace, each service adds this much to the pause.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Schedule {
    due_at: f64,
    checks: Vec<Check>,
}

/// These lie side by side, where whole services would each miss the cache.
struct Check {
    slot: u16,
    arrivals: u32,
    most_in_a_tick: f64,
}

impl Schedule {
    /// Called after a tick, and returns the pause before the next call of [`Self::wait`].
    pub fn plan<'a>(
        &mut self,
        now: f64,
        took: Duration,
        services: impl ExactSizeIterator<Item = &'a Service> + Clone,
    ) -> Duration {
        self.due_at = now;
        if services.clone().any(|it| it.controller.is_alert()) {
            return (PAUSES * took).clamp(TICK[1], LONGEST_PAUSE / 2);
        }
        let pause = (PAUSE_FOR_EACH * services.len() as u32).min(LONGEST_PAUSE);
        self.due_at += pause.as_secs_f64();
        self.checks.clear();
        self.checks.extend(services.map(|it| Check {
            slot: it.slot,
            arrivals: it.arrivals(),
            most_in_a_tick: it.controller.most_in_calm(TICK[0].as_secs_f64()),
        }));
        TICK[0]
    }

    /// Returns how long to wait, or `None` if it is time for a tick.
    pub fn wait(&mut self, now: f64, tables: &ServiceTables) -> Option<Duration> {
        let has_surged = |it: &mut Check| {
            let before = std::mem::replace(&mut it.arrivals, tables.arrivals(it.slot));
            f64::from(it.arrivals.wrapping_sub(before)) > it.most_in_a_tick
        };
        (now < self.due_at && !self.checks.iter_mut().any(has_surged)).then_some(TICK[0])
    }
}
