//! The part that owns the database. It makes every change but a revert, one at a time.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail, ensure};
use log::{error, info, warn};
use tokio::time::{Interval, sleep};

use super::{
    Database,
    bans::SavedBans,
    choice::Choice,
    feeds::{self, Downloads, Fetchers},
    fleet::{Fleet, FleetReport},
    geo::GeoFiles,
    guard,
    interfaces::Interfaces,
    lists::Lists,
    monitor::Monitor,
    names::NameFiles,
    policies::Active,
    policy_file::PolicyFile,
    proxies::ProxyWatch,
    publisher::State,
    worker::{Chore, Part, Worker, every},
};
use crate::{
    control::{Change, DryRun},
    incidents::Archive,
    lists::{Lifetime, List},
    policy::{Feed, TableSizes, changes},
    store::Role,
    text::quoted,
};

const FILES_POLL: Duration = Duration::from_secs(1);
/// A ban is on the disk this long after the kernel imposed it.
const BANS_POLL: Duration = Duration::from_millis(500);
const CALLERS_POLL: Duration = Duration::from_secs(2);
const ESSENTIAL_PEERS_POLL: Duration = Duration::from_secs(30);
const RELOAD_REMEDY: &str = "add --revert-after 60s to try it, or --force";

pub struct Writer {
    pub lists: Lists,
    pub bans: SavedBans,
    pub fleet: Fleet,
    pub fetchers: Fetchers,
    /// Set once no further reload may begin.
    pub is_stopping: bool,
    pub interfaces: Worker<Interfaces>,
    monitor: Worker<Monitor>,
    policy_file: PolicyFile,
    /// Why the policy in force is not stored as the last good one, if it should be.
    unsaved: Option<String>,
    /// Why the stored items in force are not those of the database, if they are not.
    items_failure: Option<String>,
    /// Whether the policy was chosen without the database, which knows the last good one.
    is_provisional: bool,
    name_files: NameFiles,
    geo_files: GeoFiles,
    proxies: ProxyWatch,
    /// The stored allows and blocks at the last [count](Self::count).
    sizes: Result<[usize; 2], String>,
    /// Those of the policy at the start, which hold until the next.
    table_sizes: TableSizes,
    polls: [Interval; 4],
}

/// How far a reload got.
pub enum Reload {
    Done(Change),
    /// Nothing has changed. It is to be tried again once these feeds have been downloaded.
    Needs(Vec<Feed>),
}

pub struct WriterReport {
    pub sizes: Result<[usize; 2], String>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    pub fleet: FleetReport,
    pub proxy_warnings: Vec<String>,
}

impl Part for Writer {
    type Report = WriterReport;

    fn report(&self) -> WriterReport {
        let Lists { publisher, database, behind } = &self.lists;
        let policy_file = self.policy_file.warning(publisher);
        let warnings = [
            &policy_file,
            &self.unsaved,
            &database.warning,
            &self.bans.failure,
            &self.bans.share_failure,
        ];
        WriterReport {
            sizes: self.sizes.clone(),
            problems: behind
                .iter()
                .chain(&database.problem)
                .chain(&self.items_failure)
                .cloned()
                .collect(),
            warnings: warnings.into_iter().flatten().cloned().collect(),
            fleet: self.fleet.report(),
            proxy_warnings: self.proxies.warnings(&self.lists.active().policy).collect(),
        }
    }

    async fn next_chore(&mut self) -> Chore<Self> {
        let [files, bans, callers, peers] = &mut self.polls;
        let has_bans = self.lists.active().policy.bans();
        let item_ends = self.lists.active().stored_items().filter_map(|it| it.expires_at).min();
        let item_ends = item_ends.filter(|_| self.items_failure.is_none());
        // The database counts in milliseconds.
        let item_ends = item_ends.map(|it| {
            it.duration_since(SystemTime::now()).unwrap_or_default() + Duration::from_millis(1)
        });
        tokio::select! {
            Some(result) = self.fetchers.next() => Box::new(|it| feeds::receive(&mut it.lists, result)),
            wake = self.fleet.next() => Box::new(|it| {
                it.fleet.serve(wake, &mut it.lists, &mut it.bans);
                it.keep_up_with_items();
            }),
            () = sleep(item_ends.unwrap_or_default()), if item_ends.is_some() => Box::new(Self::keep_up_with_items),
            _ = files.tick() => Box::new(Self::poll_files),
            _ = bans.tick(), if has_bans => Box::new(Self::save_bans),
            _ = callers.tick() => Box::new(|it| it.proxies.poll(&it.lists, &it.bans)),
            _ = peers.tick() => Box::new(|it| feeds::spare_essential_peers(&it.lists)),
        }
    }
}

impl Writer {
    pub fn new(
        lists: Lists,
        bans: SavedBans,
        unsaved: Option<String>,
        interfaces: Worker<Interfaces>,
        monitor: Worker<Monitor>,
    ) -> Self {
        let mut writer = Self {
            table_sizes: lists.active().policy.tables,
            policy_file: PolicyFile::new(&lists.publisher.settings),
            is_provisional: lists.database.get().is_err(),
            is_stopping: false,
            items_failure: None,
            lists,
            bans,
            unsaved,
            interfaces,
            monitor,
            fleet: Fleet::default(),
            fetchers: Fetchers::new(),
            name_files: NameFiles::default(),
            geo_files: GeoFiles::default(),
            proxies: ProxyWatch::default(),
            sizes: Ok([0; 2]),
            polls: [FILES_POLL, BANS_POLL, CALLERS_POLL, ESSENTIAL_PEERS_POLL].map(every),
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
        self.check_database(true);
        Archive::of(&self.lists.publisher.settings.home).give_up_space_if_full();
        let result = change(self);
        self.count();
        result
    }

    /// Brings all of the report up to date.
    pub fn refresh(&mut self) {
        self.check_database(false);
        self.policy_file.look(&self.lists.publisher.settings);
        self.proxies.poll(&self.lists, &self.bans);
        self.count();
    }

    /// Follows changes to files, and tries again what a fault of the disk kept from being done.
    fn poll_files(&mut self) {
        self.check_database(false);
        self.name_files.poll(&mut self.lists);
        self.geo_files.poll(&mut self.lists);
        self.policy_file.poll(&self.lists.publisher);
        if self.unsaved.is_some() {
            self.remember_policy();
        }
        self.fleet.retry(&mut self.lists);
        if self.items_failure.is_some() {
            self.keep_up_with_items();
        }
    }

    fn keep_up_with_items(&mut self) {
        self.items_failure = self.follow_items().err().map(|error| {
            format!("the stored rules, proxies and hostnames are out of date: {error:#}; the agent keeps trying")
        });
    }

    fn remember_policy(&mut self) {
        let State { active, trial } = self.lists.publisher.state();
        if trial.is_none() {
            self.unsaved = active.remember(&mut self.lists.database);
        }
    }

    /// Opens the database again if it needs that, and brings all that depends on it up to date.
    pub fn check_database(&mut self, is_urgent: bool) {
        if !self.lists.database.reopen(is_urgent) {
            return;
        }
        if std::mem::take(&mut self.is_provisional)
            && let Err(error) = self.settle_policy()
        {
            let why = format!(
                "the policy and the stored lists may not be in force: {error:#}; reload to try again"
            );
            error!("{}", self.lists.behind.insert(why));
            return;
        }
        self.lists.behind = Some("the stored lists are not in force yet".to_owned());
        (self.bans, self.fleet) = Default::default();
        feeds::mark_unstored(&self.lists);
        self.follow_policy().iter().for_each(|note| warn!("{note}"));
        self.remember_policy();
        self.count();
    }

    /// Does the part of the start that needed the database.
    fn settle_policy(&self) -> Result<()> {
        let Lists { publisher, database, .. } = &self.lists;
        let active = Arc::new(publisher.active().reconsidered(&publisher.settings, database)?);
        publisher.replace(&active, None, database)?;
        self.monitor.run(Monitor::open_endpoint);
        self.interfaces.run(Interfaces::follow_policy);
        info!("{active}");
        Ok(())
    }

    pub fn save_bans(&mut self) {
        self.bans.save(&mut self.lists, self.fleet.member().ok());
    }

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
        let (state, database) = (publisher.state(), &mut self.lists.database);
        let mut new =
            Active::from_file(&publisher.settings)?.with_feeds(Some(&state.active), database)?;
        new.ensure_files_are_read()?;
        match (downloads, new.missing_feeds()) {
            (Some(downloads), _) => {
                downloads.store_backoffs(database);
                new.take_downloads(downloads)?;
            }
            (None, missing) if !force && !missing.is_empty() => {
                new.ensure_servers_are_willing()?;
                return Ok(Reload::Needs(missing));
            }
            (None, _) => {}
        }
        if revert_after.is_none() && !force {
            guard_reload(&new, &state, database)?;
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
    pub fn dry_run(&mut self, force: bool) -> Result<DryRun> {
        let Lists { publisher, database, .. } = &self.lists;
        let state = publisher.state();
        let new =
            Active::from_file(&publisher.settings)?.with_feeds(Some(&state.active), database)?;
        new.ensure_files_are_read()?;
        if !force {
            guard_reload(&new, &state, database)?;
        }
        Choice::new(&publisher.settings, &new.policy, &publisher.pins)?;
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

    /// Does what a reload or a revert leaves to do. Returns what to tell the user.
    pub fn follow_policy(&mut self) -> Vec<String> {
        // The new generation may have copied lists that were behind.
        let behind = self.lists.put_in_force(&[], None).err().map(|error| format!("{error:#}"));
        let mut notes = self.follow_sources();
        notes.extend(behind);
        self.keep_up_with_items();
        self.bans.restore(&self.lists);
        notes
    }

    /// Starts following the files, feeds and fleet that the policy in force names.
    fn follow_sources(&mut self) -> Vec<String> {
        self.name_files = NameFiles::of(&self.lists.active());
        self.geo_files = GeoFiles::of(&self.lists.active());
        self.fetchers.start(&mut self.lists);
        self.fleet.follow_policy(&mut self.lists)
    }
}

fn guard_reload(new: &Active, state: &State, database: &Database) -> Result<()> {
    // A policy on trial has not passed the guard, so it is no measure for the next.
    guard::check_policy(&new.policy, Some(&state.settled().policy), database, RELOAD_REMEDY)
}
