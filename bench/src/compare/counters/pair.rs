//! Both builds' filters, kept in step.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
    fs,
    net::IpAddr,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, IterableMap};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::Value;
use tempfile::TempDir;

use super::cases::Case;
use crate::build::{Build, Fate, Filter, Setup};

const FRAMES_PER_COUNTER_CHECK: u64 = 2000;
const ETHERNET_HEADER: usize = 14;

pub struct Pair {
    /// In the order of [`Build::BOTH`].
    filters: [Box<dyn Filter>; 2],
    _homes: [PinnedSecret; 2],
    is_ip_link: bool,
    skew: bool,
    now: Duration,
    /// How many have been received.
    pub frames: u64,
    last_agreed: u64,
    /// After this many frames, the counters are compared after each one.
    close_look_from: u64,
}

#[derive(Debug)]
pub struct Difference {
    /// After this many frames, all counters were still alike.
    pub last_agreed: u64,
    description: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.description)
    }
}

impl std::error::Error for Difference {}

impl Pair {
    pub fn open(case: &Case, close_look_from: u64, skew: bool) -> Result<Self> {
        let secret = fastrand::Rng::with_seed(case.seed).u64(..) | 1;
        let homes = [PinnedSecret::new(secret)?, PinnedSecret::new(secret)?];
        let [released, current] = [0, 1].map(|which| {
            Build::BOTH[which].open(&Setup {
                policy: &case.policy,
                feeds: &case.feeds,
                home: Some(homes[which].0.path()),
                has_manual_clock: true,
                is_ip_link: case.is_ip_link,
                ..Setup::default()
            })
        });
        let mut pair = Self {
            filters: [released?, current?],
            _homes: homes,
            is_ip_link: case.is_ip_link,
            skew,
            now: Duration::ZERO,
            frames: 0,
            last_agreed: 0,
            close_look_from,
        };
        pair.advance(Duration::from_hours(1));
        Ok(pair)
    }

    pub fn advance(&mut self, time: Duration) {
        self.now += time;
        let ahead = Duration::from_millis((self.skew && self.frames % 1000 >= 500).into());
        self.filters[0].set_time(self.now);
        self.filters[1].set_time(self.now + ahead);
    }

    /// Takes an Ethernet frame, and returns the fate on which both builds agree.
    pub fn receive(&mut self, frame: &[u8]) -> Result<Fate> {
        // A test run takes no less than an Ethernet header's length.
        let can_strip = self.is_ip_link && frame.len() >= 2 * ETHERNET_HEADER;
        let frame = if can_strip { &frame[ETHERNET_HEADER..] } else { frame };
        self.frames += 1;
        let (released, current) = (self.filters[0].judge(frame)?, self.filters[1].judge(frame)?);
        let is_due = self.frames > self.close_look_from
            || self.frames.is_multiple_of(FRAMES_PER_COUNTER_CHECK);
        if is_due || released != current {
            let fates =
                || format!("fate: {} in the release, {} here", show(&released), show(&current));
            let (number, now) = (self.frames, self.now);
            let place = || format!("frame {number} at {now:?} is {}\n{}", hex(frame), fates());
            self.compare_counters().with_context(place)?;
            ensure!(released == current, self.difference(place()));
            self.last_agreed = self.frames;
        }
        Ok(current)
    }

    pub fn send(&mut self, frame: &[u8]) -> Result<()> {
        self.filters.iter().try_for_each(|filter| filter.note_sent(frame))
    }

    pub fn block(&mut self, address: IpAddr) -> Result<()> {
        self.filters.iter_mut().try_for_each(|filter| filter.block(address))
    }

    pub fn reload(&mut self) -> Result<()> {
        self.filters.iter_mut().try_for_each(|filter| filter.reload())
    }

    pub fn compare_counters(&self) -> Result<()> {
        let [released, current] = [counters(&*self.filters[0])?, counters(&*self.filters[1])?];
        let mut description = String::new();
        for name in released.keys().chain(current.keys()).collect::<BTreeSet<_>>() {
            let [was, is] = [&released, &current].map(|it| it.get(name).copied().unwrap_or(0));
            if was != is {
                write!(description, "\n  {name}: {was} in the release, {is} here")?;
            }
        }
        ensure!(description.is_empty(), self.difference(format!("counters differ{description}")));
        Ok(())
    }

    /// Also checks that every frame was counted once, so that two silent builds do not agree.
    pub fn packets_by_reason(&self) -> Result<BTreeMap<String, u64>> {
        let mut reasons = BTreeMap::new();
        for (name, count) in counters(&*self.filters[1])? {
            if let ["", "reasons", reason, _, "packets"] = name.split('/').collect::<Vec<_>>()[..] {
                *reasons.entry(reason.to_owned()).or_default() += count;
            }
        }
        let counted: u64 = reasons.values().sum();
        ensure!(counted == self.frames, "both builds counted {counted} of {} frames", self.frames);
        Ok(reasons)
    }

    fn difference(&self, description: String) -> Difference {
        Difference { last_agreed: self.last_agreed, description }
    }
}

/// Every number in the statistics but zeros, by a path like "/rules/web/passed/bytes".
fn counters(filter: &dyn Filter) -> Result<BTreeMap<String, u64>> {
    let (mut counters, mut pending) = (BTreeMap::new(), vec![(String::new(), filter.stats()?)]);
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Object(fields) => {
                pending.extend(fields.into_iter().map(|(key, it)| (format!("{path}/{key}"), it)));
            }
            Value::Array(items) => pending.extend((0..).zip(items).map(|(index, it)| {
                (format!("{path}/{index} {}", it["name"].as_str().unwrap_or_default()), it)
            })),
            other => counters.extend(other.as_u64().filter(|&it| it > 0).map(|it| (path, it))),
        }
    }
    Ok(counters)
}

fn show(fate: &Fate) -> String {
    match fate {
        Fate::Passed => "passed".to_owned(),
        Fate::Dropped => "dropped".to_owned(),
        Fate::Returned(frame) => format!("returned as {}", hex(frame)),
        Fate::Replaced(frame) => format!("replaced by {}", hex(frame)),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
}

/// A home whose pins hold only the key of all hashes, where release 1 keeps it. With the same key,
/// both builds make the same cookies and evict the same entries from a full table.
struct PinnedSecret(TempDir);

impl PinnedSecret {
    fn new(secret: u64) -> Result<Self> {
        let home = Self(TempDir::new()?);
        mount(Some("bpf"), home.0.path(), Some("bpf"), MsFlags::empty(), None::<&str>)
            .context("cannot mount a BPF file system")?;
        let maps = home.0.path().join("bpf/floodwall/maps-v4");
        fs::create_dir_all(&maps)?;
        let mut array = Array::<_, u64>::create(1, filter_common::BPF_F_MMAPABLE as u32)?;
        array.set(0, secret, 0)?;
        array.map().pin(maps.join("SECRET"))?;
        Ok(home)
    }
}

impl Drop for PinnedSecret {
    fn drop(&mut self) {
        // The mount ends with this process's namespace at the latest.
        let _ = umount2(self.0.path(), MntFlags::MNT_DETACH);
    }
}
