//! The version of each feed that a policy holds, and what the operator should know about it.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use anyhow::{Result, bail};

use crate::{
    agent::{Database, guard, policies::Active},
    feeds::{self, Backoff, FeedCopy, FeedMetadata},
    policy::{Feed, FeedAction, Origin},
    text::{counted, joined, quoted},
};

/// What is known of the version whose addresses are in the policy's feed.
#[derive(Clone, Default)]
pub struct FeedState {
    /// `None` while there is none.
    pub(super) facts: Option<FeedMetadata>,
    /// Why the latest attempt to get a newer one failed.
    pub(super) error: Option<String>,
    pub(super) backoff: Option<Backoff>,
    pub(super) metadata_is_stored: bool,
    pub(super) contents_are_stored: bool,
}

impl FeedState {
    /// Finds the best version that needs no download.
    fn load(feed: &mut Feed, current: Option<&Active>, database: &Database) -> Self {
        let key = feed.key();
        let same = current.and_then(|it| it.feeds().find(|(old, _)| old.key() == key));
        let mut state = Self::default();
        if let Some((old, known)) = same {
            (feed.contents, state) = (old.contents.clone(), known.clone());
        }
        if state.facts.is_none()
            && let Ok(Some(FeedCopy { contents, facts })) =
                database.get().and_then(|it| it.feed(&key))
        {
            feed.contents = contents;
            state = Self {
                facts: Some(facts),
                error: None,
                backoff: state.backoff,
                metadata_is_stored: true,
                contents_are_stored: true,
            };
        }
        // The policy's limit may be lower than when that version was taken.
        if let Err(error) = feeds::vet(feed, &feed.contents, None) {
            feed.contents = Arc::default();
            state = Self { error: Some(format!("{error:#}")), ..Self::default() };
        }

        let stored = || database.get().ok()?.backoff(&key).ok()?;
        state.backoff = state.backoff.take().or_else(stored).filter(|it| it.applies_to(feed));
        state.error = state.error.take().or(state.backoff.as_ref().map(|it| it.error.clone()));

        let tag = state.facts.as_ref().and_then(|facts| facts.version.tag.clone());
        if matches!(&feed.origin, Origin::File(path) if tag.is_none() || feeds::signature(path) != tag)
        {
            let taken = feeds::read_file(feed).and_then(|copy| state.take(feed, Some(copy), false));
            state.error = taken.err().map(|error| format!("{error:#}"));
        }
        state
    }

    /// Returns whether the addresses changed. `None` means that the origin has nothing new.
    pub(super) fn take(
        &mut self,
        feed: &mut Feed,
        copy: Option<FeedCopy>,
        force: bool,
    ) -> Result<bool> {
        let Some(FeedCopy { contents, facts }) = copy else {
            self.facts.iter_mut().for_each(|facts| facts.checked_at = SystemTime::now());
            self.metadata_is_stored = false;
            return Ok(false);
        };
        let previous = self.facts.as_ref().filter(|_| !force).map(|_| &*feed.contents);
        feeds::vet(feed, &contents, previous)?;
        let changed = contents != feed.contents;
        if changed {
            (feed.contents, self.contents_are_stored) = (contents, false);
        }
        self.contents_are_stored &=
            self.facts.as_ref().is_some_and(|it| it.expiries == facts.expiries);
        (self.facts, self.metadata_is_stored) = (Some(facts), false);
        Ok(changed)
    }

    pub fn entries(&self) -> u32 {
        self.facts.as_ref().map_or(0, |it| it.entries)
    }

    pub(super) fn skipped(&self) -> u32 {
        self.facts.as_ref().map_or(0, |it| it.skipped)
    }

    /// Since the origin last had this version.
    pub fn age_seconds(&self) -> Option<u64> {
        self.facts.as_ref().map(|it| it.checked_at.elapsed().unwrap_or_default().as_secs())
    }

    pub(super) fn trouble(&self, feed: &Feed) -> Option<String> {
        let name = quoted(&feed.name);
        match (&self.facts, &self.error) {
            (Some(_), None) => None,
            (Some(_), Some(error)) => {
                Some(format!("feed {name} keeps its last good copy: {error}"))
            }
            (None, Some(error)) => Some(format!("feed {name} is not in force: {error}")),
            (None, None) => {
                Some(format!("feed {name} is not in force until it has been downloaded"))
            }
        }
    }
}

impl Active {
    /// Gives each feed its addresses: those of the `current` policy, the database or the file.
    pub fn with_feeds(mut self, current: Option<&Self>, database: &Database) -> Result<Self> {
        self.feed_states =
            self.policy.feeds.iter_mut().map(|it| FeedState::load(it, current, database)).collect();
        if self.policy.blocks_by_feed() {
            self.policy.spared = guard::essential_addresses(&self.policy)?;
        }
        Ok(self)
    }

    pub fn feeds(&self) -> impl Iterator<Item = (&Feed, &FeedState)> {
        self.policy.feeds.iter().zip(&self.feed_states)
    }

    /// Fails if a feed from a file has no version at all.
    pub fn ensure_files_are_read(&self) -> Result<()> {
        let unread = |(feed, state): &(&Feed, &FeedState)| {
            matches!(feed.origin, Origin::File(_)) && state.facts.is_none()
        };
        match self.feeds().find(unread) {
            Some((feed, state)) => {
                bail!("feed {}: {}", quoted(&feed.name), state.error.as_deref().unwrap_or_default())
            }
            None => Ok(()),
        }
    }

    /// What keeps the filter from being ready, and what only deserves a warning.
    pub fn feed_troubles(&self) -> (Vec<String>, Vec<String>) {
        let (mut problems, mut warnings) = (Vec::new(), Vec::new());
        for (feed, state) in self.feeds() {
            let is_needed = matches!(feed.origin, Origin::File(_)) || self.policy.lets_in(feed);
            let list =
                if is_needed && state.facts.is_none() { &mut problems } else { &mut warnings };
            list.extend(state.trouble(feed));
        }
        (problems, warnings)
    }

    /// What is wrong with each feed that has never loaded, or has failed for two refresh periods.
    pub fn stale_feeds(&self) -> BTreeMap<String, String> {
        let stale = self.feeds().filter(|(feed, state)| {
            let is_old = |facts: &FeedMetadata| {
                facts.checked_at.elapsed().is_ok_and(|age| age > 2 * feed.refresh.0)
            };
            state.error.is_some() && state.facts.as_ref().is_none_or(is_old)
        });
        stale.filter_map(|(feed, state)| Some((feed.name.clone(), state.trouble(feed)?))).collect()
    }

    pub fn feed_entries(&self) -> usize {
        self.feed_states.iter().map(|state| state.entries() as usize).sum()
    }

    /// What each feed lists to no effect.
    pub fn feed_notes(&self) -> Vec<String> {
        self.feeds().flat_map(|(feed, state)| self.notes_on(feed, state)).collect()
    }

    pub(super) fn notes_on(&self, feed: &Feed, state: &FeedState) -> Vec<String> {
        let private = feeds::private_ranges(feed);
        let mut spared = self.policy.spared.clone();
        spared.retain(|&it| {
            feed.action == FeedAction::Block
                && feed.contents.overlaps(it)
                && !private.iter().any(|own| own.overlaps(it))
        });
        let skipped = state.skipped() as usize;
        let of_hosts = state.facts.as_ref().filter(|_| matches!(feed.origin, Origin::Hosts(_)));
        let unresolved = of_hosts.map(|it| feeds::unresolved(&it.version)).unwrap_or_default();
        let notes = [
            (!private.is_empty()).then(|| {
                format!(
                    "private addresses are left out, in {}; include-private = true blocks them",
                    joined(&private)
                )
            }),
            (!spared.is_empty()).then(|| {
                format!("a gateway, resolver or SSH client is left out: {}", joined(&spared))
            }),
            (skipped > 0).then(|| {
                if feed.is_crowdsec() {
                    format!(
                        "skipped {}; the log says why",
                        counted(skipped, "decision", "decisions")
                    )
                } else {
                    let count = counted(skipped, "bad line", "bad lines");
                    format!("skipped {count}; `floodwall feed check` names them")
                }
            }),
            (!unresolved.is_empty()).then(|| {
                format!(
                    "cannot look up {}; a name keeps its last addresses for a day",
                    joined(&unresolved)
                )
            }),
        ];
        notes
            .into_iter()
            .flatten()
            .map(|note| format!("feed {}: {note}", quoted(&feed.name)))
            .collect()
    }
}
