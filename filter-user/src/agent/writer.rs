//! The part that owns the database. It makes every change but a revert, one at a time.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use log::{info, warn};
use tokio::time::Interval;

use super::{
    bans::SavedBans,
    feeds::{self, Fetchers},
    fleet::{Fleet, FleetReport},
    guard,
    interfaces::{Choice, Interfaces},
    lists::Lists,
    monitor::Monitor,
    names::NameFiles,
    policies::Active,
    proxies::ProxyWatch,
    publisher::State,
    worker::{Chore, Part, Worker, every},
};
use crate::{
    control::Change,
    lists::{Lifetime, List},
    policy::TableSizes,
    store::Role,
};

const NAMES_POLL: Duration = Duration::from_secs(1);
/// A ban is on the disk this long after the kernel imposed it.
const BANS_POLL: Duration = Duration::from_millis(500);
const CALLERS_POLL: Duration = Duration::from_secs(2);
const ESSENTIAL_PEERS_POLL: Duration = Duration::from_secs(30);

pub struct Writer {
    pub lists: Lists,
    pub bans: SavedBans,
    pub fleet: Fleet,
    pub fetchers: Fetchers,
    name_files: NameFiles,
    proxies: ProxyWatch,
    /// The stored allows and blocks at the last [count](Self::count).
    sizes: Result<[usize; 2], String>,
    /// Those of the policy at the start, which hold until the next.
    table_sizes: TableSizes,
    polls: [Interval; 4],
}

pub struct WriterReport {
    pub sizes: Result<[usize; 2], String>,
    pub lists_behind: Option<String>,
    pub bans_failure: Option<String>,
    pub fleet: FleetReport,
    pub proxy_warnings: Vec<String>,
}

impl Part for Writer {
    type Report = WriterReport;

    fn report(&self) -> WriterReport {
        WriterReport {
            sizes: self.sizes.clone(),
            lists_behind: self.lists.behind.clone(),
            bans_failure: self.bans.failure.clone(),
            fleet: self.fleet.report(),
            proxy_warnings: self.proxies.warnings(&self.lists.active().policy).collect(),
        }
    }

    async fn next_chore(&mut self) -> Chore<Self> {
        let [names, bans, callers, peers] = &mut self.polls;
        let has_bans = self.lists.active().policy.bans();
        tokio::select! {
            Some(result) = self.fetchers.next() => Box::new(|it| feeds::receive(&mut it.lists, result)),
            wake = self.fleet.next() => Box::new(|it| it.fleet.serve(wake, &mut it.lists, &mut it.bans)),
            _ = names.tick() => Box::new(|it| it.name_files.poll(&mut it.lists)),
            _ = bans.tick(), if has_bans => Box::new(Self::save_bans),
            _ = callers.tick() => Box::new(|it| it.proxies.poll(&it.lists)),
            _ = peers.tick() => Box::new(|it| feeds::spare_essential_peers(&it.lists)),
        }
    }
}

impl Writer {
    pub fn new(lists: Lists, bans: SavedBans) -> Self {
        let mut writer = Self {
            table_sizes: lists.active().policy.tables,
            lists,
            bans,
            fleet: Fleet::default(),
            fetchers: Fetchers::new(),
            name_files: NameFiles::default(),
            proxies: ProxyWatch::default(),
            sizes: Ok([0; 2]),
            polls: [NAMES_POLL, BANS_POLL, CALLERS_POLL, ESSENTIAL_PEERS_POLL].map(every),
        };
        writer.follow_sources().iter().for_each(|note| warn!("{note}"));
        writer.count();
        writer
    }

    /// Brings the parts of the report up to date that need the database.
    fn count(&mut self) {
        let sizes = (self.lists.database.get())
            .and_then(|store| Ok([store.count(List::Allow)?, store.count(List::Block)?]));
        self.sizes = sizes.map_err(|error| format!("{error:#}"));
        self.fleet.read_objections(&self.lists.database);
    }

    pub fn counting<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let result = change(self);
        self.count();
        result
    }

    /// Brings all of the report up to date.
    pub fn refresh(&mut self) {
        self.proxies.poll(&self.lists);
        self.count();
    }

    pub fn save_bans(&mut self) {
        self.bans.save(&mut self.lists, self.fleet.member().ok());
    }

    /// Applies the policy file again. On an error nothing changes.
    pub fn reload(
        &mut self,
        (revert_after, force): (Option<Lifetime>, bool),
        interfaces: &Worker<Interfaces>,
        monitor: &Worker<Monitor>,
    ) -> Result<Change> {
        let publisher = self.lists.publisher.clone();
        let (state, database) = (publisher.state(), &mut self.lists.database);
        let new =
            Active::from_file(&publisher.settings)?.with_feeds(Some(&state.active), database)?;
        new.ensure_files_are_read()?;
        if revert_after.is_none() && !force {
            // A policy on trial has not passed the guard, so it is no measure for the next.
            let remedy = "add --revert-after 60s to try it, or --force";
            guard::check_policy(&new.policy, Some(&state.settled().policy), database, remedy)?;
        }
        Choice::new(&publisher.settings, &new.policy, &publisher.pins)?;
        let store = database.get_mut()?;
        if revert_after.is_some() {
            // From here on, an agent that starts will not take the file for a good one.
            store.save_policy(Role::Unconfirmed, &new.source)?;
        }

        let (mut notes, new) = (new.remarks(), Arc::new(new));
        notes.extend(guard::blocked_essential_peers(&new.policy, database)?);
        self.save_bans();
        let previous = publisher.replace(&new, revert_after, &self.lists.database)?;
        let (endpoint, attached) =
            (monitor.run(Monitor::open_endpoint), interfaces.run(Interfaces::follow_policy));
        notes.extend(self.follow_policy());
        notes.extend(endpoint.block()?);
        if new.policy.tables != self.table_sizes {
            notes.push(
                "the new table sizes apply when the agent restarts, which leaves no gap".to_owned(),
            );
        }
        notes.extend(attached.block()?);
        notes.extend(match revert_after {
            Some(wait) => {
                let confirm = publisher.settings.home.command("confirm");
                Some(format!("it will be undone in {wait}, unless you run {confirm}"))
            }
            None => new.remember(&mut self.lists.database),
        });
        info!("{new}");
        Ok(Change { changed: previous.digest != new.digest, summary: new.to_string(), notes })
    }

    /// No revert may run meanwhile.
    pub fn confirm(&mut self) -> Result<Change> {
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

    /// Does what a reload or a revert leaves to do. Returns what to tell the user.
    pub fn follow_policy(&mut self) -> Vec<String> {
        // The new generation may have copied lists that were behind.
        let behind = self.lists.put_in_force(&[], None).err().map(|error| format!("{error:#}"));
        let mut notes = self.follow_sources();
        notes.extend(behind);
        self.bans.restore(&self.lists);
        notes
    }

    /// Starts following the files, feeds and fleet that the policy in force names.
    fn follow_sources(&mut self) -> Vec<String> {
        self.name_files = NameFiles::of(&self.lists.active());
        self.fetchers.start(&mut self.lists);
        self.fleet.follow_policy(&mut self.lists)
    }
}
