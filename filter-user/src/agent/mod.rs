//! The agent: it loads the filter, and keeps it in step with the policy and the database.
//!
//! Five parts each have a thread: the `writer`, the `interfaces`, the `monitor`, the `autopilot` and
//! the count of `connections`. They share the `publisher`, and `main_loop` only hands them work.
//! `docs/agent.md` has the reasons.

mod autopilot;
mod bans;
mod capture;
mod choice;
mod connections;
mod database;
mod export;
mod feeds;
mod fleet;
mod geo;
mod guard;
mod interfaces;
mod items;
mod listing;
mod lists;
mod main_loop;
mod monitor;
mod names;
mod own_flows;
mod policies;
mod policy_file;
mod proxies;
mod publisher;
mod status;
mod systemd;
mod worker;
mod writer;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use log::{error, info, warn};
use tokio::sync::{Mutex, mpsc};

pub use self::main_loop::run;
use self::{
    autopilot::Pilot,
    bans::SavedBans,
    choice::Choice,
    connections::Connections,
    database::Database,
    interfaces::Interfaces,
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
    kernel::{self, Filter, Pins},
    outlets::{Outlets, Visit},
    policy::InterfaceName,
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
    pilot: Worker<Pilot>,
    connections: Worker<Connections>,
    /// Held by `confirm` and by a revert, so that the one that came first decides a trial.
    deciding: Arc<Mutex<()>>,
    /// Those of the start.
    warnings: Arc<[String]>,
}

impl Agent {
    /// Everything that can be refused is checked before the kernel's state is touched.
    fn start(settings: Settings, outlets: Outlets, visits: mpsc::Sender<Visit>) -> Result<Self> {
        // It comes first, so that no change is missed while the filter loads.
        let watcher = Watcher::new()?;
        let pins = Pins::new(&settings.home);
        let filter_is_on = !pins.linked_interfaces()?.is_empty();
        let mut database = Database::open(&settings.home.database, filter_is_on);
        let active = Active::at_start(&settings, &database)?;
        let choice = Choice::new(&settings, &active.policy, &pins)?;
        if !settings.interfaces.is_empty() {
            choice.ensure_any_exists()?;
        }

        let table_sizes = active.policy.tables;
        let options = kernel::Options {
            pins: Some(pins.clone()),
            debug: settings.debug,
            defers_tables: crate::tables::stages(&active.policy) == 0,
            ..Default::default()
        };
        let mut filter = Filter::open(table_sizes, options).or_else(|error| {
            if pins.linked_interfaces()?.is_empty() {
                kernel::detach_all(&pins)?;
            }
            Err(error)
        })?;
        let published = publish_at_start(&mut filter, &active, &database, &pins);
        let is_storable = published.is_ok() && database.get().is_ok();
        let unsaved = is_storable.then(|| active.remember(&mut database)).flatten();
        let mut warnings = Vec::new();
        if host::mount_ends_with_process(&settings.home.bpffs)? {
            warnings.push(format!(
                "{} is mounted only in this process's mount namespace, so the filter will end \
                 with the agent; use `nsenter --net` instead of `ip netns exec`, or mount it on the host",
                settings.home.bpffs.display()
            ));
        }
        warnings.iter().chain(&unsaved).for_each(|warning| warn!("{warning}"));

        let publisher = Arc::new(Publisher::new(settings, pins, filter, active));
        let alerts = Alerts::new(publisher.clone(), outlets);
        let connections = Worker::start("connections", Connections::new(publisher.clone()))?;
        let pilot = Worker::start("autopilot", Pilot::new(publisher.clone(), alerts.clone()))?;
        let parts = (connections.clone(), pilot.clone());
        let mut monitor = Monitor::new(publisher.clone(), alerts.clone(), parts, visits)?;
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
        monitor.resume_incident();
        let interfaces = Worker::start("interfaces", interfaces)?;
        let monitor = Worker::start("monitor", monitor)?;
        let writer = Writer::new(lists, bans, unsaved, interfaces.clone(), monitor.clone());
        Ok(Self {
            publisher,
            writer: Worker::start("writer", writer)?,
            interfaces,
            monitor,
            pilot,
            connections,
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
    let Err(why) = database.get() else { return filter.publish(&active.policy, database) };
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
