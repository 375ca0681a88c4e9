//! Notices that a file has changed, but not before its writer is done.

use std::{
    os::fd::AsFd,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::{net::unix::pipe, time::timeout};

use super::signature;

/// For the changes that inotify misses: behind a symbolic link, or in a folder that came later.
const POLL: Duration = Duration::from_secs(1);

/// A file that is looked at once a second.
#[derive(Clone)]
pub struct PolledFile {
    pub path: PathBuf,
    /// Its [`signature`] at the last change that was reported, and at the last look.
    reported: Option<String>,
    seen: Option<String>,
}

impl PolledFile {
    /// `known` is the signature of the version that the caller has.
    pub fn new(path: &Path, known: Option<String>) -> Self {
        Self { path: path.to_owned(), reported: known.clone(), seen: known }
    }

    /// True once for each change, when the file has stood still since the last look.
    pub fn has_changed(&mut self) -> bool {
        self.look(false)
    }

    fn look(&mut self, is_closed: bool) -> bool {
        let before = std::mem::replace(&mut self.seen, signature(&self.path));
        let has_changed = self.seen != self.reported && (is_closed || self.seen == before);
        if has_changed {
            self.reported.clone_from(&self.seen);
        }
        has_changed
    }
}

/// Also hears of the file being closed, which spares the wait.
pub struct Watch {
    file: PolledFile,
    events: Option<(Inotify, pipe::Receiver)>,
}

impl Watch {
    pub fn new(path: &Path, known: Option<String>) -> Self {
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
        Self { file: PolledFile::new(path, known), events: events() }
    }

    /// Returns once the file has changed, and its writer has closed it or paused for a second.
    pub async fn changed(&mut self) {
        loop {
            let is_closed = timeout(POLL, self.closed()).await.is_ok();
            if self.file.look(is_closed) {
                return;
            }
        }
    }

    async fn closed(&self) {
        if let Some((inotify, ready)) = &self.events {
            while ready.readable().await.is_ok() {
                let events = ready.try_io(|| Ok(inotify.read_events()?)).unwrap_or_default();
                if events.iter().any(|event| event.name.as_deref() == self.file.path.file_name()) {
                    return;
                }
            }
        }
        std::future::pending::<()>().await;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_change_is_reported_once_and_only_after_a_pause() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("list");
        let mut file = PolledFile::new(&path, None);
        for text in ["a", "ab"] {
            fs::write(&path, text).unwrap();
            assert!(!file.has_changed());
        }
        assert!(file.has_changed());
        assert!(!file.has_changed());
    }
}
