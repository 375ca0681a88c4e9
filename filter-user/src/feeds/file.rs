//! Feeds from local files.

use std::{
    fs::{self, File, Metadata, OpenOptions},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

use super::{FeedCopy, Version};
use crate::{
    lists::reader::MAX_FILE_BYTES,
    policy::{Feed, Origin},
    text,
};

/// The feed's origin must be a file.
pub fn read_file(feed: &Feed) -> Result<FeedCopy> {
    let Origin::File(path) = &feed.origin else { bail!("it has no file") };
    read_regular(path, MAX_FILE_BYTES)
        .and_then(|(text, tag)| {
            FeedCopy::parse(feed, text, Version { tag: Some(tag), last_modified: None })
        })
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Returns the text and its [`signature`].
pub(super) fn read_regular(path: &Path, max_bytes: u64) -> Result<(String, String)> {
    let (file, signature) = open_regular(path, max_bytes)?;
    Ok((text::read(file, max_bytes)?, signature))
}

pub(crate) fn open_regular(path: &Path, max_bytes: u64) -> Result<(File, String)> {
    // Opening a pipe by mistake must not wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    text::ensure_fits(metadata.len(), max_bytes)?;
    Ok((file, describe(&metadata)))
}

/// Changes whenever the file is written or replaced. `None` if it is not there.
pub fn signature(path: &Path) -> Option<String> {
    fs::metadata(path).ok().as_ref().map(describe)
}

fn describe(file: &Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}
