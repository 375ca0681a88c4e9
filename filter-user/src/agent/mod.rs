//! The agent: it loads the filter, and keeps it in step with the policy and the database.
//!
//! Three parts each have a thread: the `writer`, the `interfaces` and the `monitor`. They share the
//! `publisher`, and the loop in `service` only hands them work. `docs/agent.md` has the reasons.

mod bans;
mod feeds;
mod fleet;
mod guard;
mod interfaces;
mod listing;
mod lists;
mod monitor;
mod names;
mod own_flows;
mod policies;
mod proxies;
mod publisher;
mod service;
mod status;
mod systemd;
mod worker;
mod writer;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use log::{error, info, warn};
use tokio::sync::{Mutex, mpsc};

pub use self::service::run;
use self::{
    bans::SavedBans,
    interfaces::{Choice, Interfaces},
    lists::Lists,
    monitor::{Alerts, Monitor},
    policies::Active,
    publisher::Publisher,
    worker::Worker,
    writer::Writer,
};
use crate::{
    home::Home,
    host::{self, Watcher},
    kernel::{self, EntrySource, Filter, Pins},
    lists::Listed,
    outlets::{Visit, Webhook},
    policy::InterfaceName,
    range::AddressRange,
    store::Store,
};

/// What `floodwall run` was given.
#[derive(Debug)]
pub struct Settings {
    pub home: Home,
    pub interfaces: Vec<InterfaceName>,
    pub policy: Option<PathBuf>,
    pub observe: bool,
    pub force: bool,
    pub debug: bool,
}

/// The way to each part.
#[derive(Clone)]
struct Agent {
    publisher: Arc<Publisher>,
    writer: Worker<Writer>,
    interfaces: Worker<Interfaces>,
    monitor: Worker<Monitor>,
    /// Held by `confirm` and by a revert, so that the one that came first decides a trial.
    deciding: Arc<Mutex<()>>,
    /// Those of the start.
    warnings: Arc<[String]>,
}

/// The store, or why it could not be opened. The filter runs either way.
struct Database(Result<Store, String>);

impl Database {
    fn get(&self) -> Result<&Store> {
        self.0.as_ref().map_err(|why| anyhow!("{why}"))
    }

    fn get_mut(&mut self) -> Result<&mut Store> {
        self.0.as_mut().map_err(|why| anyhow!("{why}"))
    }
}

impl EntrySource for Database {
    fn overlapping(&self, range: AddressRange, visit: &mut dyn FnMut(Listed)) -> Result<()> {
        self.get()?.overlapping(range, None, visit)
    }
}

impl Agent {
    /// Everything that can be refused is checked before the kernel's state is touched.
    fn start(settings: Settings, webhook: Webhook, visits: mpsc::Sender<Visit>) -> Result<Self> {
        // It comes first, so that no change is missed while the filter loads.
        let watcher = Watcher::new()?;
        let pins = Pins::new(&settings.home);
        if let Some(dir) = settings.home.database.parent() {
            // If this fails, opening the database says so.
            let _ = std::fs::create_dir_all(dir);
        }
        let mut database =
            Database(Store::open(&settings.home.database).map_err(|error| format!("{error:#}")));
        let active = Active::at_start(&settings, &database)?;
        let choice = Choice::new(&settings, &active.policy, &pins)?;
        if !settings.interfaces.is_empty() {
            choice.ensure_any_exists()?;
        }

        let table_sizes = active.policy.tables;
        let options = kernel::Options {
            pins: Some(pins.clone()),
            debug: settings.debug,
            ..Default::default()
        };
        let mut filter = Filter::open(table_sizes, options).or_else(|error| {
            if pins.linked_interfaces()?.is_empty() {
                kernel::detach_all(&pins)?;
            }
            Err(error)
        })?;
        let published = publish_at_start(&mut filter, &active, &database, &pins);
        let mut warnings = Vec::new();
        if published.is_ok() && database.0.is_ok() {
            warnings.extend(active.remember(&mut database));
        }
        if host::mount_ends_with_process(&settings.home.bpffs)? {
            warnings.push(format!(
                "{} is mounted only in this process's mount namespace, so the filter will end \
                 with the agent; use `nsenter --net` instead of `ip netns exec`, or mount it on the host",
                settings.home.bpffs.display()
            ));
        }
        warnings.iter().for_each(|warning| warn!("{warning}"));

        let publisher = Arc::new(Publisher::new(settings, pins, filter, active));
        let alerts = Alerts::new(publisher.clone(), webhook);
        let mut monitor = Monitor::new(publisher.clone(), alerts.clone(), visits)?;
        let mut interfaces = Interfaces::new(publisher.clone(), alerts, watcher, choice);
        let lists = Lists { publisher: publisher.clone(), database, behind: None };
        let mut bans = SavedBans::default();
        let attached = published.and_then(|()| {
            bans.restore(&lists);
            interfaces.attach_at_start()
        });
        if let Err(error) = attached {
            interfaces.leave_as_found()?;
            return Err(error);
        }
        publisher.pins.remove_outdated(table_sizes)?;
        info!("{}", publisher.active());
        monitor.open_endpoint();
        Ok(Self {
            publisher,
            writer: Worker::start("writer", Writer::new(lists, bans))?,
            interfaces: Worker::start("interfaces", interfaces)?,
            monitor: Worker::start("monitor", monitor)?,
            deciding: Arc::default(),
            warnings: warnings.into(),
        })
    }
}

fn publish_at_start(
    filter: &mut Filter,
    active: &Active,
    database: &Database,
    pins: &Pins,
) -> Result<()> {
    let Err(why) = &database.0 else { return filter.publish(&active.policy, database) };
    if filter.holds_a_policy()? {
        // The kernel has the only good copy of the entries.
        error!("{why}. The filter keeps the policy and lists that it had");
        return Ok(());
    }
    ensure!(
        pins.linked_interfaces()?.is_empty(),
        "{why}. The filter of the previous version stays on, because replacing it would lose its lists"
    );
    error!("{why}. The policy applies, but stored blocks and allows do not");
    filter.publish(&active.policy, &[])
}
