//! A task for each feed, which fetches it when it is due, changed or asked for.

use std::{future, time::Duration};

use anyhow::{Result, anyhow};
use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinHandle, spawn_blocking},
    time::sleep,
};

use super::{FeedCopy, FeedMetadata, Version, download::download, read_file, watch::Watch};
use crate::policy::{Feed, Origin};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_hours(1);

/// Whether the feed changed, or why the new copy was refused.
type Outcome = Result<bool, String>;

/// One attempt to fetch a feed, for the agent to act on.
pub struct FetchResult {
    /// See [`Feed::key`].
    pub key: String,
    /// `None` if there is nothing new.
    pub fetched: Result<Option<FeedCopy>>,
    /// Whether to take it even if it has turned empty or its coverage leaps.
    pub force: bool,
    pub receipt: oneshot::Sender<Outcome>,
}

/// A `feed refresh`.
struct Refresh {
    force: bool,
    receipt: oneshot::Sender<Outcome>,
}

/// Dropping it ends the task.
pub struct Fetcher {
    refreshes: mpsc::UnboundedSender<Refresh>,
    task: JoinHandle<Option<()>>,
}

impl Fetcher {
    /// `held` describes the version in force.
    pub fn start(
        feed: &Feed,
        held: Option<&FeedMetadata>,
        results: mpsc::Sender<FetchResult>,
    ) -> Self {
        // The task must not keep an old version's addresses alive.
        let feed = Feed { contents: std::sync::Arc::default(), ..feed.clone() };
        let age = held.and_then(|held| held.checked_at.elapsed().ok());
        let wait = age.map_or(Duration::ZERO, |age| feed.refresh.0.saturating_sub(age));
        let known = held.map(|held| held.version.clone()).unwrap_or_default();
        let (refreshes, asked) = mpsc::unbounded_channel();
        Self { refreshes, task: tokio::spawn(serve(feed, known, wait, asked, results)) }
    }

    /// Fetches the feed now.
    pub fn ask(&self, force: bool) -> impl Future<Output = Result<bool>> + use<> {
        let (receipt, answer) = oneshot::channel();
        // If the task is gone, so is the sender, which the caller then hears of.
        let _ = self.refreshes.send(Refresh { force, receipt });
        async {
            let answer =
                answer.await.map_err(|_| anyhow!("a reload came in between; try again"))?;
            answer.map_err(anyhow::Error::msg)
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    feed: Feed,
    mut known: Version,
    mut wait: Duration,
    mut refreshes: mpsc::UnboundedReceiver<Refresh>,
    results: mpsc::Sender<FetchResult>,
) -> Option<()> {
    let mut watch = match &feed.origin {
        Origin::File(path) => Some(Watch::new(path, known.tag.clone())),
        Origin::Url(_) => None,
    };
    let mut retry = FIRST_RETRY;
    loop {
        let changed = async {
            match &mut watch {
                Some(watch) => watch.changed().await,
                None => future::pending().await,
            }
        };
        let refresh = tokio::select! {
            // Hosts that started together must not keep asking together.
            () = sleep(wait.mul_f64(1.0 + fastrand::f64() / 10.0)) => None,
            () = changed => None,
            refresh = refreshes.recv() => Some(refresh?),
        };

        let fetched = fetch(feed.clone(), &known).await;
        let offered = fetched.as_ref().ok().and_then(|it| Some(it.as_ref()?.facts.version.clone()));
        let (receipt, answer) = oneshot::channel();
        let force = refresh.as_ref().is_some_and(|refresh| refresh.force);
        results.send(FetchResult { key: feed.key(), fetched, force, receipt }).await.ok()?;
        let answer = answer.await.ok()?;

        if answer.is_ok() {
            (known, wait, retry) = (offered.unwrap_or(known), feed.refresh.0, FIRST_RETRY);
        } else {
            (wait, retry) = (retry.min(feed.refresh.0), (retry * 2).min(LONGEST_RETRY));
        }
        if let Some(refresh) = refresh {
            // The command may have been interrupted.
            let _ = refresh.receipt.send(answer);
        }
    }
}

pub(crate) async fn fetch(feed: Feed, known: &Version) -> Result<Option<FeedCopy>> {
    match feed.origin.clone() {
        Origin::Url(url) => download(feed, &url, known).await,
        Origin::File(_) => spawn_blocking(move || read_file(&feed).map(Some)).await?,
    }
}
