//! Downloads the feeds without which a new policy would refuse its clients, before it applies.

use anyhow::{Context, Error, Result, anyhow, ensure};
use futures_util::future::join_all;

use super::{FeedState, store_backoff};
use crate::{
    agent::{Database, policies::Active},
    feeds::{self, Backoff, FeedCopy, Version},
    policy::Feed,
    text::quoted,
};

/// What came of each download.
pub struct Downloads(Vec<(Feed, Result<Option<FeedCopy>>)>);

impl Downloads {
    pub async fn of(feeds: Vec<Feed>) -> Self {
        // An async closure here crashes incremental builds with Rust 1.95.
        async fn download(feed: Feed) -> (Feed, Result<Option<FeedCopy>>) {
            let fetched = feeds::fetch(&feed, &Version::default()).await;
            (feed, fetched)
        }
        Self(join_all(feeds.into_iter().map(download)).await)
    }

    /// The reload fails then, and one that is tried again must not ask those servers too soon.
    pub fn store_backoffs(&self, database: &mut Database) {
        for (feed, fetched) in &self.0 {
            if let Err(error) = fetched
                && let Some(backoff) = Backoff::after(feed, fetched, None)
                && backoff.refused.is_none()
            {
                store_backoff(database, &feed.key(), Some(&backoff.because(&format!("{error:#}"))));
            }
        }
    }
}

fn needed(feed: &Feed, error: &Error) -> Error {
    anyhow!(
        "the policy needs feed {} to let traffic in: {error:#}; correct the feed, or add --force",
        quoted(&feed.name)
    )
}

impl Active {
    /// The feeds that let traffic in and have no version yet.
    fn missing(&self) -> impl Iterator<Item = (&Feed, &FeedState)> {
        self.feeds().filter(|(feed, state)| {
            state.facts.is_none() && self.policy.lets_in(feed) && !feed.is_crowdsec()
        })
    }

    pub fn missing_feeds(&self) -> Vec<Feed> {
        self.missing().map(|it| it.0.clone()).collect()
    }

    /// Fails if the server of a [missing feed](Self::missing) wants no request now.
    pub fn ensure_servers_are_willing(&self) -> Result<()> {
        self.missing().try_for_each(|(feed, state)| {
            let willing = state.backoff.iter().try_for_each(|it| it.ensure_server_is_willing(feed));
            willing.map_err(|error| needed(feed, &error))
        })
    }

    /// Fails unless each of the [missing feeds](Self::missing) then has addresses.
    pub fn take_downloads(&mut self, Downloads(mut downloads): Downloads) -> Result<()> {
        let missing: Vec<_> = self.missing().map(|it| it.0.key()).collect();
        let feeds = self.policy.feeds.iter_mut().zip(&mut self.feed_states);
        for (feed, state) in feeds.filter(|it| missing.contains(&it.0.key())) {
            let index = downloads.iter().position(|it| it.0.key() == feed.key());
            let index =
                index.context("the policy changed during its feeds' download; reload again")?;
            let taken = downloads.swap_remove(index).1.and_then(|copy| {
                state.take(feed, copy, false)?;
                ensure!(!feed.contents.is_empty(), "it lists no address");
                Ok(())
            });
            taken.map_err(|error| needed(feed, &error))?;
            (state.error, state.backoff) = (None, None);
        }
        Ok(())
    }
}
