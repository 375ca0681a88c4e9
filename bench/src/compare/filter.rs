//! One build's filter, through the public interface of whichever library the parent module names.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use aya::programs::ProgramFd;

use super::library::{
    home::Home,
    host::Framing,
    kernel::{self, Clock, ManualClock, Options, Pins},
    lists::{Contents, List, Listed},
    policy::{Policy, Source},
    range::AddressRange,
};
use crate::build::{Fate, Filter, Setup};

struct Loaded {
    filter: kernel::Filter,
    policy: Policy,
    entries: Vec<Listed>,
    framing: Framing,
    clock: Option<ManualClock>,
}

pub fn open(setup: &Setup) -> Result<Box<dyn Filter>> {
    let policy = policy(setup)?;
    let pins = setup.home.map(|home| Home::new(Some(home))).transpose()?.map(|it| Pins::new(&it));
    let clock = if setup.has_manual_clock { Clock::Manual } else { Clock::Kernel };
    let mut filter =
        kernel::Filter::open(policy.tables, Options { pins, clock, ..Options::default() })?;
    let framing = if setup.is_ip_link { Framing::Ip } else { Framing::Ethernet };
    // Outgoing frames are shown to Ethernet's program in any case.
    filter.load(Framing::Ethernet)?;
    filter.load(framing)?;
    let entries: Vec<_> = setup.blocked.iter().copied().map(blocked).collect();
    filter.publish(&policy, &entries)?;
    let clock = setup.has_manual_clock.then(|| filter.manual_clock()).transpose()?;
    Ok(Box::new(Loaded { filter, policy, entries, framing, clock }))
}

fn policy(setup: &Setup) -> Result<Policy> {
    let parse =
        |text| Policy::parse(&Source { name: "the policy".to_owned(), text }, kernel::tick()?);
    // Release 1 passes invalid packets, and has no key for them. Speed, which is compared on the
    // real clock, includes the test for them.
    let lenient =
        setup.has_manual_clock.then(|| parse(format!("invalid = \"pass\"\n{}", setup.policy)));
    let mut policy =
        lenient.and_then(Result::ok).map_or_else(|| parse(setup.policy.to_owned()), Ok)?.policy;
    for (feed, ranges) in policy.feeds.iter_mut().zip(setup.feeds) {
        let parse = |text: &String| text.parse().map_err(|error| anyhow!("{text}: {error}"));
        let ranges: Vec<AddressRange> = ranges.iter().map(parse).collect::<Result<_>>()?;
        feed.contents = Arc::new(Contents::new(&ranges));
    }
    for section in policy.hostnames_mut() {
        section.listed = setup.names.iter().flat_map(|name| name.parse()).collect();
    }
    Ok(policy)
}

fn blocked(address: IpAddr) -> Listed {
    Listed { list: List::Block, range: address.into(), expires_at: None }
}

impl Filter for Loaded {
    fn judge(&self, frame: &[u8]) -> Result<Fate> {
        Ok(match self.filter.judge(self.framing, frame)? {
            kernel::Fate::Passed => Fate::Passed,
            kernel::Fate::Dropped => Fate::Dropped,
            kernel::Fate::Returned(frame) => Fate::Returned(frame),
            kernel::Fate::Replaced(frame) => Fate::Replaced(frame),
        })
    }

    fn note_sent(&self, frame: &[u8]) -> Result<()> {
        self.filter.note_sent(frame)
    }

    fn set_time(&mut self, now: Duration) {
        if let Some(clock) = &mut self.clock {
            clock.set(now);
        }
    }

    fn block(&mut self, address: IpAddr) -> Result<()> {
        self.entries.push(blocked(address));
        self.filter.update(&self.policy, &self.entries, &[address.into()])
    }

    fn reload(&mut self) -> Result<()> {
        self.filter.publish(&self.policy, &self.entries)
    }

    fn stats(&self) -> Result<serde_json::Value> {
        Ok(serde_json::to_value(self.filter.stats(&self.policy)?)?)
    }

    fn ingress(&self) -> Result<ProgramFd> {
        Ok(self.filter.ingress_fd(self.framing)?.try_clone()?)
    }
}
