//! `reload`, its dry run, and `confirm`.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use log::info;

use super::Writer;
use crate::{
    agent::{
        choice::Choice, feeds::Downloads, guard, interfaces::Interfaces, lists::Lists,
        monitor::Monitor, policies::Active, publisher::State,
    },
    control::{Change, DryRun},
    lists::Lifetime,
    policy::{Feed, changes},
    store::Role,
    text::quoted,
};

const REMEDY: &str = "add --revert-after 60s to try it, or --force";

/// How far a reload got.
pub enum Reload {
    Done(Change),
    /// Nothing has changed. It is to be tried again once these feeds have been downloaded.
    Needs(Vec<Feed>),
}

impl Writer {
    /// Applies the policy file again. On an error nothing changes.
    pub fn reload(
        &mut self,
        revert_after: Option<Lifetime>,
        force: bool,
        downloads: Option<Downloads>,
    ) -> Result<Reload> {
        let reload = self.counting(|it| it.try_to_reload(revert_after, force, downloads));
        if !matches!(reload, Ok(Reload::Needs(_))) {
            let failed = reload.is_err();
            self.policy_file.note_reload(reload.as_ref().err());
            self.monitor.run(move |it| it.note_reload(failed));
        }
        reload
    }

    fn try_to_reload(
        &mut self,
        revert_after: Option<Lifetime>,
        force: bool,
        downloads: Option<Downloads>,
    ) -> Result<Reload> {
        ensure!(!self.is_stopping, "the agent is stopping");
        let publisher = self.lists.publisher.clone();
        let state = publisher.state();
        let mut new = self.read_policy(&state)?;
        match (downloads, new.missing_feeds()) {
            (Some(downloads), _) => {
                downloads.store_backoffs(&mut self.lists.database);
                new.take_downloads(downloads)?;
            }
            (None, missing) if !force && !missing.is_empty() => {
                new.ensure_servers_are_willing()?;
                return Ok(Reload::Needs(missing));
            }
            (None, _) => {}
        }
        self.check_policy(&new, &state, revert_after.is_none() && !force)?;
        let store = self.lists.database.get_mut()?;
        if revert_after.is_some() {
            // From here on, an agent that starts will not take the file for a good one.
            store.save_policy(Role::Unconfirmed, &new.source)?;
        }

        let (mut notes, new) = (new.remarks(), Arc::new(new));
        notes.extend(guard::blocked_essential_peers(&new.policy, &self.lists.database)?);
        self.save_bans();
        let previous = publisher.replace(&new, revert_after, &self.lists.database)?;
        let (endpoint, attached) = (
            self.monitor.run(Monitor::open_endpoint),
            self.interfaces.run(Interfaces::follow_policy),
        );
        notes.extend(self.follow_policy());
        notes.extend(endpoint.block()?);
        if new.policy.tables != self.table_sizes {
            notes.push(
                "the new table sizes apply when the agent restarts, which leaves no gap".to_owned(),
            );
        }
        notes.extend(attached.block()?);
        if let Some(wait) = revert_after {
            let confirm = publisher.settings.home.command("confirm");
            notes.push(format!("it will be undone in {wait}, unless you run {confirm}"));
        } else {
            self.remember_policy();
            notes.extend(self.unsaved.clone());
        }
        self.lists.database.warning = None;
        info!("{new}");
        let changed = previous.digest != new.digest;
        Ok(Reload::Done(Change { changed, summary: new.to_string(), notes }))
    }

    /// What a reload would change. It fails where that would, but downloads nothing.
    pub fn dry_run(&self, force: bool) -> Result<DryRun> {
        let state = self.lists.publisher.state();
        let new = self.read_policy(&state)?;
        self.check_policy(&new, &state, !force)?;
        let changes = changes(&state.active.source.text, &new.source.text)?;
        let mut notes = new.remarks();
        notes.extend(
            new.missing_feeds()
                .iter()
                .map(|it| format!("feed {} would be downloaded first", quoted(&it.name))),
        );
        let outcome = if changes.is_empty() { "nothing" } else { "these things" };
        let summary =
            format!("nothing was applied; a reload of {} would change {outcome}", new.source.name);
        Ok(DryRun { change: Change { changed: !changes.is_empty(), summary, notes }, changes })
    }

    /// No revert may run meanwhile.
    pub fn confirm(&mut self) -> Result<Change> {
        self.check_database(true);
        let State { active, trial } = self.lists.publisher.state();
        if trial.is_none() {
            if let Some(why) = &active.instead_of_file {
                bail!("there is nothing to confirm: {why}");
            }
            let summary = "no reload is waiting to be confirmed".to_owned();
            return Ok(Change { summary, ..Change::default() });
        }
        active.save_as_last_good(&mut self.lists.database)?;
        self.lists.publisher.end_trial();
        info!("the policy is confirmed");
        Ok(Change { changed: true, summary: format!("confirmed: {active}"), notes: Vec::new() })
    }

    fn read_policy(&self, state: &State) -> Result<Active> {
        let Lists { publisher, database, .. } = &self.lists;
        let new = Active::from_file(&publisher.settings)?.loaded(Some(&state.active), database)?;
        new.ensure_files_are_read()?;
        Ok(new)
    }

    /// Fails if one of its interfaces cannot be filtered, or if the lock-out guard refuses it.
    fn check_policy(&self, new: &Active, state: &State, is_guarded: bool) -> Result<()> {
        let Lists { publisher, database, .. } = &self.lists;
        if is_guarded {
            // A policy on trial has not passed the guard, so it is no measure for the next.
            guard::check_policy(&new.policy, Some(&state.settled().policy), database, REMEDY)?;
        }
        Choice::new(&publisher.settings, &new.policy, &publisher.pins).map(drop)
    }
}
