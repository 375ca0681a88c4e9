//! Keeps each `match-file` in force as it changes. A bad version leaves the last good one.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use log::{info, warn};

use super::{Database, lists::Lists, policies::Active};
use crate::{
    feeds::{self, Names, PolledFile},
    policy::Pattern,
    text::counted,
};

#[derive(Clone)]
pub struct NameFile {
    file: PolledFile,
    patterns: Arc<[Pattern]>,
    pub warning: Option<String>,
}

impl NameFile {
    /// Fails only if there is no version at all.
    fn load(path: &Path, known: Option<Arc<[Pattern]>>) -> Result<Self> {
        let file = PolledFile::new(path, feeds::signature(path));
        let names = Names::read(path).and_then(|names| {
            // A file is empty for a moment while it is written, and all its names would be lost.
            ensure!(
                !names.patterns.is_empty() || known.as_ref().is_none_or(|it| it.is_empty()),
                "{} has turned empty; if that is meant, remove its `match-file`",
                path.display()
            );
            Ok(names)
        });
        let (patterns, warning) = match (names, known) {
            (Ok(names), _) => (names.patterns, names.warning),
            (Err(error), Some(known)) => {
                (known, Some(format!("the last good names stay in force: {error:#}")))
            }
            (Err(error), None) => return Err(error),
        };
        Ok(Self { file, patterns, warning })
    }

    fn path(&self) -> &Path {
        &self.file.path
    }
}

impl Active {
    /// Gives each `match-file` its names: the file's, else the `current` policy's or the database's.
    pub fn with_names(mut self, current: Option<&Self>, database: &Database) -> Result<Self> {
        let mut paths: Vec<_> =
            self.policy.hostnames_mut().filter_map(|it| it.match_file.clone()).collect();
        paths.sort();
        paths.dedup();
        let load = |path: &PathBuf| {
            let held = current.iter().flat_map(|it| &it.name_files).find(|it| it.path() == path);
            let stored = || database.get().ok()?.names(path).ok().flatten();
            NameFile::load(path, held.map(|it| it.patterns.clone()).or_else(stored))
        };
        self.name_files = paths.iter().map(load).collect::<Result<_>>()?;
        self.fill_in_names();
        Ok(self)
    }

    fn fill_in_names(&mut self) {
        for section in self.policy.hostnames_mut() {
            if let Some(file) =
                self.name_files.iter().find(|it| section.match_file.as_deref() == Some(it.path()))
            {
                section.listed = file.patterns.clone();
            }
        }
    }

    pub fn store_names(&self, database: &mut Database) -> Result<()> {
        let files: Vec<_> = self.name_files.iter().map(|it| (it.path(), &*it.patterns)).collect();
        database.get_mut()?.set_names(&files)
    }
}

/// Watches the files of the policy in force.
#[derive(Default)]
pub struct NameFiles(Vec<PolledFile>);

impl NameFiles {
    pub fn of(active: &Active) -> Self {
        Self(active.name_files.iter().map(|it| it.file.clone()).collect())
    }

    /// Takes each file that has changed and then stood still since the last call.
    pub fn poll(&mut self, lists: &mut Lists) {
        for file in &mut self.0 {
            if file.has_changed()
                && let Err(error) = take_names(&file.path, lists)
            {
                warn!("{error:#}");
            }
        }
    }
}

fn take_names(path: &Path, lists: &mut Lists) -> Result<()> {
    let seen = lists.active();
    let Some(index) = seen.name_files.iter().position(|it| it.path() == path) else {
        return Ok(());
    };
    let old = &seen.name_files[index];
    let put = |file: NameFile| {
        lists.amend(&seen, |active| {
            let changed = file.patterns != old.patterns;
            active.name_files[index] = file;
            active.fill_in_names();
            Ok(changed)
        })
    };
    let new = NameFile::load(path, Some(old.patterns.clone()))?;
    new.warning.iter().for_each(|warning| warn!("{warning}"));
    let names = counted(new.patterns.len(), "name", "names");
    match put(new) {
        Ok(false) => return Ok(()),
        Ok(true) => info!("{} is in force: {names}", path.display()),
        Err(error) => {
            let warning = Some(format!("the last good names stay in force: {error:#}"));
            return put(NameFile { warning, ..old.clone() }).and(Err(error));
        }
    }
    // A policy on trial must not take the last good one's copies away.
    let state = lists.publisher.state();
    if state.trial.is_some() { Ok(()) } else { state.active.store_names(&mut lists.database) }
}
