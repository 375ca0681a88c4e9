//! Keeps the filter on the interfaces that should have it, as they come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use log::{error, info, warn};
use tokio::time::Interval;

use super::{
    Settings,
    monitor::Alerts,
    own_flows,
    publisher::Publisher,
    systemd,
    worker::{Chore, Part, every},
};
use crate::{
    control::InterfaceStatus,
    host::{self, Framing, Interface, Watcher},
    kernel::{self, Attachment, Pins},
    policy::{Attach, Policy},
};

enum State {
    Absent,
    Filtered { index: u32, attachment: Attachment, asked: Attach },
    Failed(String),
}

/// The interfaces to filter, by name.
pub struct Choice {
    names: BTreeSet<String>,
    attach: Attach,
    /// None was named, so any that gets a default route is added. At boot they come one by one.
    follows_routes: bool,
}

impl Choice {
    /// The arguments, else the policy's, else those of the default routes. Fails if one of them
    /// cannot be filtered.
    pub fn new(settings: &Settings, policy: &Policy, pins: &Pins) -> Result<Self> {
        let present = host::interfaces()?;
        let named =
            if settings.interfaces.is_empty() { &policy.interfaces } else { &settings.interfaces };
        let mut names: BTreeSet<_> = named.iter().map(ToString::to_string).collect();
        if names.is_empty() {
            let mut indexes = host::default_route_interfaces()?;
            if indexes.is_empty() {
                // A default route can lapse for a while, and that is no cause to stop filtering.
                indexes = pins.linked_interfaces()?;
            }
            names.extend(
                present.iter().filter(|it| indexes.contains(&it.index)).map(|it| it.name.clone()),
            );
            // A service starts before the network is set up.
            ensure!(
                !names.is_empty() || systemd::is_supervised(),
                "there is no default route; name the interface, as in {}",
                settings.home.command("run eth0")
            );
        }
        for interface in present.iter().filter(|it| names.contains(&it.name)) {
            kernel::check_vacant(interface, Some(pins))?;
        }
        Ok(Self { names, attach: policy.attach, follows_routes: named.is_empty() })
    }

    /// Fails if none of them exists, which is more likely a slip than a device still to come.
    pub fn ensure_any_exists(&self) -> Result<()> {
        let present: Vec<_> = host::interfaces()?.into_iter().map(|it| it.name).collect();
        let names: Vec<_> = self.names.iter().cloned().collect();
        ensure!(
            names.iter().any(|name| present.contains(name)),
            "there is no interface called {}; this host has {}",
            names.join(" or "),
            present.join(", ")
        );
        Ok(())
    }
}

pub struct Interfaces {
    publisher: Arc<Publisher>,
    alerts: Alerts,
    choice: Choice,
    /// Those that are chosen, or have had a default route since.
    states: BTreeMap<String, State>,
    open_connections: own_flows::OpenConnections,
    /// By interface: what other tc programs mean for the egress program, and the remedy.
    tc_warnings: BTreeMap<String, String>,
    watcher: Watcher,
    /// For the filter being taken off, of which the kernel sends no news.
    poll: Interval,
}

fn has_programs(interface: &Interface) -> bool {
    interface.xdp.is_some() && kernel::has_egress_program(interface.index).unwrap_or(true)
}

pub struct InterfacesReport {
    pub status: Vec<InterfaceStatus>,
    pub problems: Vec<String>,
}

impl Part for Interfaces {
    type Report = InterfacesReport;

    fn report(&self) -> InterfacesReport {
        InterfacesReport { status: self.status(), problems: self.problems() }
    }

    async fn next_chore(&mut self) -> Chore<Self> {
        let has_news = tokio::select! {
            () = self.watcher.changed() => true,
            _ = self.poll.tick() => false,
        };
        Box::new(move |it| it.follow_host(has_news))
    }
}

impl Interfaces {
    pub fn new(
        publisher: Arc<Publisher>,
        alerts: Alerts,
        watcher: Watcher,
        choice: Choice,
    ) -> Self {
        let (states, open_connections, tc_warnings) = Default::default();
        let poll = every(Duration::from_secs(1));
        Self { publisher, alerts, choice, states, open_connections, tc_warnings, watcher, poll }
    }

    fn filtered(&self) -> impl Iterator<Item = (u32, &Attachment)> {
        self.states.values().filter_map(|state| match state {
            State::Filtered { index, attachment, .. } => Some((*index, attachment)),
            State::Absent | State::Failed(_) => None,
        })
    }

    /// Takes the filter off the interfaces that had none when this process attached to them.
    /// Returns whether it is still on any other.
    pub fn leave_as_found(&self) -> Result<bool> {
        for (index, _) in self.filtered().filter(|it| it.1.is_first) {
            self.publisher.filter.lock().detach(index)?;
        }
        let remains = !self.publisher.pins.linked_interfaces()?.is_empty();
        if !remains {
            kernel::detach_all(&self.publisher.pins)?;
        }
        Ok(remains)
    }

    pub fn alert_detached(&self, how: &str) {
        self.alerts.raise("filter-detached", format!("filter detached: {how}"));
    }

    /// Those that have gone, or whose filter something else has taken off.
    fn lapsed(&self) -> Vec<String> {
        let lapsed = self.states.iter().filter(|(name, state)| {
            let State::Filtered { index, .. } = state else { return false };
            host::interface(*index)
                .is_ok_and(|now| now.is_none_or(|it| !has_programs(&it) || it.name != **name))
        });
        lapsed.map(|(name, _)| name.clone()).collect()
    }

    fn failures(&self) -> impl Iterator<Item = &String> {
        self.states.values().filter_map(|state| match state {
            State::Failed(why) => Some(why),
            State::Absent | State::Filtered { .. } => None,
        })
    }

    fn problems(&self) -> Vec<String> {
        let mut problems: Vec<_> = self.failures().cloned().collect();
        if self.states.is_empty() {
            problems.push("there is no default route yet, so nothing is filtered".to_owned());
        } else if problems.is_empty() && self.filtered().next().is_none() {
            problems.push("none of the interfaces exists yet, so nothing is filtered".to_owned());
        }
        problems
    }

    fn status(&self) -> Vec<InterfaceStatus> {
        let status = self.states.iter().map(|(name, state)| {
            let (mode, note) = match state {
                State::Absent => (
                    None,
                    Some("it does not exist, and gets the filter when it appears".to_owned()),
                ),
                State::Filtered { attachment, .. } => {
                    let notes = attachment.fallback.iter().chain(self.tc_warnings.get(name));
                    (Some(attachment.mode), notes.cloned().reduce(|a, b| format!("{a}. Also, {b}")))
                }
                State::Failed(why) => (None, Some(why.clone())),
            };
            InterfaceStatus { name: name.clone(), mode, note }
        });
        status.collect()
    }

    pub fn attach_at_start(&mut self) -> Result<()> {
        self.try_reconcile()?;
        if let Some(why) = self.failures().next() {
            bail!("{why}");
        }
        for (name, _) in self.states.iter().filter(|it| matches!(it.1, State::Absent)) {
            warn!("there is no interface called {name}; it gets the filter when it appears");
        }
        if self.states.is_empty() {
            info!("there is no default route yet; its interface gets the filter when there is");
        }
        if self.filtered().next().is_none() {
            // Verifying takes a second, and is better done before packets can arrive.
            self.publisher.filter.lock().load(Framing::Ethernet)?;
        }
        self.open_connections.follow_policy(&self.publisher);
        self.check_tc();
        Ok(())
    }

    /// Does what a reload or a revert leaves to do. Returns the problems.
    pub fn follow_policy(&mut self) -> Vec<String> {
        let Publisher { settings, pins, .. } = &*self.publisher;
        self.open_connections.follow_policy(&self.publisher);
        // A reload has checked this. A revert is worth more than the interfaces that it is on.
        if let Ok(choice) = Choice::new(settings, &self.publisher.active().policy, pins) {
            self.states.retain(|name, _| choice.names.contains(name));
            self.choice = choice;
        }
        self.reconcile();
        self.problems()
    }

    /// Brings the interfaces up to date, and reports those that had [lapsed](Self::lapsed).
    fn follow_host(&mut self, has_news: bool) {
        let lapsed = self.lapsed();
        if has_news || !lapsed.is_empty() {
            self.reconcile();
        }
        self.check_tc();
        for interface in self.status().into_iter().filter(|it| lapsed.contains(&it.name)) {
            let now = match (interface.mode, interface.note) {
                (None, Some(note)) => note,
                _ => "it is back on".to_owned(),
            };
            self.alert_detached(&format!("{} lost the filter; {now}", interface.name));
        }
    }

    fn check_tc(&mut self) {
        let warning = |(index, _)| {
            let interface = host::interface(index).ok()??;
            let trouble = kernel::egress_trouble(&interface, true).ok()??;
            Some((interface.name, format!("{}; {}", trouble.cause, trouble.remedy)))
        };
        let warnings: BTreeMap<_, _> = self.filtered().filter_map(warning).collect();
        let new = warnings.iter().filter(|(name, it)| self.tc_warnings.get(*name) != Some(it));
        new.for_each(|(name, warning)| warn!("{name}: {warning}"));
        self.tc_warnings = warnings;
    }

    /// Attaches to what should be filtered and is not, and detaches from the rest.
    fn reconcile(&mut self) {
        let known: Vec<_> = self.failures().cloned().collect();
        if let Err(error) = self.try_reconcile() {
            error!("{error:#}");
        }
        self.failures().filter(|why| !known.contains(why)).for_each(|why| error!("{why}"));
    }

    fn try_reconcile(&mut self) -> Result<()> {
        let present = host::interfaces()?;
        let routes =
            if self.choice.follows_routes { host::default_route_interfaces()? } else { Vec::new() };
        let routed = present.iter().filter(|it| routes.contains(&it.index)).map(|it| &it.name);
        for name in self.choice.names.iter().chain(routed) {
            self.states.entry(name.clone()).or_insert(State::Absent);
        }
        let wanted: Vec<_> =
            present.iter().filter(|it| self.states.contains_key(&it.name)).collect();
        let indexes: BTreeSet<_> = wanted.iter().map(|it| it.index).collect();
        let outward = host::with_upper_devices(&present, indexes.clone());
        self.publisher.filter.lock().set_filtered(&outward)?;

        for (name, state) in &mut self.states {
            if !wanted.iter().any(|it| &it.name == name) && !matches!(state, State::Absent) {
                warn!("{name} is gone; it gets the filter again when it returns");
                *state = State::Absent;
            }
        }
        // The kernel refuses a program beneath a device that has one, and a native one on a bond
        // whose members have one. Any other interface stays filtered until the new ones are.
        let is_in_the_way = |index: &u32| {
            let is_member = |bond: &&Interface| {
                let mut members = present.iter().filter(|it| it.controller == Some(bond.index));
                bond.is_a("bond") && members.any(|it| it.index == *index)
            };
            outward.contains(index) || wanted.iter().any(is_member)
        };
        let unwanted =
            self.publisher.pins.linked_interfaces()?.into_iter().filter(|it| !indexes.contains(it));
        let (first, last): (Vec<_>, Vec<_>) = unwanted.partition(is_in_the_way);
        if !first.is_empty() {
            // Otherwise the gap would last as long as verifying does.
            self.publisher.filter.lock().load(Framing::Ethernet)?;
        }
        self.take_off(first, &present)?;
        for interface in wanted {
            self.attach(interface, &outward);
        }
        self.take_off(last, &present)
    }

    fn take_off(&mut self, indexes: Vec<u32>, present: &[Interface]) -> Result<()> {
        for index in indexes {
            self.publisher.filter.lock().detach(index)?;
            if let Some(interface) = present.iter().find(|it| it.index == index) {
                info!("took the filter off {}", interface.name);
            }
        }
        Ok(())
    }

    fn attach(&mut self, interface: &Interface, outward: &BTreeSet<u32>) {
        let (name, wanted) = (&interface.name, self.choice.attach);
        let was_first = match self.states.get(name) {
            Some(State::Filtered { index, attachment, asked })
                if *index == interface.index && has_programs(interface) =>
            {
                if *asked == wanted {
                    return;
                }
                attachment.is_first
            }
            _ => false,
        };
        let attached = self.publisher.with_filter(|filter, policy| {
            filter.attach(interface, wanted, |filter| own_flows::catch_up(filter, policy, outward))
        });
        let state = match attached {
            Ok(mut attachment) => {
                let how = if attachment.is_first { "filtering" } else { "took over the filter on" };
                info!("{how} {name} in {} mode", attachment.mode);
                attachment.fallback.iter().for_each(|why| warn!("{name}: {why}"));
                attachment.is_first |= was_first;
                State::Filtered { index: interface.index, attachment, asked: wanted }
            }
            Err(error) => State::Failed(format!("{error:#}")),
        };
        self.states.insert(name.clone(), state);
    }
}
