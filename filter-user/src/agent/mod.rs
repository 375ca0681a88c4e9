//! The agent: it loads the filter, and keeps it in step with the policy and the database.

mod bans;
mod feeds;
mod fleet;
mod guard;
mod interfaces;
mod lists;
mod names;
mod own_flows;
mod policies;
mod proxies;
mod service;
mod status;
mod systemd;
mod watch;

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use log::{error, info, warn};
use tokio::sync::mpsc;

pub use self::service::run;
use self::{
    bans::SavedBans,
    interfaces::Interfaces,
    policies::{Active, Trial},
    proxies::ProxyWatch,
    watch::Watch,
};
use crate::{
    feeds::{Courier, Delivery},
    home::Home,
    host,
    kernel::{self, EntrySource, Filter, Pins},
    lists::Listed,
    outlets::{Visit, Webhook},
    policy::{InterfaceName, TableSizes},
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

struct Agent {
    settings: Settings,
    pins: Pins,
    filter: Filter,
    /// Those of the policy at the start, which hold until the next.
    table_sizes: TableSizes,
    database: Database,
    active: Active,
    trial: Option<Trial>,
    interfaces: Interfaces,
    /// Why the kernel's lists are behind the database, if they are.
    lists_behind: Option<String>,
    /// One for each of the policy's feeds.
    couriers: Vec<Courier>,
    deliveries: mpsc::Sender<Delivery>,
    fleet: fleet::Fleet,
    saved_bans: SavedBans,
    proxy_watch: ProxyWatch,
    watch: Watch,
    warnings: Vec<String>,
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
    fn start(
        settings: Settings,
        deliveries: mpsc::Sender<Delivery>,
        webhook: Webhook,
        visits: mpsc::Sender<Visit>,
    ) -> Result<Self> {
        let pins = Pins::new(&settings.home);
        if let Some(dir) = settings.home.database.parent() {
            // If this fails, opening the database says so.
            let _ = std::fs::create_dir_all(dir);
        }
        let mut database =
            Database(Store::open(&settings.home.database).map_err(|error| format!("{error:#}")));
        let active = Active::at_start(&settings, &database)?;
        let interfaces = Interfaces::choose(&settings, &active.policy, &pins)?;
        if !settings.interfaces.is_empty() {
            interfaces.ensure_any_exists()?;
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

        let mut agent = Self {
            settings,
            pins,
            watch: Watch::new(&filter, webhook, visits)?,
            filter,
            table_sizes,
            database,
            active,
            trial: None,
            interfaces,
            lists_behind: None,
            couriers: Vec::new(),
            deliveries,
            fleet: fleet::Fleet::default(),
            saved_bans: SavedBans::default(),
            proxy_watch: ProxyWatch::default(),
            warnings,
        };
        let attached = published.and_then(|()| {
            agent.restore_bans();
            agent.attach_at_start()?;
            agent.prove_connected_peers();
            agent.greet_open_connections();
            Ok(())
        });
        if let Err(error) = attached {
            agent.leave_as_found()?;
            return Err(error);
        }
        agent.pins.remove_outdated(table_sizes)?;
        info!("{}", agent.active);
        agent.start_feeds();
        agent.open_endpoint();
        agent.follow_fleet().iter().for_each(|note| warn!("{note}"));
        Ok(agent)
    }

    /// Lets the connections that are already open keep their place at a total.
    fn prove_connected_peers(&mut self) {
        let policy = &self.active.policy;
        if policy.keeps_proofs()
            && let Err(error) =
                host::connected_peers().and_then(|peers| self.filter.note_proven(policy, &peers))
        {
            warn!("the peers of open connections count as unknown: {error:#}");
        }
    }

    /// Connections that are already open are past their hellos.
    fn greet_open_connections(&mut self) {
        if self.active.policy.reads_hellos()
            && let Err(error) = host::established().and_then(|open| self.filter.note_greeted(&open))
        {
            warn!("data of open connections may be taken for hellos: {error:#}");
        }
    }

    /// Takes the filter off the interfaces that had none when this process attached to them.
    /// Returns whether it is still on any other.
    fn leave_as_found(&mut self) -> Result<bool> {
        for index in self.interfaces.first_attached() {
            self.filter.detach(index)?;
        }
        let remains = !self.pins.linked_interfaces()?.is_empty();
        if !remains {
            kernel::detach_all(&self.pins)?;
        }
        Ok(remains)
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
