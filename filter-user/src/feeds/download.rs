//! Feeds from URLs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{
    StatusCode,
    header::{ETAG, HeaderMap, HeaderName, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED},
    redirect,
};
use tokio::task::spawn_blocking;
use url::Url;

use super::{
    FeedCopy, Version,
    backoff::{Throttled, Unusable},
    body::Body,
    file::read_secret,
};
use crate::{
    lists::reader::MAX_FILE_BYTES,
    policy::{Feed, HeaderSource, Origin},
    web::{self, without_url},
};

/// `feed refresh` waits for two minutes.
pub const WHOLE: Duration = Duration::from_secs(100);
const MAX_REDIRECTS: usize = 10;

/// Returns `None` if every server still has the `known` version.
pub async fn download(feed: &Feed, known: &Version) -> Result<Option<FeedCopy>> {
    let urls = feed.origin.urls();
    let (mut versions, mut parts) = (known.split(urls.len()), vec![None; urls.len()]);
    for is_conditional in [true, false] {
        for (index, url) in urls.iter().enumerate() {
            if !is_conditional {
                // Only the joined list is kept, so a part that has not changed is needed again.
                if parts[index].is_some() {
                    continue;
                }
                versions[index] = Version::default();
            }
            let message = format!("cannot use {}", Origin::Url(url.clone()));
            let part = get(feed, url, &mut versions[index]).await;
            let part = part.with_context(|| message.clone())?;
            parts[index] =
                part.with_context(|| Unusable { message, version: Version::join(&versions) })?;
        }
        if parts.iter().all(Option::is_none) {
            return Ok(None);
        }
    }
    let parts = parts.into_iter().flatten().collect();
    spawn_blocking(move || FeedCopy::join(parts, Version::join(&versions))).await?.map(Some)
}

/// Brings `version` up to date. The inner error is a fault of that version.
async fn get(feed: &Feed, url: &Url, version: &mut Version) -> Result<Result<Option<FeedCopy>>> {
    let client = web::client_for(url, |it| {
        let it = it.https_only(url.scheme() == "https").timeout(WHOLE);
        if feed.headers.is_empty() { it } else { it.redirect(within_the_origin(url)) }
    })?;
    let mut request = client.get(url.clone()).headers(headers(feed)?);
    for (name, value) in
        [(IF_NONE_MATCH, &version.tag), (IF_MODIFIED_SINCE, &version.last_modified)]
    {
        if let Some(value) = value {
            request = request.header(name, value);
        }
    }

    let response = request.send().await.map_err(without_url)?;
    if response.status() == StatusCode::NOT_MODIFIED && *version != Version::default() {
        return Ok(Ok(None));
    }
    Throttled::check(&response)?;
    ensure!(response.status() == StatusCode::OK, "the server answered {}", response.status());
    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    *version = Version { tag: header(ETAG), last_modified: header(LAST_MODIFIED) };
    Ok(match Body::receive(response, MAX_FILE_BYTES).await? {
        Ok(body) => body.parse(feed, version).await.map(Some),
        Err(error) => Err(error),
    })
}

pub fn headers(feed: &Feed) -> Result<HeaderMap> {
    let header = |(name, source): (&String, &HeaderSource)| {
        let value = match source {
            HeaderSource::Text(text) => text.parse()?,
            HeaderSource::File { file } => read_secret(file)?,
        };
        Ok((name.parse::<HeaderName>()?, value))
    };
    feed.headers.iter().map(header).collect()
}

/// The client would send our headers, and their secrets, to whichever server is named next.
fn within_the_origin(url: &Url) -> redirect::Policy {
    let origin = url.origin();
    redirect::Policy::custom(move |attempt| {
        if attempt.url().origin() != origin {
            return attempt.error(
                "it leads to another server, which `headers` are not sent to; name that URL",
            );
        }
        redirect::Policy::limited(MAX_REDIRECTS).redirect(attempt)
    })
}

impl Version {
    /// One for a feed, from those of its URLs.
    fn join(all: &[Self]) -> Self {
        match all {
            [one] => one.clone(),
            _ => Self { tag: serde_json::to_string(all).ok(), last_modified: None },
        }
    }

    fn split(&self, count: usize) -> Vec<Self> {
        let all = match count {
            1 => Some(vec![self.clone()]),
            _ => self.tag.as_ref().and_then(|it| serde_json::from_str(it).ok()),
        };
        all.filter(|it| it.len() == count).unwrap_or_else(|| vec![Self::default(); count])
    }
}
