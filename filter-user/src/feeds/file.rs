//! Feeds from local files.

use std::{
    fs::{self, File, Metadata, OpenOptions},
    io::Read,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::HeaderValue;
use tokio::task::spawn_blocking;

use super::{
    FeedCopy, Version,
    body::Body,
    memory::{Allowance, NeedsTurn},
};
use crate::{
    lists::reader::MAX_FILE_BYTES,
    policy::{Feed, Origin},
    text,
};

const MAX_SECRET_BYTES: u64 = 1_000_000;

/// The feed's origin must be a file.
pub fn read_file(feed: &Feed) -> Result<FeedCopy> {
    let Origin::File(path) = &feed.origin else { bail!("it has no file") };
    let read = || {
        let (file, size, version) = open_list(path)?;
        read_body(file, Allowance::now(size).context(NeedsTurn)?)?.parse_now(feed, version)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// As [`read_file`], but a large one waits for its turn.
pub(super) async fn fetch_file(feed: &Feed, path: &Path) -> Result<FeedCopy> {
    let read = async {
        let (file, size, version) = open_list(path)?;
        let allowance = match Allowance::now(size) {
            Some(allowance) => allowance,
            None => Allowance::largest().await?,
        };
        spawn_blocking(|| read_body(file, allowance)).await??.parse(feed, &version).await
    };
    read.await.with_context(|| format!("cannot read {}", path.display()))
}

fn open_list(path: &Path) -> Result<(File, u64, Version)> {
    let (file, metadata) = open_regular(path, MAX_FILE_BYTES)?;
    Ok((file, metadata.len(), Version { tag: Some(describe(&metadata)), last_modified: None }))
}

fn read_body(file: File, allowance: Allowance) -> Result<Body> {
    let mut bytes = Vec::new();
    file.take(allowance.bytes() + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= allowance.bytes(), "it grew while it was read");
    Ok(Body { bytes, allowance })
}

/// A header's value. No error quotes it.
pub(super) fn read_secret(path: &Path) -> Result<HeaderValue> {
    let read = || {
        let text = read_regular(path, MAX_SECRET_BYTES)?;
        let mut lines = text::secret_lines(&text);
        let value = lines.next().filter(|_| lines.next().is_none()).and_then(|it| it.parse().ok());
        let mut value: HeaderValue = value.context("write the secret alone, on one line")?;
        value.set_sensitive(true);
        anyhow::Ok(value)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn read_regular(path: &Path, max_bytes: u64) -> Result<String> {
    text::read(open_regular(path, max_bytes)?.0, max_bytes)
}

pub(crate) fn open_regular(path: &Path, max_bytes: u64) -> Result<(File, Metadata)> {
    // Opening a pipe by mistake must not wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    text::ensure_fits(metadata.len(), max_bytes)?;
    Ok((file, metadata))
}

/// Changes whenever the file is written or replaced. `None` if it is not there.
pub fn signature(path: &Path) -> Option<String> {
    fs::metadata(path).ok().as_ref().map(describe)
}

fn describe(file: &Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}
