//! A feed's bytes, from a file or a response, on their way to a [`FeedCopy`].

use anyhow::{Context, Result, bail, ensure};
use reqwest::Response;
use tokio::task::spawn_blocking;

use super::{
    FeedCopy, Version,
    memory::{self, Allowance, NeedsTurn},
};
use crate::{
    lists::{gzip, reader::MAX_FILE_BYTES},
    policy::Feed,
    text,
    web::without_url,
};

/// Decoding other text makes a copy of up to three times the size.
const MAX_NOT_UTF8_BYTES: u64 = 128_000_000;

pub struct Body {
    pub bytes: Vec<u8>,
    pub allowance: Allowance,
}

impl Body {
    /// The outer error is the network's, and the inner one is that the body is too large.
    pub async fn receive(mut response: Response, max_bytes: u64) -> Result<Result<Self>> {
        let announced = response.content_length().unwrap_or(0);
        if let Err(error) = text::ensure_fits(announced, max_bytes) {
            return Ok(Err(error));
        }
        let allowance = Allowance::now(announced).unwrap_or_default();
        let mut body = Self { bytes: Vec::new(), allowance };
        while let Some(chunk) =
            response.chunk().await.map_err(without_url).context("the download was cut short")?
        {
            let size = (body.bytes.len() + chunk.len()) as u64;
            if let Err(error) = text::ensure_fits(size, max_bytes) {
                return Ok(Err(error));
            }
            if size > body.allowance.bytes() {
                body.allowance = Allowance::largest().await?;
            }
            body.bytes.extend_from_slice(&chunk);
        }
        Ok(Ok(body))
    }

    /// Waits for its turn if it unpacks to much.
    pub async fn parse(mut self, feed: &Feed, version: &Version) -> Result<FeedCopy> {
        loop {
            let (feed, version) = (feed.clone(), version.clone());
            let parsed;
            (parsed, self) =
                spawn_blocking(move || (self.try_to_parse(&feed, version), self)).await?;
            match parsed {
                Err(error) if error.is::<NeedsTurn>() => {
                    self.allowance = Allowance::largest().await?;
                }
                parsed => return parsed,
            }
        }
    }

    /// For a thread that must not wait, since the download whose turn it is may need that thread.
    pub fn parse_now(mut self, feed: &Feed, version: Version) -> Result<FeedCopy> {
        match self.try_to_parse(feed, version.clone()) {
            Err(error) if error.is::<NeedsTurn>() => {
                self.allowance = Allowance::largest_now().ok_or(error)?;
                self.try_to_parse(feed, version)
            }
            parsed => parsed,
        }
    }

    fn try_to_parse(&mut self, feed: &Feed, version: Version) -> Result<FeedCopy> {
        let _parsing = memory::parsing();
        if gzip::is_packed(&self.bytes) {
            let max_bytes = self.allowance.unpacked_bytes(self.bytes.len() as u64);
            let unpacked = gzip::unpack(&self.bytes, max_bytes)?;
            if unpacked.len() as u64 > max_bytes {
                ensure!(self.allowance.is_largest(), NeedsTurn);
                bail!(
                    "with what it unpacks to, it is larger than {} MB",
                    MAX_FILE_BYTES / 1_000_000
                );
            }
            self.bytes = unpacked;
        }
        let bytes = std::mem::take(&mut self.bytes);
        if let Err(error) = text::ensure_fits(bytes.len() as u64, MAX_NOT_UTF8_BYTES) {
            str::from_utf8(&bytes)
                .ok()
                .with_context(|| format!("{error}, and not UTF-8; convert it"))?;
        }
        FeedCopy::parse(feed, text::decode_owned(bytes), version)
    }
}
