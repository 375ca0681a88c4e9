//! Puts new versions of feeds in force, and stores them.

mod commands;
mod held;

use anyhow::Result;
use log::{debug, info, warn};

pub use self::held::Held;
use super::{Agent, guard, policies::Active};
use crate::{
    feeds::{Courier, Delivery, Edition},
    host::heap,
    policy::Feed,
    text::{counted, quoted},
};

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
        heap::release_unused();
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
}
