//! Gets a feed's addresses from its file, its URLs, DNS or CrowdSec, and decides whether they can be trusted.

mod backoff;
mod body;
mod crowdsec;
mod download;
mod fetcher;
mod file;
mod hosts;
pub(crate) mod memory;
mod names;
mod vet;
mod watch;

use std::{sync::Arc, time::SystemTime};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub(crate) use self::{backoff::Backoff, fetcher::fetch, file::open_regular, hosts::unresolved};
pub use self::{
    fetcher::{FetchResult, Fetcher},
    file::{read_file, signature},
    names::{Names, load_names},
    vet::{private_ranges, vet},
    watch::PolledFile,
};
use crate::{
    lists::{Contents, MAX_ENTRIES, reader},
    policy::{Feed, Origin, Policy},
    range::AddressRange,
    text::{counted, quoted},
};

#[deprecated = "renamed to `Fetcher`"]
pub type Courier = Fetcher;
#[deprecated = "renamed to `FetchResult`"]
pub type Delivery = FetchResult;
#[deprecated = "renamed to `FeedCopy`"]
pub type Edition = FeedCopy;
#[deprecated = "renamed to `FeedMetadata`"]
pub type Facts = FeedMetadata;

/// One version of a feed.
#[derive(Clone, Debug)]
pub struct FeedCopy {
    pub contents: Arc<Contents>,
    pub facts: FeedMetadata,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeedMetadata {
    pub entries: u32,
    pub skipped: u32,
    /// When the origin last had this version.
    pub checked_at: SystemTime,
    pub version: Version,
    /// For a feed whose entries end by themselves.
    pub(crate) expiries: Arc<[Expiry]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Expiry {
    pub range: AddressRange,
    pub at: SystemTime,
}

/// What the origin calls a version, so that it can be asked whether there is a newer one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// A server's entity tag or a file's [`signature`]. For several URLs or names, it is JSON.
    pub tag: Option<String>,
    pub last_modified: Option<String>,
}

impl FeedCopy {
    fn parse(feed: &Feed, text: String, version: Version) -> Result<Self> {
        let reading = reader::read(&text, &feed.select)?;
        if let Some(first) = reader::dropped_host_bits(&text, &reading.ranges).first() {
            log::warn!("feed {}, line {}: {}", quoted(&feed.name), first.line, first.error);
        }
        drop(text);
        feed.action.list().map_or(Ok(()), |list| reading.check_suits(list))?;
        if let Some(first) = reading.bad_lines.first() {
            ensure!(
                reading.skipped <= reading.ranges.len(),
                "it has {} and only {}, so it is not taken for a list; line {}: {}",
                counted(reading.skipped, "bad line", "bad lines"),
                counted(reading.ranges.len(), "entry", "entries"),
                first.line,
                first.error
            );
        }
        Self::of(&reading.ranges, reading.skipped as u32, version)
    }

    fn of(ranges: &[AddressRange], skipped: u32, version: Version) -> Result<Self> {
        let (entries, checked_at) = (ranges.len() as u32, SystemTime::now());
        Ok(Self {
            contents: memory::admit(Contents::new(ranges))?,
            facts: FeedMetadata { entries, skipped, checked_at, version, expiries: Arc::default() },
        })
    }

    /// The lists of a feed's URLs as one.
    fn join(parts: Vec<Self>, version: Version) -> Result<Self> {
        let parts = match <[Self; 1]>::try_from(parts) {
            Ok([one]) => return Ok(one),
            Err(parts) => parts,
        };
        let entries = parts.iter().map(|it| it.facts.entries).sum();
        ensure!(entries as usize <= MAX_ENTRIES, "its URLs have more than {MAX_ENTRIES} entries");
        let _parsing = memory::parsing();
        let ranges: Vec<_> = parts.iter().flat_map(|it| it.contents.ranges()).collect();
        let skipped = parts.into_iter().map(|it| it.facts.skipped).sum();
        let mut joined = Self::of(&ranges, skipped, version)?;
        joined.facts.entries = entries;
        Ok(joined)
    }
}

/// Fills in the feeds that come from files, for a command that runs without the agent. Returns a
/// warning for each that fails.
pub fn load_files(policy: &mut Policy) -> Vec<String> {
    let files = policy.feeds.iter_mut().filter(|feed| matches!(feed.origin, Origin::File(_)));
    let load = |feed: &mut Feed| {
        let copy = read_file(feed)?;
        vet(feed, &copy.contents, None)?;
        feed.contents = copy.contents;
        anyhow::Ok(())
    };
    let failures = files.filter_map(|feed| {
        load(feed).with_context(|| format!("feed {}", quoted(&feed.name))).err()
    });
    failures.map(|error| format!("{error:#}")).collect()
}
