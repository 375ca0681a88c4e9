//! Which policy is in force: at the start, on a reload, and when a trial runs out.

use std::{fmt, time::SystemTime};

use anyhow::{Context, Result, bail};
use log::{error, info, warn};
use tokio::time::Instant;

use super::{
    Agent, Database, Settings, feeds::Held, guard, interfaces::Interfaces, names::NameFile,
};
use crate::{
    control::Change,
    kernel,
    lists::Lifetime,
    policy::{Checked, Feed, Mode, Policy, Source},
    store::Role,
    tables,
    text::counted,
};

/// A policy that is ready to apply.
#[derive(Clone)]
pub struct Active {
    pub source: Source,
    pub policy: Policy,
    pub digest: String,
    /// One for each of the policy's feeds.
    pub held: Vec<Held>,
    pub name_files: Vec<NameFile>,
    warnings: Vec<String>,
    /// Why this is not what the policy file says.
    pub instead_of_file: Option<String>,
}

/// A reload that will be undone unless it is confirmed.
pub struct Trial {
    previous: Active,
    pub deadline: Instant,
    pub deadline_by_the_wall: SystemTime,
}

impl Active {
    fn new(source: Source, settings: &Settings) -> Result<Self> {
        let Checked { mut policy, warnings } = Policy::parse(&source, kernel::tick()?)?;
        tables::check_fit(&policy).with_context(|| source.name.clone())?;
        if settings.observe {
            policy.mode = Mode::Observe;
        }
        // What is stored is what ran. A file that was only observed has not proved itself.
        let source = Source { text: policy.to_toml()?, ..source };
        Ok(Self {
            digest: Policy::digest_of(&source.text),
            source,
            policy,
            held: Vec::new(),
            name_files: Vec::new(),
            warnings,
            instead_of_file: None,
        })
    }

    fn from_file(settings: &Settings) -> Result<Self> {
        Self::new(Source::find(settings.policy.as_deref())?, settings)
    }

    /// The file's policy, or else the last good one.
    pub fn at_start(settings: &Settings, database: &Database) -> Result<Self> {
        let stored = |role| database.get().ok().and_then(|store| store.policy(role).ok().flatten());
        let stored = |role| stored(role).and_then(|source| Self::new(source, settings).ok());
        let last_good = stored(Role::LastGood);

        let from_file = Self::from_file(settings).and_then(|new| {
            let new = new.with_feeds(None, database)?;
            if settings.force || last_good.as_ref().is_some_and(|good| good.digest == new.digest) {
                return Ok(new);
            }
            if stored(Role::Unconfirmed).is_some_and(|tried| tried.digest == new.digest) {
                bail!(
                    "{} was tried with --revert-after and never confirmed; {} applies it",
                    new.source.name,
                    settings.home.command("reload")
                );
            }
            guard::check_policy(
                &new.policy,
                last_good.as_ref().map(|good| &good.policy),
                database,
                "start with --observe to try it, or with --force",
            )?;
            Ok(new)
        });
        let active = match (from_file, last_good) {
            (Ok(new), _) => new,
            (Err(error), Some(good)) => {
                let why = format!("running the last good policy, because {error:#}");
                error!("{why}");
                Self { instead_of_file: Some(why), ..good }.with_feeds(None, database)?
            }
            (Err(error), None) => return Err(error),
        };
        active.remarks().iter().for_each(|remark| warn!("{remark}"));
        Ok(active)
    }

    /// All that the operator should hear when it is applied.
    fn remarks(&self) -> Vec<String> {
        let (problems, warnings) = self.feed_troubles();
        [
            self.warnings.clone(),
            self.name_warnings().collect(),
            problems,
            warnings,
            self.feed_notes(),
        ]
        .concat()
    }

    pub fn name_warnings(&self) -> impl Iterator<Item = String> {
        self.name_files.iter().filter_map(|file| file.warning.clone())
    }

    /// Stores this as the last good policy. Returns a warning if it cannot.
    pub fn remember(&self, database: &mut Database) -> Option<String> {
        if self.instead_of_file.is_some() {
            return None;
        }
        self.save_as_last_good(database).err().map(|error| {
            format!("the policy applies, but is not saved as the last good one: {error:#}")
        })
    }

    fn save_as_last_good(&self, database: &mut Database) -> Result<()> {
        let feeds: Vec<_> = self.policy.feeds.iter().map(Feed::key).collect();
        let store = database.get_mut()?;
        store.save_policy(Role::LastGood, &self.source)?;
        store.keep_only_feeds(&feeds)?;
        self.store_names(database)
    }
}

impl fmt::Display for Active {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules = counted(self.policy.rules.len(), "rule", "rules");
        write!(
            f,
            "policy {} is in force: {rules}, {} mode, digest {}",
            self.source.name, self.policy.mode, self.digest
        )
    }
}

impl Agent {
    /// Applies the policy file again. On an error nothing changes.
    pub(super) fn reload(&mut self, revert_after: Option<Lifetime>, force: bool) -> Result<Change> {
        let change = self.try_reload(revert_after, force);
        self.watch.exporter.note_reload(change.is_err());
        change
    }

    fn try_reload(&mut self, revert_after: Option<Lifetime>, force: bool) -> Result<Change> {
        let new =
            Active::from_file(&self.settings)?.with_feeds(Some(&self.active), &self.database)?;
        new.ensure_files_are_read()?;
        if revert_after.is_none() && !force {
            // A policy on trial has not passed the guard, so it is no measure for the next.
            let settled = self.trial.as_ref().map_or(&self.active, |trial| &trial.previous);
            let remedy = "add --revert-after 60s to try it, or --force";
            guard::check_policy(&new.policy, Some(&settled.policy), &self.database, remedy)?;
        }
        let wanted = Interfaces::choose(&self.settings, &new.policy, &self.pins)?;
        if revert_after.is_some() {
            // From here on, an agent that starts will not take the file for a good one.
            self.database.get_mut()?.save_policy(Role::Unconfirmed, &new.source)?;
        }

        let mut notes = new.remarks();
        notes.extend(guard::blocked_lifelines(&new.policy, &self.database)?);
        let previous = self.apply(new, wanted, &mut notes)?;
        let changed = previous.digest != self.active.digest;
        let settled = self.trial.take().map_or(previous, |trial| trial.previous);
        match revert_after {
            Some(wait) => {
                self.trial = Some(Trial {
                    previous: settled,
                    deadline: Instant::now() + wait.get(),
                    deadline_by_the_wall: SystemTime::now() + wait.get(),
                });
                notes.push(format!(
                    "it will be undone in {wait}, unless you run {}",
                    self.settings.home.command("confirm")
                ));
            }
            None => notes.extend(self.active.remember(&mut self.database)),
        }
        info!("{}", self.active);
        Ok(Change { changed, summary: self.active.to_string(), notes })
    }

    pub(super) fn confirm(&mut self) -> Result<Change> {
        if self.trial.is_none() {
            if let Some(why) = &self.active.instead_of_file {
                bail!("there is nothing to confirm: {why}");
            }
            return Ok(Change {
                summary: "no reload is waiting to be confirmed".to_owned(),
                ..Change::default()
            });
        }
        self.active.save_as_last_good(&mut self.database)?;
        self.trial = None;
        info!("the policy is confirmed");
        Ok(Change {
            changed: true,
            summary: format!("confirmed: {}", self.active),
            notes: Vec::new(),
        })
    }

    /// Undoes the reload on trial, if there is one. If that fails, it is tried again shortly.
    pub(super) fn revert(&mut self) {
        let Some(mut trial) = self.trial.take() else { return };
        let why = format!(
            "running the last good policy, because {} was not confirmed in time and was reverted; {} applies it again",
            self.active.source.name,
            self.settings.home.command("reload")
        );
        let previous = Active { instead_of_file: Some(why.clone()), ..trial.previous.clone() };
        // Getting the old rules back matters more than which interfaces they are on.
        let wanted = Interfaces::choose(&self.settings, &previous.policy, &self.pins);
        let wanted = wanted.unwrap_or_else(|_| self.interfaces.same_choice());
        match self.apply(previous, wanted, &mut Vec::new()) {
            Ok(_) => warn!("{why}"),
            Err(error) => {
                error!("cannot revert the policy: {error:#}");
                trial.deadline = Instant::now() + std::time::Duration::from_secs(5);
                self.trial = Some(trial);
            }
        }
    }

    /// Returns the policy that was in force.
    fn apply(
        &mut self,
        new: Active,
        wanted: Interfaces,
        notes: &mut Vec<String>,
    ) -> Result<Active> {
        self.save_bans();
        self.filter.publish(&new.policy, &self.database)?;
        self.lists_behind = None;
        let previous = std::mem::replace(&mut self.active, new);
        self.start_feeds();
        notes.extend(self.follow_fleet());
        self.restore_bans();
        if !previous.policy.keeps_proofs() {
            self.prove_connected_peers();
        }
        if !previous.policy.reads_hellos() {
            self.greet_open_connections();
        }
        self.open_endpoint();
        notes.extend(self.watch.exporter.failure.clone());
        if self.active.policy.tables != self.table_sizes {
            notes.push(
                "the new table sizes apply when the agent restarts, which leaves no gap".to_owned(),
            );
        }
        self.interfaces.adopt(wanted);
        self.reconcile();
        notes.extend(self.interfaces.problems());
        Ok(previous)
    }
}
