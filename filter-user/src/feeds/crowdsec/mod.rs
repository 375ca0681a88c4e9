//! The feed of CrowdSec's decisions, for which floodwall is a bouncer.

mod api;
mod decisions;

use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use self::{api::Api, decisions::Decisions};
use super::{
    FeedCopy, FeedMetadata,
    fetcher::{Attempt, Link},
};
use crate::policy::{CrowdSecApi, Feed};

/// The stream can miss a decision that is made during a poll, so all are fetched again this often.
const FULL_POLL: Duration = Duration::from_hours(1);
/// How often a poll without news is reported, since each report is written to the disk.
const REPORT: Duration = Duration::from_mins(1);
/// Decisions that end within this time are lifted together.
const EXPIRY_STEP: Duration = Duration::from_secs(1);

struct Bouncer {
    feed: Feed,
    api: Api,
    decisions: Decisions,
    /// When the API last answered. `None` if it never has.
    checked_at: Option<SystemTime>,
    /// `None` if the next poll must be a full one.
    next_full_poll: Option<Instant>,
    next_report: Instant,
}

pub async fn serve(
    feed: Feed,
    api: CrowdSecApi,
    held: Option<FeedMetadata>,
    mut link: Link,
) -> Option<()> {
    let mut bouncer = Bouncer {
        feed,
        api: Api::new(api),
        decisions: Decisions::restored(held.as_ref().map_or(&[], |it| &it.expiries)),
        checked_at: held.map(|it| it.checked_at),
        next_full_poll: None,
        next_report: Instant::now(),
    };
    let mut next_poll = Instant::now();
    loop {
        // This needs no API, so decisions end on time while that is down.
        if bouncer.decisions.expire(SystemTime::now()) {
            let attempt =
                Attempt { is_from_origin: false, ..Attempt::forced(bouncer.copy().map(Some)) };
            link.deliver(attempt, None).await?.ok();
        }
        let expiry =
            bouncer.decisions.time_to_next_end().map(|it| Instant::now() + it.max(EXPIRY_STEP));
        let refresh = tokio::select! {
            () = sleep_until(expiry.map_or(next_poll, |it| it.min(next_poll))) => None,
            refresh = link.refreshes.recv() => Some(refresh?),
        };
        if refresh.is_none() && Instant::now() < next_poll {
            continue;
        }
        next_poll = Instant::now() + bouncer.feed.refresh.0;
        let fetched = bouncer.poll().await;
        if refresh.is_some()
            || !matches!(fetched, Ok(None))
            || Instant::now() >= bouncer.next_report
        {
            bouncer.next_report = Instant::now() + REPORT;
            // Its list may rightly turn empty, or leap when a community list arrives.
            if link.deliver(Attempt::forced(fetched), refresh).await?.is_err() {
                bouncer.next_full_poll = None;
            }
        }
    }
}

impl Bouncer {
    /// Returns `None` if there is no news.
    async fn poll(&mut self) -> Result<Option<FeedCopy>> {
        let mut is_full = self.next_full_poll.is_none_or(|it| it <= Instant::now());
        loop {
            let update = self.api.poll(is_full, self.feed.max_coverage).await?;
            self.checked_at = Some(SystemTime::now());
            if is_full {
                (self.decisions, self.next_full_poll) =
                    (Decisions::default(), Some(Instant::now() + FULL_POLL));
            }
            match self.decisions.apply(update)? {
                decisions::Applied::Unchanged if !is_full => return Ok(None),
                decisions::Applied::OutOfStep if !is_full => is_full = true,
                _ => return self.copy().map(Some),
            }
        }
    }

    fn copy(&self) -> Result<FeedCopy> {
        let mut copy = self.decisions.copy()?;
        copy.facts.checked_at = self.checked_at.unwrap_or(copy.facts.checked_at);
        Ok(copy)
    }
}
