//! Downloads the feeds without which a new policy would refuse its clients, before it applies.

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;

use crate::{
    agent::policies::Active,
    feeds::{self, FeedCopy, Version},
    policy::Feed,
    text::quoted,
};

/// What came of each download, by [`Feed::key`].
pub struct Downloads(Vec<(String, Result<Option<FeedCopy>>)>);

impl Downloads {
    pub async fn of(feeds: Vec<Feed>) -> Self {
        // An async closure here crashes incremental builds with Rust 1.95.
        async fn download(feed: Feed) -> (String, Result<Option<FeedCopy>>) {
            (feed.key(), feeds::fetch(feed, &Version::default()).await)
        }
        Self(join_all(feeds.into_iter().map(download)).await)
    }
}

impl Active {
    /// The feeds that let traffic in and have no version yet.
    pub fn missing_feeds(&self) -> Vec<Feed> {
        let missing = self.feeds().filter(|it| it.1.facts.is_none() && self.policy.lets_in(it.0));
        missing.map(|it| it.0.clone()).collect()
    }

    /// Fails unless each of the [missing feeds](Self::missing_feeds) then has addresses.
    pub fn take_downloads(&mut self, Downloads(mut downloads): Downloads) -> Result<()> {
        let missing: Vec<_> = self.missing_feeds().iter().map(Feed::key).collect();
        let feeds = self.policy.feeds.iter_mut().zip(&mut self.feed_states);
        for (feed, state) in feeds.filter(|it| missing.contains(&it.0.key())) {
            let index = downloads.iter().position(|it| it.0 == feed.key());
            let index =
                index.context("the policy changed during its feeds' download; reload again")?;
            let taken = downloads.swap_remove(index).1.and_then(|copy| {
                state.take(feed, copy, false)?;
                ensure!(!feed.contents.is_empty(), "it lists no address");
                Ok(())
            });
            if let Err(error) = taken {
                bail!(
                    "the policy needs feed {} to let traffic in: {error:#}; correct the feed, or add --force",
                    quoted(&feed.name)
                );
            }
            state.error = None;
        }
        Ok(())
    }
}
