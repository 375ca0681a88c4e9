//! Notices what other programs do to the database's file, and puts a deleted one back.

use std::{
    fs::{self, File, OpenOptions},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::Path,
};

use anyhow::Result;
use nix::unistd::{AccessFlags, access};
use rusqlite::MAIN_DB;

use super::{Store, explain};

/// It changes whenever the file is written or replaced, but not with its owner or mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Signature {
    inode: u64,
    length: u64,
    modified: (i64, i64),
}

impl Signature {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        let modified = (file.mtime(), file.mtime_nsec());
        Some(Self { inode: file.ino(), length: file.len(), modified })
    }
}

/// A reason to open the database again.
pub(crate) enum FileChange {
    Deleted,
    /// By another program.
    Written,
    /// It was read-only when it was opened.
    MadeWritable,
}

impl Store {
    /// Whether SQLite would take the file for a new database, as it does with one byte too.
    pub(crate) fn is_empty_file(path: &Path) -> bool {
        Signature::of(path).is_some_and(|it| it.length <= 1)
    }

    pub(crate) fn file_change(&self) -> Option<FileChange> {
        match Signature::of(&self.path) {
            None => Some(FileChange::Deleted),
            now if now != self.signature => Some(FileChange::Written),
            _ => (self.connection.is_readonly(MAIN_DB).is_ok_and(|it| it)
                && access(&self.path, AccessFlags::W_OK).is_ok())
            .then_some(FileChange::MadeWritable),
        }
    }

    /// Copies a deleted database, which can be read for as long as it is open, to its path.
    pub(crate) fn write_back(&self) -> Result<()> {
        let (copy, dir) = (self.path.with_extension("db-copy"), self.path.with_file_name(""));
        let written = (|| {
            fs::create_dir_all(&dir)?;
            let file = OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&copy)?;
            self.connection
                .execute("VACUUM INTO CAST(? AS TEXT)", [copy.as_os_str().as_bytes()])?;
            file.sync_all()?;
            // Someone may be restoring a backup.
            if !self.path.exists() {
                fs::rename(&copy, &self.path)?;
            }
            Ok(File::open(&dir)?.sync_all()?)
        })();
        // It is there only if it was not needed, or is incomplete.
        let _ = fs::remove_file(&copy);
        written.map_err(|error| explain(&self.path, &error))
    }
}
