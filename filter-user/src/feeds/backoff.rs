//! How long a publisher is left alone after it has refused us, or we have refused its list.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail};
use reqwest::{Response, StatusCode, header::RETRY_AFTER};
use serde::{Deserialize, Serialize};

use super::{FeedCopy, Version, download};
use crate::{
    policy::Feed,
    text::{self, timestamp},
};

/// For a server that names no time.
const THROTTLED: Duration = Duration::from_hours(1);
/// A longer `Retry-After` is a slip, and would leave the feed stale for good.
const LONGEST_THROTTLED: Duration = Duration::from_hours(7 * 24);
/// Each further refusal makes it four times as long, up to the feed's `refresh`.
const FIRST_REFUSAL: Duration = Duration::from_mins(5);

/// The error of a server that wants no request for a while.
#[derive(Debug)]
pub struct Throttled {
    status: StatusCode,
    wait: Duration,
}

impl Throttled {
    pub fn check(response: &Response) -> Result<()> {
        let asked = response.headers().get(RETRY_AFTER).and_then(|it| {
            let text = it.to_str().ok()?.trim();
            let until =
                || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
            text.parse().ok().map(Duration::from_secs).or_else(until)
        });
        let status = response.status();
        let is_refusal = [StatusCode::TOO_MANY_REQUESTS, StatusCode::FORBIDDEN].contains(&status);
        match asked.or(is_refusal.then_some(THROTTLED)).filter(|_| !status.is_success()) {
            Some(wait) => {
                bail!(Self { status, wait: wait.clamp(Duration::from_secs(1), LONGEST_THROTTLED) })
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Throttled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the server answered {}", self.status)
    }
}

/// An error, or the context of one, that lies in a version itself, so that it would come again.
#[derive(Debug)]
pub struct Unusable {
    pub message: String,
    pub version: Version,
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// A time without requests. It is stored, so that a restart does not end it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    since: SystemTime,
    wait: Duration,
    /// The version that was refused. `None` if it was the server that refused.
    pub refused: Option<Version>,
    pub error: String,
    /// A digest of the settings whose change could end the trouble.
    settings: u64,
}

impl Backoff {
    /// The one that begins if this attempt is not taken. Its `error` is filled in then.
    pub fn after(
        feed: &Feed,
        attempt: &Result<Option<FeedCopy>>,
        last: Option<&Self>,
    ) -> Option<Self> {
        let refusal = |version: &Version| {
            let last = last.filter(|it| it.refused.is_some());
            let wait = last.map_or(FIRST_REFUSAL, |it| it.wait.saturating_mul(4));
            (wait.min(feed.refresh.0), Some(version.clone()))
        };
        let (wait, refused) = match attempt {
            _ if feed.origin.urls().is_empty() => return None,
            Ok(copy) => refusal(&copy.as_ref()?.facts.version),
            Err(error) => match error.downcast_ref::<Throttled>() {
                Some(throttled) => (throttled.wait, None),
                None => refusal(&error.downcast_ref::<Unusable>()?.version),
            },
        };
        let settings = settings(feed, refused.is_some());
        Some(Self { since: SystemTime::now(), wait, refused, error: String::new(), settings })
    }

    #[must_use]
    pub fn because(self, error: &str) -> Self {
        Self { error: error.to_owned(), ..self }
    }

    /// False once the feed's settings have changed in a way that calls for a new attempt.
    pub fn applies_to(&self, feed: &Feed) -> bool {
        self.settings == settings(feed, self.refused.is_some())
    }

    /// A clock that is set back cannot make it longer than it was.
    pub fn remaining(&self) -> Duration {
        self.wait.saturating_sub(self.since.elapsed().unwrap_or_default())
    }

    /// Fails while the server has asked for no requests.
    pub fn ensure_server_is_willing(&self, feed: &Feed) -> Result<()> {
        if self.refused.is_none() && !self.remaining().is_zero() && self.applies_to(feed) {
            bail!(
                "{}, and is not asked again before {}",
                self.error,
                timestamp(SystemTime::now() + self.remaining())
            );
        }
        Ok(())
    }
}

fn settings(feed: &Feed, is_refusal: bool) -> u64 {
    let headers = download::headers(feed).unwrap_or_default();
    let values: Vec<_> = headers.iter().map(|(name, it)| (name.as_str(), it.as_bytes())).collect();
    text::digest(&serde_json::json!([values, is_refusal.then_some(feed)]).to_string())
}
