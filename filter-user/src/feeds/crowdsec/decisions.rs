//! The decisions in force. Each is kept by its id, since several can name one address.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};

use super::super::{Expiry, FeedCopy, Version};
use crate::{lists::MAX_ENTRIES, range::AddressRange};

/// What one poll brought.
#[derive(Default)]
pub struct Update {
    pub new: Vec<(i64, Expiry)>,
    pub deleted: Vec<(i64, AddressRange)>,
    pub skipped: u32,
    pub first_skipped: Option<String>,
}

pub enum Applied {
    Unchanged,
    Changed,
    /// A deletion named an address that is held under other ids, so only a full poll can tell.
    OutOfStep,
}

#[derive(Default)]
pub struct Decisions {
    /// When each ends.
    ends: HashMap<(i64, AddressRange), SystemTime>,
    skipped: u32,
}

impl Decisions {
    /// They need no true ids, since the first poll replaces them all.
    pub fn restored(expiries: &[Expiry]) -> Self {
        Self {
            ends: (0..).zip(expiries).map(|(id, it)| ((id, it.range), it.at)).collect(),
            skipped: 0,
        }
    }

    pub fn apply(&mut self, update: Update) -> Result<Applied> {
        ensure!(
            self.ends.len() + update.new.len() <= MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} decisions"
        );
        if let Some(first) = &update.first_skipped {
            log::warn!("skipped {} of CrowdSec's decisions, such as {first}", update.skipped);
        }
        self.skipped = self.skipped.saturating_add(update.skipped);
        let (mut changed, mut unknown) = (update.skipped > 0, HashSet::new());
        for key in update.deleted {
            if self.ends.remove(&key).is_some() {
                changed = true;
            } else {
                unknown.insert(key.1);
            }
        }
        let is_out_of_step =
            !unknown.is_empty() && self.ends.keys().any(|it| unknown.contains(&it.1));
        changed |= !update.new.is_empty();
        self.ends.extend(update.new.into_iter().map(|(id, it)| ((id, it.range), it.at)));
        Ok(match (is_out_of_step, changed) {
            (true, _) => Applied::OutOfStep,
            (_, true) => Applied::Changed,
            _ => Applied::Unchanged,
        })
    }

    /// Returns whether any had ended.
    pub fn expire(&mut self, now: SystemTime) -> bool {
        let before = self.ends.len();
        self.ends.retain(|_, end| *end > now);
        self.ends.len() < before
    }

    pub fn time_to_next_end(&self) -> Option<Duration> {
        Some(self.ends.values().min()?.duration_since(SystemTime::now()).unwrap_or_default())
    }

    pub fn copy(&self) -> Result<FeedCopy> {
        let ranges: Vec<_> = self.ends.keys().map(|it| it.1).collect();
        let mut copy = FeedCopy::of(&ranges, self.skipped, Version::default())?;
        let mut expiries: Vec<_> =
            self.ends.iter().map(|(key, &at)| Expiry { range: key.1, at }).collect();
        expiries.sort_unstable();
        copy.facts.expiries = expiries.into();
        Ok(copy)
    }
}
