//! Keeps the database open, whatever happens to its file. The filter runs either way.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use log::{error, info, warn};

use crate::{
    kernel::EntrySource,
    lists::Listed,
    range::AddressRange,
    store::{FileChange, Store},
};

/// Opening a large damaged file takes seconds, so a failure is followed by a pause this many times
/// as long as it took.
const PAUSE_FACTOR: u32 = 20;

pub struct Database {
    /// Or why it cannot be opened.
    store: Result<Store, String>,
    path: PathBuf,
    /// Whether it may be created. Otherwise an empty one would lift the entries that are in force.
    is_new: bool,
    next_check: Instant,
    /// Why a deleted one has not been put back.
    pub problem: Option<String>,
    /// What last happened to its file, until the next reload.
    pub warning: Option<String>,
}

impl Database {
    pub fn open(path: &Path, filter_is_on: bool) -> Self {
        if let Some(dir) = path.parent() {
            // If this fails, opening the database says so.
            let _ = fs::create_dir_all(dir);
        }
        let (is_empty, is_missing) = (Store::is_empty_file(path), !path.exists());
        let store = if is_empty && filter_is_on {
            Err(truncated(path))
        } else {
            Store::open(path).map_err(|error| format!("{error:#}"))
        };
        let mut database = Self {
            is_new: store.is_err() && (is_missing || is_empty && !filter_is_on),
            store,
            path: path.to_owned(),
            next_check: Instant::now(),
            problem: None,
            warning: None,
        };
        // Moving it away is also how an operator asks for a new one.
        if database.store.is_ok() && (is_empty || is_missing && filter_is_on) {
            let state = if is_empty { "empty" } else { "missing" };
            database.warn(&format!(
                "was {state}, so any blocks and allows that it held are gone; restore it from a backup if you need them"
            ));
        }
        database
    }

    pub fn get(&self) -> Result<&Store> {
        self.store.as_ref().map_err(|why| anyhow!("{why}"))
    }

    pub fn get_mut(&mut self) -> Result<&mut Store> {
        match (&mut self.store, &self.problem) {
            (Ok(store), None) => Ok(store),
            (Err(why), _) => Err(anyhow!("{why}")),
            (_, Some(why)) => Err(anyhow!("{why}")),
        }
    }

    /// Opens it again if it could not be used or its file has changed. Returns whether it did.
    pub fn reopen(&mut self, is_urgent: bool) -> bool {
        let began = Instant::now();
        if !is_urgent && began < self.next_check {
            return false;
        }
        let is_open = self.needs_opening() && self.try_to_open();
        if self.get_mut().is_err() {
            self.next_check = Instant::now() + began.elapsed() * PAUSE_FACTOR;
        }
        is_open
    }

    fn needs_opening(&mut self) -> bool {
        let Ok(store) = &self.store else { return self.is_new || self.path.exists() };
        let known = self.problem.take();
        match store.file_change() {
            None => return false,
            Some(FileChange::MadeWritable) => {}
            Some(FileChange::Written) => {
                self.warn("was changed or replaced by another program");
            }
            Some(FileChange::Deleted) => {
                if let Err(error) = store.write_back() {
                    let why = format!(
                        "the database was deleted, and a restart would lose its entries; the agent keeps trying to put it back: {error:#}"
                    );
                    if known.as_ref() != Some(&why) {
                        error!("{why}");
                    }
                    self.problem = Some(why);
                    return false;
                }
                self.warn("was deleted, and the agent has put it back; to start afresh, detach before you delete it");
            }
        }
        true
    }

    fn try_to_open(&mut self) -> bool {
        let opened = if !self.is_new && Store::is_empty_file(&self.path) {
            Err(truncated(&self.path))
        } else {
            Store::open_within(&self.path, Duration::ZERO).map_err(|error| format!("{error:#}"))
        };
        match (&opened, &self.store) {
            (Ok(_), Err(_)) => info!("the database {} can be used again", self.path.display()),
            (Err(why), before) if before.as_ref().err() != Some(why) => {
                error!("{why}. The filter keeps the lists that it had");
            }
            _ => {}
        }
        self.is_new &= opened.is_err();
        self.store = opened;
        self.store.is_ok()
    }

    fn warn(&mut self, what: &str) {
        let warning = format!("the database {} {what}", self.path.display());
        warn!("{warning}");
        self.warning = Some(warning);
    }
}

fn truncated(path: &Path) -> String {
    format!(
        "cannot use the database {}: it has been emptied; restore it from a backup, or delete it and restart the agent to lift its entries",
        path.display()
    )
}

impl EntrySource for Database {
    fn overlapping(&self, range: AddressRange, visit: &mut dyn FnMut(Listed)) -> Result<()> {
        self.get()?.overlapping(range, None, visit)
    }
}
