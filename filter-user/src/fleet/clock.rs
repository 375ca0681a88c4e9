//! The fleet's clock: the NATS cluster's, carried on by this host's uptime. No host's own idea of
//! the date can then reorder changes or move an expiry.

use std::{
    fs,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use nix::time::ClockId;
use serde::{Deserialize, Serialize};

/// Milliseconds; as a time, since 1970.
pub type Millis = i64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// The boot whose uptime `offset` goes with.
    boot: String,
    /// The fleet's time less the uptime.
    offset: Millis,
    /// The fleet's time less the wall's, when that was last looked at.
    skew: Millis,
    /// True until the cluster has been heard from in this boot.
    is_guess: bool,
}

impl Clock {
    /// Only the wall clock bridges a reboot. What it gets wrong is corrected at the next contact.
    pub fn resume(saved: Option<Self>) -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        match saved {
            Some(saved) if saved.boot == boot && !boot.is_empty() => saved,
            saved => {
                let skew = saved.map_or(0, |it| it.skew);
                Self { boot, offset: wall() + skew - uptime(), skew, is_guess: true }
            }
        }
    }

    pub fn now(&self) -> Millis {
        uptime() + self.offset
    }

    pub fn is_guess(&self) -> bool {
        self.is_guess
    }

    pub fn offset(&self) -> Millis {
        self.offset
    }

    pub fn skew(&self) -> Millis {
        self.skew
    }

    /// The clock after a measurement of its offset, and a new look at the wall clock. Noise is
    /// left out, since each change costs a write, and a new skew moves every expiry.
    #[must_use]
    pub fn adjusted(&self, measured: Option<Millis>) -> Self {
        let settle =
            |old: Millis, new: Millis, noise| if old.abs_diff(new) > noise { new } else { old };
        let noise = if self.is_guess { 0 } else { 50 };
        let offset = measured.map_or(self.offset, |new| settle(self.offset, new, noise));
        Self {
            boot: self.boot.clone(),
            offset,
            skew: settle(self.skew, uptime() + offset - wall(), 500),
            is_guess: self.is_guess && measured.is_none(),
        }
    }
}

/// It runs on through a suspend, and nobody can set it.
pub fn uptime() -> Millis {
    ClockId::CLOCK_BOOTTIME.now().map_or(0, |it| Duration::from(it).as_millis() as Millis)
}

fn wall() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_millis() as Millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fleets_time_outlives_a_restart_and_is_a_guess_after_a_reboot() {
        const HOUR: Millis = 3_600_000;
        let guess = Clock::resume(None);
        let known = guess.adjusted(Some(guess.offset + HOUR));
        assert!(guess.is_guess() && !known.is_guess());
        assert!(known.skew().abs_diff(HOUR) < 1000);
        assert_eq!(Clock::resume(Some(known.clone())), known);

        let rebooted =
            Clock::resume(Some(Clock { boot: "earlier".to_owned(), offset: 0, ..known }));
        assert!(rebooted.is_guess() && rebooted.now().abs_diff(wall() + HOUR) < 1000);
    }
}
