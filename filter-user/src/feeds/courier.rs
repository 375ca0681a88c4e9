//! A task for each feed, which fetches it when it is due, changed or asked for.

use std::{future, time::Duration};

use anyhow::{Result, anyhow};
use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinHandle, spawn_blocking},
    time::sleep,
};

use super::{Edition, Facts, Version, download::download, read_file, watch::Watch};
use crate::policy::{Feed, Origin};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_hours(1);

/// Whether the feed changed, or why the delivery was refused.
type Receipt = Result<bool, String>;

/// What a courier brings to the agent.
pub struct Delivery {
    /// See [`Feed::key`].
    pub key: String,
    /// `None` if there is nothing new.
    pub fetched: Result<Option<Edition>>,
    /// Whether to take it even if it has turned empty or its coverage leaps.
    pub force: bool,
    pub receipt: oneshot::Sender<Receipt>,
}

struct Errand {
    force: bool,
    receipt: oneshot::Sender<Receipt>,
}

/// Dropping it ends the task.
pub struct Courier {
    errands: mpsc::UnboundedSender<Errand>,
    task: JoinHandle<Option<()>>,
}

impl Courier {
    /// `held` describes the version in force.
    pub fn start(feed: &Feed, held: Option<&Facts>, deliveries: mpsc::Sender<Delivery>) -> Self {
        // The task must not keep an old version's addresses alive.
        let feed = Feed { contents: std::sync::Arc::default(), ..feed.clone() };
        let age = held.and_then(|held| held.checked_at.elapsed().ok());
        let wait = age.map_or(Duration::ZERO, |age| feed.refresh.0.saturating_sub(age));
        let known = held.map(|held| held.version.clone()).unwrap_or_default();
        let (errands, asked) = mpsc::unbounded_channel();
        Self { errands, task: tokio::spawn(serve(feed, known, wait, asked, deliveries)) }
    }

    /// Fetches the feed now.
    pub fn ask(&self, force: bool) -> impl Future<Output = Result<bool>> + use<> {
        let (receipt, answer) = oneshot::channel();
        // If the task is gone, so is the sender, which the caller then hears of.
        let _ = self.errands.send(Errand { force, receipt });
        async {
            let answer =
                answer.await.map_err(|_| anyhow!("a reload came in between; try again"))?;
            answer.map_err(anyhow::Error::msg)
        }
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    feed: Feed,
    mut known: Version,
    mut wait: Duration,
    mut errands: mpsc::UnboundedReceiver<Errand>,
    deliveries: mpsc::Sender<Delivery>,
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
        let errand = tokio::select! {
            // Hosts that started together must not keep asking together.
            () = sleep(wait.mul_f64(1.0 + fastrand::f64() / 10.0)) => None,
            () = changed => None,
            errand = errands.recv() => Some(errand?),
        };

        let fetched = fetch(feed.clone(), &known).await;
        let offered = fetched.as_ref().ok().and_then(|it| Some(it.as_ref()?.facts.version.clone()));
        let (receipt, answer) = oneshot::channel();
        let force = errand.as_ref().is_some_and(|errand| errand.force);
        deliveries.send(Delivery { key: feed.key(), fetched, force, receipt }).await.ok()?;
        let answer = answer.await.ok()?;

        if answer.is_ok() {
            (known, wait, retry) = (offered.unwrap_or(known), feed.refresh.0, FIRST_RETRY);
        } else {
            (wait, retry) = (retry.min(feed.refresh.0), (retry * 2).min(LONGEST_RETRY));
        }
        if let Some(errand) = errand {
            // The command may have been interrupted.
            let _ = errand.receipt.send(answer);
        }
    }
}

async fn fetch(feed: Feed, known: &Version) -> Result<Option<Edition>> {
    match feed.origin.clone() {
        Origin::Url(url) => download(feed, &url, known).await,
        Origin::File(_) => spawn_blocking(move || read_file(&feed).map(Some)).await?,
    }
}
