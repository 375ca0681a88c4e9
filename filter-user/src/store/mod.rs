//! The database: list entries that commands made, copies of bans, feeds and the fleet's state, and
//! the last good policy.
//!
//! It is the only copy of the entries outside the kernel, so the agent's memory does not grow
//! with them.

mod bans;
mod columns;
mod entries;
mod feeds;
mod file;
mod fleet;
mod items;
mod listing;
mod lookup;
mod names;
mod policies;

use std::{
    fs::{self, OpenOptions},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, bail};
use rusqlite::{Connection, ErrorCode, Transaction};

use self::file::Signature;
pub use self::{
    entries::{Added, NewEntries},
    fleet::{Backlog, Changed, Edited, Membership, Objection, View},
    policies::Role,
};
pub(crate) use self::{file::FileChange, listing::Cursor, lookup::Table};

/// "flwl", so that another program's database is not taken for ours.
const APPLICATION_ID: i32 = 0x666c_776c;
/// Migration `i` takes the schema from version `i` to the next. Only append.
const MIGRATIONS: [&str; 6] = [
    include_str!("schema/1-entries.sql"),
    include_str!("schema/2-bans.sql"),
    include_str!("schema/3-feeds.sql"),
    include_str!("schema/4-fleet.sql"),
    include_str!("schema/5-names.sql"),
    include_str!("schema/6-items.sql"),
];
const COUNT_ENTRIES: &str = include_str!("schema/sizes.sql");
/// How long to wait for another program's lock.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Store {
    connection: Connection,
    path: PathBuf,
    /// The file's, as this connection left it.
    signature: Option<Signature>,
}

impl Store {
    /// Opens the database, or creates it. A damaged one is left as it is.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_within(path, PATIENCE)
    }

    /// Waits no longer than `patience` for another program's lock.
    pub(crate) fn open_within(path: &Path, patience: Duration) -> Result<Self> {
        let is_new = !path.exists();
        if is_new {
            let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
            created.with_context(|| format!("cannot create the database {}", path.display()))?;
        }
        let opened = (|| {
            let connection = Connection::open(path)?;
            let mut store = Self { connection, path: path.to_owned(), signature: None };
            store.prepare(patience)?;
            store.signature = Signature::of(path);
            Ok(store)
        })();
        if is_new && opened.is_err() {
            // An empty file would be taken for a database that has been truncated.
            let _ = fs::remove_file(path);
        }
        opened.map_err(|error| explain(path, &error))
    }

    fn prepare(&mut self, patience: Duration) -> Result<()> {
        let db = &mut self.connection;
        db.busy_timeout(patience)?;
        db.set_prepared_statement_cache_capacity(32);
        let number = |pragma| db.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
        let (application, version) = (number("application_id")?, number("user_version")?);
        if application != APPLICATION_ID && number("schema_version")? != 0 {
            bail!("it belongs to another program; move it away");
        }
        let pending = usize::try_from(version).ok().and_then(|version| MIGRATIONS.get(version..));
        let pending = pending.with_context(|| {
            format!("it has version {version}, from a newer floodwall; upgrade floodwall")
        })?;
        if db.pragma_query_value(None, "quick_check", |row| row.get::<_, String>(0))? != "ok" {
            bail!(DAMAGED);
        }

        // A write-ahead log would need free space even to read, and blocks must come back after
        // a reboot on a full or read-only disk.
        db.pragma_update(None, "journal_mode", "TRUNCATE")?;
        db.pragma_update(None, "synchronous", "FULL")?;
        if !pending.is_empty() {
            let transaction = db.transaction()?;
            pending.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
            transaction.commit()?;
        }
        db.pragma_update(None, "temp_store", "MEMORY")?;
        db.execute_batch(COUNT_ENTRIES)?;
        Ok(db.busy_timeout(PATIENCE)?)
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        read(&self.connection).map_err(|error| explain(&self.path, &error))
    }

    /// Returns once the change is on the disk. On an error, none of it is.
    fn write<T>(&mut self, write: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let was_as_left = Signature::of(&self.path) == self.signature;
        let written = (|| {
            let transaction = self.connection.transaction()?;
            let value = write(&transaction)?;
            transaction.commit()?;
            Ok(value)
        })();
        if written.is_err() {
            // After a full disk, SQLite undoes the change and frees its space only at the next read.
            let _ = self.connection.pragma_query(None, "schema_version", |_| Ok(()));
        }
        if was_as_left {
            self.signature = Signature::of(&self.path);
        }
        written.map_err(|error| explain(&self.path, &error))
    }
}

const DAMAGED: &str =
    "it is corrupt; restore it from a backup, or move it away and restart the agent";

fn explain(path: &Path, error: &Error) -> Error {
    let cause = match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DiskFull) => "its disk is full; free some space and try again".to_owned(),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
            "it or its folder is read-only; make them writable and try again".to_owned()
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => DAMAGED.to_owned(),
        Some(ErrorCode::DatabaseBusy) => {
            "another program has locked it; close that and try again".to_owned()
        }
        Some(ErrorCode::SystemIoFailure) => {
            format!("{error}; check that its disk is writable and has space")
        }
        _ => error.to_string(),
    };
    anyhow!("cannot use the database {}: {cause}", path.display())
}

#[cfg(test)]
mod tests {
    use filter_common::address::Family;

    use super::*;
    use crate::{lists::List, range::AddressRange};

    /// It was left with one block by a floodwall that had this many migrations.
    fn upgraded_from(version: usize) -> (tempfile::TempDir, Store) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("db");
        let old = Connection::open(&path).unwrap();
        old.execute_batch(&format!(
            "{}; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version};
             INSERT INTO entries VALUES (4, 0, x'c0000201', x'c0000201', 'block', 't', 'c', NULL, 0, NULL)",
            MIGRATIONS[..version].concat()
        ))
        .unwrap();
        (dir, Store::open(&path).unwrap())
    }

    #[test]
    fn a_database_of_the_first_version_opens_whole() {
        let (_dir, store) = upgraded_from(1);
        let entries = store.entries(List::Block, AddressRange::all(Family::V4)).unwrap();
        assert_eq!(
            entries.iter().map(|it| it.listed.range.to_string()).collect::<Vec<_>>(),
            ["192.0.2.1"]
        );
        assert_eq!(store.bans().unwrap(), []);
    }

    #[test]
    fn the_database_of_release_1_opens_whole() {
        let (_dir, store) = upgraded_from(5);
        assert_eq!((store.count(List::Block).unwrap(), store.items().unwrap()), (1, Vec::new()));
    }

    #[test]
    fn a_database_from_before_fleets_keeps_its_entries_as_its_own() {
        let (_dir, mut store) = upgraded_from(3);
        assert!(store.membership().unwrap().is_none());
        let host = store.join_fleet("edge").unwrap().host;
        assert_eq!(store.join_fleet("other").unwrap().host, host);
        assert_eq!((store.count(List::Block).unwrap(), store.backlog().unwrap().count), (1, 0));
    }
}
