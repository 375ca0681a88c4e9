//! Feeds from URLs.

use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use reqwest::{
    Client, StatusCode,
    header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED},
};
use tokio::task::spawn_blocking;
use url::Url;

use super::{Edition, Version};
use crate::{lists::reader::MAX_FILE_BYTES, policy::Feed, text};

const SILENCE: Duration = Duration::from_secs(15);
/// `feed refresh` waits for two minutes.
const WHOLE: Duration = Duration::from_secs(100);

/// Returns `None` if the server still has the `known` version.
pub async fn download(feed: Feed, url: &Url, known: &Version) -> Result<Option<Edition>> {
    let context = format!("cannot use {}", feed.origin);
    let Some((body, version)) = get(url, known).await.context(context.clone())? else {
        return Ok(None);
    };
    let parse = move || Edition::parse(&feed, text::decode(&body), version);
    spawn_blocking(parse).await?.context(context).map(Some)
}

async fn get(url: &Url, known: &Version) -> Result<Option<(Vec<u8>, Version)>> {
    // It fails only if it is installed already.
    #[expect(
        deprecated,
        reason = "it lacks only post-quantum keys, and the other is far heavier to build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A new client each time reads the system's roots and proxy settings anew, and none sits idle.
    let client = Client::builder()
        .user_agent(concat!("floodwall/", env!("CARGO_PKG_VERSION")))
        .https_only(url.scheme() == "https")
        .connect_timeout(SILENCE)
        .read_timeout(SILENCE)
        .timeout(WHOLE)
        .build()?;
    let mut request = client.get(url.clone());
    for (name, value) in [(IF_NONE_MATCH, &known.tag), (IF_MODIFIED_SINCE, &known.last_modified)] {
        if let Some(value) = value {
            request = request.header(name, value);
        }
    }

    // The URL may hold a key.
    let without_url = |error: reqwest::Error| Error::from(error.without_url());
    let mut response = request.send().await.map_err(without_url)?;
    if response.status() == StatusCode::NOT_MODIFIED && *known != Version::default() {
        return Ok(None);
    }
    ensure!(response.status() == StatusCode::OK, "the server answered {}", response.status());
    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let version = Version { tag: header(ETAG), last_modified: header(LAST_MODIFIED) };

    let (mut body, announced) = (Vec::new(), response.content_length().unwrap_or(0));
    loop {
        ensure!(
            announced.max(body.len() as u64) <= MAX_FILE_BYTES,
            "it is larger than {} MB",
            MAX_FILE_BYTES / 1_000_000
        );
        match response.chunk().await.map_err(without_url).context("the download was cut short")? {
            Some(chunk) => body.extend_from_slice(&chunk),
            None => return Ok(Some((body, version))),
        }
    }
}
