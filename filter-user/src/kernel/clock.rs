//! Moves a [`Clock::Manual`](super::Clock::Manual) without a system call.

use std::time::Duration;

use anyhow::Result;

use super::{Filter, memory::Mapped};

pub struct ManualClock(Mapped<u64>);

impl ManualClock {
    pub fn set(&mut self, now: Duration) {
        self.0[0] = now.as_nanos() as u64;
    }
}

impl Filter {
    pub fn manual_clock(&self) -> Result<ManualClock> {
        Ok(ManualClock(Mapped::new(self.array("CLOCK")?)?))
    }
}
