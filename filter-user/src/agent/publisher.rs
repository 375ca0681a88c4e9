//! The filter and the policy in force, which all parts share.
//!
//! Two threads publish: the writer, and a revert. Generations are built with no lock held, so a
//! revert can overtake the writer, which then builds its own again.

use std::{sync::Arc, time::SystemTime};

use anyhow::{Context, Result};
use log::warn;
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::watch, time::Instant};

use super::{Settings, policies::Active};
use crate::{
    kernel::{Draft, EntrySource, Filter, ListCells, Pins, Published},
    lists::Lifetime,
    policy::Policy,
    range::AddressRange,
};

pub struct Publisher {
    pub settings: Settings,
    pub pins: Pins,
    pub filter: Mutex<Filter>,
    /// During a trial, the previous policy's generation. It gets every list change, so that a
    /// revert needs no database. Whoever publishes locks this, and then the filter.
    fallback: Mutex<Option<Published>>,
    pub state: watch::Sender<State>,
}

#[derive(Clone)]
pub struct State {
    pub active: Arc<Active>,
    pub trial: Option<Trial>,
}

/// A reload that will be undone unless it is confirmed.
#[derive(Clone)]
pub struct Trial {
    previous: Arc<Active>,
    pub deadline: Instant,
    pub deadline_by_the_wall: SystemTime,
}

impl State {
    /// The latest policy that was applied for good.
    pub fn settled(&self) -> &Arc<Active> {
        self.trial.as_ref().map_or(&self.active, |trial| &trial.previous)
    }
}

impl Publisher {
    /// The filter has `active` in force already.
    pub fn new(settings: Settings, pins: Pins, filter: Filter, active: Active) -> Self {
        let state = watch::Sender::new(State { active: Arc::new(active), trial: None });
        Self { settings, pins, filter: Mutex::new(filter), fallback: Mutex::default(), state }
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub fn active(&self) -> Arc<Active> {
        self.state().active
    }

    /// The filter, and the policy that is in force for as long as it is locked.
    pub fn lock(&self) -> (MutexGuard<'_, Filter>, Arc<Active>) {
        (self.filter.lock(), self.active())
    }

    pub fn with_filter<T>(&self, work: impl FnOnce(&mut Filter, &Policy) -> T) -> T {
        let (mut filter, active) = self.lock();
        work(&mut filter, &active.policy)
    }

    /// Puts another policy in force, for good or on trial. Returns the one that was.
    pub fn replace(
        &self,
        active: &Arc<Active>,
        revert_after: Option<Lifetime>,
        entries: &dyn EntrySource,
    ) -> Result<Arc<Active>> {
        loop {
            let seen = self.state();
            let new = self.build_from_live(&active.policy, entries)?;
            let Some(mut fallback) = self.lock_if_in_force(&seen.active) else { continue };
            let trial = revert_after.map(|wait| Trial {
                previous: seen.settled().clone(),
                deadline: Instant::now() + wait.get(),
                deadline_by_the_wall: SystemTime::now() + wait.get(),
            });
            let previous = self.swap(State { active: active.clone(), trial }, new)?;
            *fallback = fallback.take().or(previous).filter(|_| revert_after.is_some());
            return Ok(seen.active);
        }
    }

    /// Changes the feeds or names of `seen`, the policy in force. `edit` returns whether the kernel
    /// must hear of it, and so does this. On an error nothing changes.
    pub fn amend(
        &self,
        seen: &Arc<Active>,
        entries: &dyn EntrySource,
        edit: impl FnOnce(&mut Active) -> Result<bool>,
    ) -> Result<bool> {
        let mut active = Active::clone(seen);
        let changed = edit(&mut active)?;
        let new = changed.then(|| self.build_from_live(&active.policy, entries)).transpose()?;
        let _turn = self.lock_if_in_force(seen).context("a revert came in between; try again")?;
        let state = State { active: Arc::new(active), ..self.state() };
        match new {
            Some(new) => drop(self.swap(state, new)?),
            None => drop(self.state.send_replace(state)),
        }
        Ok(changed)
    }

    /// Changes the lists in place. Returns false if they must be [rebuilt](Self::rebuild).
    pub fn patch(&self, entries: &dyn EntrySource, changed: &[AddressRange]) -> Result<bool> {
        let (mut fallback, mut filter) = (self.fallback.lock(), self.filter.lock());
        let timed = filter.timed(entries)?;
        Ok(filter.live().map_or(Ok(false), |it| it.patch(&timed, changed))?
            && fallback.as_mut().map_or(Ok(true), |it| it.patch(&timed, changed))?)
    }

    /// Compiles the lists anew.
    pub fn rebuild(&self, entries: &dyn EntrySource) -> Result<()> {
        loop {
            let seen = self.state();
            let mut new = self.build(&seen.active.policy, entries, |_| Ok(None))?;
            let for_trial = seen.trial.as_ref().map(|trial| {
                self.build(&trial.previous.policy, entries, |it| it.copy_lists(Some(&mut new)))
            });
            let for_trial = for_trial.transpose()?;
            let Some(mut fallback) = self.lock_if_in_force(&seen.active) else { continue };
            self.swap(seen, new)?;
            *fallback = for_trial;
            return Ok(());
        }
    }

    /// Ends a trial in favour of its policy.
    pub fn end_trial(&self) {
        let mut fallback = self.fallback.lock();
        self.state.send_modify(|state| (state.trial, *fallback) = (None, None));
    }

    /// Undoes the reload on trial, unless its deadline is after `due`. Returns whether it did.
    pub fn revert(&self, due: Option<Instant>) -> Result<bool> {
        let mut fallback = self.fallback.lock();
        let State { active, trial } = self.state();
        let Some(trial) = trial.filter(|it| due.is_none_or(|due| it.deadline <= due)) else {
            return Ok(false);
        };
        let why = format!(
            "running the last good policy, because {} was not confirmed in time and was reverted; {} applies it again",
            active.source.name,
            self.settings.home.command("reload")
        );
        let mut previous = Active::clone(&trial.previous);
        previous.instead_of_file = Some(why.clone());
        // The fallback's own rules point at counters that have been freed since.
        let mut draft = self.draft(&previous.policy)?;
        let lists = draft.copy_lists(fallback.as_mut())?.context("its lists were not kept")?;
        let new = draft.finish(lists)?;
        self.swap(State { active: Arc::new(previous), trial: None }, new)?;
        *fallback = None;
        warn!("{why}");
        Ok(true)
    }

    fn draft<'a>(&self, policy: &'a Policy) -> Result<Draft<'a>> {
        let secret = self.filter.lock().secret();
        Draft::new(policy, secret, |name| self.filter.lock().counter(name))
    }

    /// Compiles the entries only if `copy` has no lists that suit the policy.
    fn build(
        &self,
        policy: &Policy,
        entries: &dyn EntrySource,
        copy: impl FnOnce(&mut Draft) -> Result<Option<ListCells>>,
    ) -> Result<Published> {
        let mut draft = self.draft(policy)?;
        let timed = self.filter.lock().timed(entries)?;
        let lists = copy(&mut draft)?.map_or_else(|| draft.compile_lists(timed), Ok)?;
        draft.finish(lists)
    }

    fn build_from_live(&self, policy: &Policy, entries: &dyn EntrySource) -> Result<Published> {
        self.build(policy, entries, |draft| draft.copy_lists(self.filter.lock().live()))
    }

    /// `None` if a revert has replaced `seen`.
    fn lock_if_in_force(&self, seen: &Arc<Active>) -> Option<MutexGuard<'_, Option<Published>>> {
        Some(self.fallback.lock()).filter(|_| Arc::ptr_eq(seen, &self.active()))
    }

    /// Returns the generation that was in force.
    fn swap(&self, state: State, new: Published) -> Result<Option<Published>> {
        let mut filter = self.filter.lock();
        let previous = filter.commit(&state.active.policy, new)?;
        self.state.send_replace(state);
        Ok(previous)
    }
}
