//! Feeds from local files.

use std::{
    fs::{self, Metadata, OpenOptions},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::{net::unix::pipe, time::timeout};

use super::{Edition, Version};
use crate::{
    lists::reader::MAX_FILE_BYTES,
    policy::{Feed, Origin},
    text,
};

/// For the changes that inotify misses: behind a symbolic link, or in a folder that came later.
const POLL: Duration = Duration::from_secs(1);

/// The feed's origin must be a file.
pub fn read_file(feed: &Feed) -> Result<Edition> {
    let Origin::File(path) = &feed.origin else { bail!("it has no file") };
    read_regular(path, MAX_FILE_BYTES)
        .and_then(|(text, tag)| {
            Edition::parse(feed, text, Version { tag: Some(tag), last_modified: None })
        })
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Returns the text and its [`signature`].
pub(super) fn read_regular(path: &Path, max_bytes: u64) -> Result<(String, String)> {
    // Opening a pipe by mistake must not wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    text::ensure_fits(metadata.len(), max_bytes)?;
    Ok((text::read(file, max_bytes)?, describe(&metadata)))
}

/// Changes whenever the file is written or replaced. `None` if it is not there.
pub fn signature(path: &Path) -> Option<String> {
    fs::metadata(path).ok().as_ref().map(describe)
}

fn describe(file: &Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

pub struct Watch {
    path: PathBuf,
    seen: Option<String>,
    events: Option<(Inotify, pipe::Receiver)>,
}

impl Watch {
    pub fn new(path: &Path, seen: Option<String>) -> Self {
        let events = || {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?;
            inotify
                .add_watch(
                    path.parent()?,
                    AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_MOVED_TO,
                )
                .ok()?;
            // Waiting for something to read is the same on any descriptor.
            let ready =
                pipe::Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned().ok()?)
                    .ok()?;
            Some((inotify, ready))
        };
        Self { path: path.to_owned(), seen, events: events() }
    }

    /// Returns once the file has changed, and its writer has closed it or paused for a second.
    pub async fn changed(&mut self) {
        let mut polled = self.seen.clone();
        loop {
            let is_closed = timeout(POLL, self.closed()).await.is_ok();
            let now = signature(&self.path);
            if now != self.seen && (is_closed || now == polled) {
                self.seen = now;
                return;
            }
            polled = now;
        }
    }

    async fn closed(&self) {
        if let Some((inotify, ready)) = &self.events {
            while ready.readable().await.is_ok() {
                let events = ready.try_io(|| Ok(inotify.read_events()?)).unwrap_or_default();
                if events.iter().any(|event| event.name.as_deref() == self.path.file_name()) {
                    return;
                }
            }
        }
        std::future::pending::<()>().await;
    }
}
