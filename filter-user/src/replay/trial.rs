//! One policy in the real kernel programs, attached to nothing.

use std::{ops::AddAssign, time::Duration};

use anyhow::Result;
use filter_common::verdict::Verdict;
use serde::Serialize;

use crate::{
    host::Framing,
    insight::Names,
    kernel::{Clock, Cursor, Fate, Filter, ManualClock, Options},
    policy::{Mode, Policy},
    stats::Stats,
};

/// Linux starts its own clock here, so the programs may look some weeks back.
const CLOCK_START: Duration = Duration::from_hours(49 * 24);
/// Within the hour for which the programs remember that a port serves.
const PORTS_RENEWAL: Duration = Duration::from_mins(50);
const MAX_NAMES: usize = 1000;

/// Each packet is in exactly one of the three.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub passed: u64,
    pub dropped: u64,
    pub would_drop: u64,
}

impl AddAssign<Verdict> for Counts {
    fn add_assign(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Passed => self.passed += 1,
            Verdict::Dropped => self.dropped += 1,
            Verdict::WouldDrop => self.would_drop += 1,
        }
    }
}

pub struct Trial<'a> {
    policy: &'a Policy,
    /// A program's answer does not say what it only observed. So a policy that observes anything
    /// has a second filter, which enforces all of it.
    filters: Vec<Filter>,
    clocks: Vec<ManualClock>,
    now: Duration,
    ports_due: Duration,
    names: Names,
    hellos_read: Cursor,
}

impl<'a> Trial<'a> {
    pub fn new(policy: &'a Policy) -> Result<Self> {
        let mut enforced = Policy::clone(policy);
        enforced.mode = Mode::Enforce;
        enforced.rules.iter_mut().for_each(|rule| rule.mode = Mode::Enforce);
        enforced.feeds.iter_mut().for_each(|feed| feed.mode = feed.mode.and(Some(Mode::Enforce)));
        let mut filters = vec![load(policy)?];
        if enforced != *policy {
            filters.push(load(&enforced)?);
        }
        let clocks = filters.iter().map(Filter::manual_clock).collect::<Result<_>>()?;
        Ok(Self {
            policy,
            filters,
            clocks,
            now: Duration::ZERO,
            ports_due: Duration::ZERO,
            names: Names::default(),
            hellos_read: Cursor::default(),
        })
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
        self.clocks.iter_mut().for_each(|clock| clock.set(CLOCK_START + now));
    }

    pub fn send(&self, frame: &[u8]) -> Result<()> {
        self.filters.iter().try_for_each(|filter| filter.note_sent(frame))
    }

    /// Stands in for the server's UDP sockets. Without them the programs would take its answers
    /// for flows that it opened, and pass whatever those peers sent next.
    pub fn keep_udp_ports_open(&mut self) -> Result<()> {
        if self.now >= self.ports_due {
            self.ports_due = self.now + PORTS_RENEWAL;
            let ports: Vec<_> = (0..=u16::MAX).collect();
            self.filters.iter_mut().try_for_each(|filter| filter.note_serving(&ports))?;
        }
        Ok(())
    }

    pub fn receive(&self, frame: &[u8]) -> Result<Verdict> {
        let mut verdict = Verdict::Passed;
        for (filter, refusal) in self.filters.iter().zip([Verdict::Dropped, Verdict::WouldDrop]) {
            // In a tunnel, a reset is as long as the hello that it replaces.
            let passes = if self.policy.tunnels.is_empty() {
                filter.passes(Framing::Ethernet, frame)?
            } else {
                filter.judge(Framing::Ethernet, frame)? == Fate::Passed
            };
            if !passes {
                verdict = worse(verdict, refusal);
            }
        }
        Ok(verdict)
    }

    /// Call it before the kernel's ring of names can have gone round.
    pub fn take_names(&mut self) -> Result<()> {
        self.names.record(self.filters[0].sampled_hellos(&mut self.hellos_read)?);
        Ok(())
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(Stats {
            hostnames: self.names.heaviest(MAX_NAMES),
            ..self.filters[0].stats(self.policy)?
        })
    }
}

pub fn worse(one: Verdict, other: Verdict) -> Verdict {
    if one == Verdict::Passed || other == Verdict::Dropped { other } else { one }
}

fn load(policy: &Policy) -> Result<Filter> {
    let options = Options { clock: Clock::Manual, skips_samples: true, ..Options::default() };
    let mut filter = Filter::open(policy.tables, options)?;
    filter.load(Framing::Ethernet)?;
    filter.publish(policy, &[])?;
    Ok(filter)
}
