//! A task for each feed, which fetches it when it is due, changed or asked for.

use std::{future, time::Duration};

use anyhow::{Result, anyhow, bail};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::sleep,
};

use super::{
    Backoff, FeedCopy, FeedMetadata, Version, backoff::Unusable, crowdsec, download::download,
    file::fetch_file, hosts, watch::Watch,
};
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
    /// What begins if it is not taken.
    pub(crate) backoff: Option<Backoff>,
    /// False if entries have only expired, so that the origin's last error still holds.
    pub(crate) is_from_origin: bool,
}

/// The parts of a [`FetchResult`] that a feed's task fills in.
pub(super) struct Attempt {
    pub fetched: Result<Option<FeedCopy>>,
    pub force: bool,
    pub backoff: Option<Backoff>,
    pub is_from_origin: bool,
}

impl Attempt {
    pub fn forced(fetched: Result<Option<FeedCopy>>) -> Self {
        Self { fetched, force: true, backoff: None, is_from_origin: true }
    }
}

/// A `feed refresh`.
pub(super) struct Refresh {
    force: bool,
    receipt: oneshot::Sender<Outcome>,
}

/// A task's channels to and from the agent.
pub(super) struct Link {
    key: String,
    pub refreshes: mpsc::UnboundedReceiver<Refresh>,
    results: mpsc::Sender<FetchResult>,
}

impl Link {
    /// Returns `None` once the agent has no more use for the task.
    pub async fn deliver(&self, attempt: Attempt, refresh: Option<Refresh>) -> Option<Outcome> {
        let (Attempt { fetched, force, backoff, is_from_origin }, key) =
            (attempt, self.key.clone());
        let (receipt, answer) = oneshot::channel();
        let result = FetchResult { key, fetched, force, receipt, backoff, is_from_origin };
        self.results.send(result).await.ok()?;
        let answer = answer.await.ok()?;
        if let Some(refresh) = refresh {
            // The command may have been interrupted.
            let _ = refresh.receipt.send(answer.clone());
        }
        Some(answer)
    }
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
        Self::resume(feed, held, None, results)
    }

    pub(crate) fn resume(
        feed: &Feed,
        held: Option<&FeedMetadata>,
        backoff: Option<Backoff>,
        results: mpsc::Sender<FetchResult>,
    ) -> Self {
        // The task must not keep an old version's addresses alive.
        let feed = Feed { contents: std::sync::Arc::default(), ..feed.clone() };
        let (refreshes, asked) = mpsc::unbounded_channel();
        let (link, held) = (Link { key: feed.key(), refreshes: asked, results }, held.cloned());
        let task = match feed.origin.clone() {
            Origin::CrowdSec(api) => tokio::spawn(crowdsec::serve(feed, api, held, link)),
            _ => tokio::spawn(serve(feed, held, backoff, link)),
        };
        Self { refreshes, task }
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
    held: Option<FeedMetadata>,
    mut backoff: Option<Backoff>,
    mut link: Link,
) -> Option<()> {
    let age = held.as_ref().and_then(|held| held.checked_at.elapsed().ok());
    let mut wait = age.map_or(Duration::ZERO, |age| feed.refresh.0.saturating_sub(age));
    let (mut known, mut retry) = (held.map(|held| held.version).unwrap_or_default(), FIRST_RETRY);
    let mut watch = match &feed.origin {
        Origin::File(path) => Some(Watch::new(path, known.tag.clone())),
        _ => None,
    };
    loop {
        let changed = async {
            match &mut watch {
                Some(watch) => watch.changed().await,
                None => future::pending().await,
            }
        };
        wait = backoff.as_ref().map_or(wait, Backoff::remaining);
        let refresh = tokio::select! {
            // Hosts that started together must not keep asking together.
            () = sleep(wait.mul_f64(1.0 + fastrand::f64() / 10.0)) => None,
            () = changed => None,
            refresh = link.refreshes.recv() => Some(refresh?),
        };
        let force = refresh.as_ref().is_some_and(|refresh| refresh.force);
        if let Some(Err(error)) = backoff.as_ref().map(|it| it.ensure_server_is_willing(&feed))
            && refresh.is_some()
            && !force
        {
            let _ = refresh?.receipt.send(Err(format!("{error}; --force asks it now")));
            continue;
        }

        let fetched = match backoff.as_ref().filter(|_| refresh.is_none()) {
            Some(backoff) => fetch_unless_refused(&feed, &known, backoff).await,
            None => fetch(&feed, &known).await,
        };
        let offered = fetched.as_ref().ok().and_then(|it| Some(it.as_ref()?.facts.version.clone()));
        let next = Backoff::after(&feed, &fetched, backoff.as_ref());
        let attempt = Attempt { fetched, force, backoff: next.clone(), is_from_origin: true };
        match link.deliver(attempt, refresh).await? {
            Ok(_) => {
                (known, wait, retry) = (offered.unwrap_or(known), feed.refresh.0, FIRST_RETRY);
                backoff = None;
            }
            Err(error) => {
                (wait, retry) = (retry.min(feed.refresh.0), (retry * 2).min(LONGEST_RETRY));
                backoff = next.map(|it| it.because(&error));
            }
        }
    }
}

/// Does not download again the version that was refused.
async fn fetch_unless_refused(
    feed: &Feed,
    known: &Version,
    backoff: &Backoff,
) -> Result<Option<FeedCopy>> {
    let Some(version) = backoff.refused.clone() else { return fetch(feed, known).await };
    match fetch(feed, &version).await? {
        Some(copy) => Ok(Some(copy)),
        None => bail!(Unusable { message: backoff.error.clone(), version }),
    }
}

pub(crate) async fn fetch(feed: &Feed, known: &Version) -> Result<Option<FeedCopy>> {
    match &feed.origin {
        Origin::Url(_) | Origin::Urls(_) => download(feed, known).await,
        Origin::File(path) => fetch_file(feed, path).await.map(Some),
        Origin::Hosts(names) => hosts::resolve(names, known).await.map(Some),
        Origin::CrowdSec(_) => bail!("CrowdSec's decisions arrive only once the policy applies"),
    }
}
