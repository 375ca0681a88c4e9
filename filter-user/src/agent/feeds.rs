//! Which version of each feed is in force, and the `feed` commands.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use log::{debug, info, warn};

use super::{Agent, Database, guard, policies::Active};
use crate::{
    control::{Change, FeedStatus, Feeds},
    feeds::{self, Courier, Delivery, Edition, Facts},
    kernel,
    policy::{Feed, FeedAction, Origin},
    text::{counted, quoted},
};

/// What is known of the version whose addresses are in the policy's feed.
#[derive(Clone, Default)]
pub struct Held {
    /// `None` while there is none.
    facts: Option<Facts>,
    /// Why the latest attempt to get a newer one failed.
    error: Option<String>,
    facts_are_stored: bool,
    contents_are_stored: bool,
}

impl Held {
    /// Finds the best version that needs no download.
    fn load(feed: &mut Feed, current: Option<&Active>, database: &Database) -> Self {
        let key = feed.key();
        let same = current.and_then(|it| it.feeds().find(|(old, _)| old.key() == key));
        let mut held = Self::default();
        if let Some((old, known)) = same {
            (feed.contents, held) = (old.contents.clone(), known.clone());
        } else if let Ok(Some(Edition { contents, facts })) =
            database.get().and_then(|it| it.feed(&key))
        {
            feed.contents = contents;
            held = Self {
                facts: Some(facts),
                error: None,
                facts_are_stored: true,
                contents_are_stored: true,
            };
        }
        // The policy's limit may be lower than when that version was taken.
        if let Err(error) = feeds::vet(feed, &feed.contents, None) {
            feed.contents = Arc::default();
            held = Self { error: Some(format!("{error:#}")), ..Self::default() };
        }

        let tag = held.facts.as_ref().and_then(|facts| facts.version.tag.clone());
        if matches!(&feed.origin, Origin::File(path) if tag.is_none() || feeds::signature(path) != tag)
        {
            let taken = feeds::read_file(feed).and_then(|edition| held.take(feed, edition, false));
            held.error = taken.err().map(|error| format!("{error:#}"));
        }
        held
    }

    /// Returns whether the addresses changed.
    fn take(
        &mut self,
        feed: &mut Feed,
        Edition { contents, facts }: Edition,
        force: bool,
    ) -> Result<bool> {
        let previous = self.facts.as_ref().filter(|_| !force).map(|_| &*feed.contents);
        feeds::vet(feed, &contents, previous)?;
        let changed = contents != feed.contents;
        if changed {
            (feed.contents, self.contents_are_stored) = (contents, false);
        }
        (self.facts, self.facts_are_stored) = (Some(facts), false);
        Ok(changed)
    }

    fn trouble(&self, feed: &Feed) -> Option<String> {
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
        self.held =
            self.policy.feeds.iter_mut().map(|it| Held::load(it, current, database)).collect();
        if self.policy.blocks_by_feed() {
            self.policy.spared = guard::lifeline_addresses()?;
        }
        Ok(self)
    }

    fn feeds(&self) -> impl Iterator<Item = (&Feed, &Held)> {
        self.policy.feeds.iter().zip(&self.held)
    }

    /// Fails if a feed from a file has no version at all.
    pub fn ensure_files_are_read(&self) -> Result<()> {
        let unread = |(feed, held): &(&Feed, &Held)| {
            matches!(feed.origin, Origin::File(_)) && held.facts.is_none()
        };
        match self.feeds().find(unread) {
            Some((feed, held)) => {
                bail!("feed {}: {}", quoted(&feed.name), held.error.as_deref().unwrap_or_default())
            }
            None => Ok(()),
        }
    }

    /// What keeps the filter from being ready, and what only deserves a warning.
    pub fn feed_troubles(&self) -> (Vec<String>, Vec<String>) {
        let (mut problems, mut warnings) = (Vec::new(), Vec::new());
        for (feed, held) in self.feeds() {
            let is_needed = matches!(feed.origin, Origin::File(_)) || self.policy.lets_in(feed);
            let list =
                if is_needed && held.facts.is_none() { &mut problems } else { &mut warnings };
            list.extend(held.trouble(feed));
        }
        (problems, warnings)
    }

    pub fn feed_entries(&self) -> usize {
        self.held.iter().flat_map(|held| &held.facts).map(|facts| facts.entries as usize).sum()
    }

    /// What each feed lists to no effect.
    pub fn feed_notes(&self) -> Vec<String> {
        self.feeds().flat_map(|(feed, held)| self.notes_on(feed, held)).collect()
    }

    fn notes_on(&self, feed: &Feed, held: &Held) -> Vec<String> {
        let join =
            |ranges: Vec<_>| ranges.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let private = feeds::private_ranges(feed);
        let mut spared = self.policy.spared.clone();
        spared.retain(|&it| {
            feed.action == FeedAction::Block
                && feed.contents.overlaps(it)
                && !private.iter().any(|own| own.overlaps(it))
        });
        let skipped = held.facts.as_ref().map_or(0, |facts| facts.skipped as usize);
        let notes = [
            (!private.is_empty()).then(|| {
                format!(
                    "private addresses are left out, in {}; include-private = true blocks them",
                    join(private)
                )
            }),
            (!spared.is_empty()).then(|| {
                format!("a gateway, resolver or SSH client is left out: {}", join(spared))
            }),
            (skipped > 0).then(|| {
                format!(
                    "skipped {}; `floodwall feed check` names them",
                    counted(skipped, "bad line", "bad lines")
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

impl Agent {
    /// Sets the feeds of the policy in force going.
    pub(super) fn start_feeds(&mut self) {
        let start = |(feed, held): (&Feed, &Held)| {
            Courier::start(feed, held.facts.as_ref(), self.deliveries.clone())
        };
        self.couriers = self.active.feeds().map(start).collect();
        self.store_feeds();
    }

    pub(super) fn receive(&mut self, Delivery { key, fetched, force, receipt }: Delivery) {
        let Some(index) = self.active.policy.feeds.iter().position(|feed| feed.key() == key) else {
            return;
        };
        let taken = fetched.and_then(|edition| self.take_edition(index, edition, force));
        let taken = taken.map_err(|error| format!("{error:#}"));

        let earlier = std::mem::replace(&mut self.active.held[index].error, taken.clone().err());
        let (feed, held) = (&self.active.policy.feeds[index], &self.active.held[index]);
        if let Some(trouble) = held.trouble(feed).filter(|_| held.error != earlier) {
            warn!("{trouble}");
        }
        if let (Ok(true), Some(facts)) = (&taken, &held.facts) {
            info!(
                "feed {} is in force: {}",
                quoted(&feed.name),
                counted(facts.entries as usize, "entry", "entries")
            );
            self.active.notes_on(feed, held).iter().for_each(|note| warn!("{note}"));
        }
        // A reload may have ended the courier.
        let _ = receipt.send(taken);
        self.store_feeds();
        kernel::release_unused();
    }

    fn take_edition(
        &mut self,
        index: usize,
        edition: Option<Edition>,
        force: bool,
    ) -> Result<bool> {
        let Active { policy, held, .. } = &mut self.active;
        let before = (policy.feeds[index].contents.clone(), held[index].clone());
        let Some(edition) = edition else {
            held[index]
                .facts
                .iter_mut()
                .for_each(|facts| facts.checked_at = std::time::SystemTime::now());
            held[index].facts_are_stored = false;
            return Ok(false);
        };
        let changed = held[index].take(&mut policy.feeds[index], edition, force)?;
        if changed && let Err(error) = self.filter.publish(policy, &self.database) {
            (policy.feeds[index].contents, held[index]) = before;
            return Err(error);
        }
        Ok(changed)
    }

    fn store_feeds(&mut self) {
        for (feed, held) in self.active.policy.feeds.iter().zip(&mut self.active.held) {
            let Some(facts) = held.facts.as_ref().filter(|_| !held.facts_are_stored) else {
                continue;
            };
            let contents = (!held.contents_are_stored).then_some(&*feed.contents);
            match self
                .database
                .get_mut()
                .and_then(|store| store.save_feed(&feed.key(), facts, contents))
            {
                Ok(()) => (held.facts_are_stored, held.contents_are_stored) = (true, true),
                Err(error) => {
                    warn!("feed {} applies, but is not cached: {error:#}", quoted(&feed.name));
                }
            }
        }
    }

    /// Follows changes to the gateways, resolvers and SSH clients that feeds must not block.
    pub(super) fn spare_lifelines(&mut self) {
        let policy = &mut self.active.policy;
        let spared = match guard::lifeline_addresses() {
            Ok(spared) => spared,
            Err(error) => return debug!("cannot list the gateways: {error:#}"),
        };
        let before = std::mem::replace(&mut policy.spared, spared);
        let mut changed = before
            .iter()
            .chain(&policy.spared)
            .filter(|it| before.contains(it) != policy.spared.contains(it));
        if changed.any(|&it| policy.feeds.iter().any(|feed| feed.contents.overlaps(it)))
            && let Err(error) = self.filter.publish(policy, &self.database)
        {
            warn!("a feed may be blocking a gateway, a resolver or an SSH client: {error:#}");
            policy.spared = before;
        }
    }

    pub(super) fn feeds(&self) -> Result<Feeds> {
        let stats = self.filter.stats(&self.active.policy)?;
        let status = |(feed, held): (&Feed, &Held)| {
            let facts = held.facts.as_ref();
            let counted =
                stats.feeds.iter().find(|it| it.name == feed.name).map(|it| it.tally.total);
            FeedStatus {
                name: feed.name.clone(),
                action: feed.action,
                mode: feed.mode.unwrap_or_default(),
                origin: feed.origin.to_string(),
                in_force: facts.is_some(),
                entries: facts.map_or(0, |it| it.entries),
                skipped: facts.map_or(0, |it| it.skipped),
                ipv4_addresses: feed.contents.ipv4_addresses(),
                ipv6_addresses: feed.contents.ipv6_addresses(),
                age_seconds: facts.map(|it| it.checked_at.elapsed().unwrap_or_default().as_secs()),
                error: held.error.clone(),
                notes: self.active.notes_on(feed, held),
                dropped: counted.unwrap_or_default().dropped,
                would_drop: counted.unwrap_or_default().would_drop,
            }
        };
        Ok(Feeds { feeds: self.active.feeds().map(status).collect() })
    }

    /// The agent goes on answering while the result is awaited.
    pub(super) fn refresh(
        &self,
        name: Option<&str>,
        force: bool,
    ) -> impl Future<Output = Result<Change>> + use<> {
        let chosen = self
            .active
            .policy
            .feeds
            .iter()
            .zip(&self.couriers)
            .filter(|it| name.is_none_or(|name| name == it.0.name));
        let asked: Vec<_> =
            chosen.map(|(feed, courier)| (quoted(&feed.name), courier.ask(force))).collect();
        let (name, list) = (name.map(quoted), self.settings.home.command("feed list"));
        async move {
            if let Some(name) = name {
                ensure!(
                    !asked.is_empty(),
                    "the policy has no feed called {name}; {list} names them"
                );
            }
            let (mut changed, mut lines, mut failed) = (false, Vec::new(), false);
            for (name, answer) in asked {
                let answer = answer.await.with_context(|| format!("feed {name} stays as it was"));
                (changed, failed) =
                    (changed || matches!(answer, Ok(true)), failed || answer.is_err());
                lines.push(match answer {
                    Ok(true) => format!("feed {name} is updated"),
                    Ok(false) => format!("feed {name} has not changed"),
                    Err(error) => format!("{error:#}"),
                });
            }
            let summary = if lines.is_empty() {
                "the policy has no feeds".to_owned()
            } else {
                lines.join("; ")
            };
            ensure!(!failed, summary);
            Ok(Change { changed, summary, notes: Vec::new() })
        }
    }
}
