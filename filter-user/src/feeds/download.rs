//! Feeds from URLs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{
    StatusCode,
    header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED},
};
use tokio::task::spawn_blocking;
use url::Url;

use super::{FeedCopy, Version};
use crate::{
    lists::reader::MAX_FILE_BYTES,
    policy::Feed,
    text,
    web::{self, without_url},
};

/// `feed refresh` waits for two minutes.
const WHOLE: Duration = Duration::from_secs(100);

/// Returns `None` if the server still has the `known` version.
pub async fn download(feed: Feed, url: &Url, known: &Version) -> Result<Option<FeedCopy>> {
    let context = format!("cannot use {}", feed.origin);
    let Some((body, version)) = get(url, known).await.context(context.clone())? else {
        return Ok(None);
    };
    let parse = move || {
        let text = text::decode(&body);
        drop(body);
        FeedCopy::parse(&feed, text, version)
    };
    spawn_blocking(parse).await?.context(context).map(Some)
}

async fn get(url: &Url, known: &Version) -> Result<Option<(Vec<u8>, Version)>> {
    let client = web::client().https_only(url.scheme() == "https").timeout(WHOLE).build()?;
    let mut request = client.get(url.clone());
    for (name, value) in [(IF_NONE_MATCH, &known.tag), (IF_MODIFIED_SINCE, &known.last_modified)] {
        if let Some(value) = value {
            request = request.header(name, value);
        }
    }

    let mut response = request.send().await.map_err(without_url)?;
    if response.status() == StatusCode::NOT_MODIFIED && *known != Version::default() {
        return Ok(None);
    }
    ensure!(response.status() == StatusCode::OK, "the server answered {}", response.status());
    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let version = Version { tag: header(ETAG), last_modified: header(LAST_MODIFIED) };

    let (mut body, announced) = (Vec::new(), response.content_length().unwrap_or(0));
    loop {
        text::ensure_fits(announced.max(body.len() as u64), MAX_FILE_BYTES)?;
        match response.chunk().await.map_err(without_url).context("the download was cut short")? {
            Some(chunk) => body.extend_from_slice(&chunk),
            None => return Ok(Some((body, version))),
        }
    }
}
