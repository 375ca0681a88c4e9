//! The part that owns the database. It makes every change but a revert, one at a time.

mod reload;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use log::{error, info, warn};
use tokio::time::{Interval, sleep};

pub use self::reload::Reload;
use super::{
    bans::SavedBans,
    feeds::{self, Fetchers},
    fleet::{Fleet, FleetReport},
    geo::GeoFiles,
    interfaces::Interfaces,
    lists::Lists,
    monitor::Monitor,
    names::NameFiles,
    policy_file::PolicyFile,
    proxies::ProxyWatch,
    publisher::State,
    worker::{Chore, Part, Worker, every},
};
use crate::{incidents::Archive, lists::List, policy::TableSizes};

const FILES_POLL: Duration = Duration::from_secs(1);
/// A ban is on the disk this long after the kernel imposed it.
const BANS_POLL: Duration = Duration::from_millis(500);
const CALLERS_POLL: Duration = Duration::from_secs(2);
const ESSENTIAL_PEERS_POLL: Duration = Duration::from_secs(30);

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

pub struct WriterReport {
    pub sizes: Result<[usize; 2], String>,
    problems: Vec<String>,
    pub warnings: Vec<String>,
    pub fleet: FleetReport,
    pub proxy_warnings: Vec<String>,
}

impl WriterReport {
    /// All that keeps the stored lists and items from being in force.
    pub fn faults(&self) -> impl Iterator<Item = &String> {
        self.sizes.as_ref().err().into_iter().chain(&self.problems)
    }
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
