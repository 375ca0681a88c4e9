//! Keeps the filter on the interfaces that should have it, as they come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use log::{error, info, warn};
use tokio::time::Interval;

use super::{
    choice::Choice,
    monitor::Alerts,
    own_flows,
    publisher::Publisher,
    worker::{Chore, Part, every},
};
use crate::{
    control::InterfaceStatus,
    host::{self, Framing, Interface, Watcher},
    kernel::{self, Attachment},
    policy::{Attach, InterfaceName, Side},
};

enum State {
    Absent,
    Filtered { index: u32, attachment: Attachment, asked: (Attach, Side) },
    Failed(String),
}

pub struct Interfaces {
    publisher: Arc<Publisher>,
    alerts: Alerts,
    choice: Choice,
    states: BTreeMap<String, State>,
    /// By interface: that it seems to be on the other side, and the remedy.
    side_warnings: BTreeMap<String, String>,
    earlier_connections: own_flows::EarlierConnections,
    /// By interface: what other tc programs mean for the egress program, and the remedy.
    tc_warnings: BTreeMap<String, String>,
    watcher: Watcher,
    /// For the filter being taken off, of which the kernel sends no news.
    poll: Interval,
}

fn has_programs(interface: &Interface, side: Side) -> bool {
    interface.xdp.is_some()
        && (side == Side::Inside || kernel::has_egress_program(interface.index).unwrap_or(true))
}

/// Both are by interface.
fn warn_of_new(known: &mut BTreeMap<String, String>, now: BTreeMap<String, String>) {
    let new = now.iter().filter(|(name, it)| known.get(*name) != Some(it));
    new.for_each(|(name, warning)| warn!("{name}: {warning}"));
    *known = now;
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
        let (states, side_warnings, earlier_connections, tc_warnings) = Default::default();
        let poll = every(Duration::from_secs(1));
        Self {
            publisher,
            alerts,
            choice,
            states,
            side_warnings,
            earlier_connections,
            tc_warnings,
            watcher,
            poll,
        }
    }

    fn filtered(&self) -> impl Iterator<Item = (u32, &Attachment)> {
        self.states.values().filter_map(|state| match state {
            State::Filtered { index, attachment, .. } => Some((*index, attachment)),
            State::Absent | State::Failed(_) => None,
        })
    }

    /// With their indexes. There may be thousands of inside ones, so only these are polled.
    fn filtered_outside(&self) -> impl Iterator<Item = (&String, u32)> {
        self.states.iter().filter_map(|(name, state)| match state {
            State::Filtered { index, asked: (_, Side::Outside), .. } => Some((name, *index)),
            _ => None,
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
        let lapsed = self.filtered_outside().filter(|&(name, index)| {
            let has_lapsed = |it: Interface| !has_programs(&it, Side::Outside) || it.name != *name;
            host::interface(index).is_ok_and(|now| now.is_none_or(has_lapsed))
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
        if self.choice.follows_routes && self.choice.names.is_empty() {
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
                    let notes = attachment
                        .fallback
                        .iter()
                        .chain(self.tc_warnings.get(name))
                        .chain(self.side_warnings.get(name));
                    (Some(attachment.mode), notes.cloned().reduce(|a, b| format!("{a}. Also, {b}")))
                }
                State::Failed(why) => (None, Some(why.clone())),
            };
            InterfaceStatus {
                name: name.clone(),
                mode,
                note,
                inside: self.choice.side(name) == Side::Inside,
            }
        });
        let is_unmatched = |it: &&InterfaceName| !self.states.keys().any(|name| it.matches(name));
        let unmatched =
            self.choice.patterns.iter().filter(is_unmatched).map(|it| InterfaceStatus {
                name: it.to_string(),
                mode: None,
                inside: self.choice.side(it.as_str()) == Side::Inside,
                note: Some(
                    "nothing matches it, and what does gets the filter when it appears".to_owned(),
                ),
            });
        status.chain(unmatched).collect()
    }

    pub fn attach_at_start(&mut self) -> Result<()> {
        self.try_reconcile()?;
        for (name, state) in &self.states {
            match state {
                State::Failed(why) if self.choice.names.contains(name) => bail!("{why}"),
                // One guest's port must not leave the uplink unfiltered.
                State::Failed(why) => error!("{why}"),
                State::Absent | State::Filtered { .. } => {}
            }
        }
        for (name, _) in self.states.iter().filter(|it| matches!(it.1, State::Absent)) {
            warn!("there is no interface called {name}; it gets the filter when it appears");
        }
        if self.choice.follows_routes && self.choice.names.is_empty() {
            info!("there is no default route yet; its interface gets the filter when there is");
        }
        if self.filtered().next().is_none() {
            // Verifying takes a second, and is better done before packets can arrive.
            self.publisher.filter.lock().load(Framing::Ethernet)?;
        }
        self.earlier_connections.follow_policy(&self.publisher);
        self.check_tc();
        Ok(())
    }

    /// Does what a reload or a revert leaves to do. Returns the problems.
    pub fn follow_policy(&mut self) -> Vec<String> {
        let Publisher { settings, pins, .. } = &*self.publisher;
        self.earlier_connections.follow_policy(&self.publisher);
        // A reload has checked this. A revert is worth more than the interfaces that it is on.
        if let Ok(choice) = Choice::new(settings, &self.publisher.active().policy, pins) {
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
        let warning = |(_, index)| {
            let interface = host::interface(index).ok()??;
            let trouble = kernel::egress_trouble(&interface, true).ok()??;
            Some((interface.name, format!("{}; {}", trouble.cause, trouble.remedy)))
        };
        let warnings = self.filtered_outside().filter_map(warning).collect();
        warn_of_new(&mut self.tc_warnings, warnings);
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
        let routes = host::default_route_interfaces()?;
        if self.choice.follows_routes {
            let routed = present.iter().filter(|it| routes.contains(&it.index));
            self.choice.names.extend(routed.map(|it| it.name.clone()));
        }
        let matching = self.choice.matching(&present).into_iter().map(|it| &it.name);
        let names: BTreeSet<_> = matching.chain(&self.choice.names).cloned().collect();
        self.states.retain(|name, _| names.contains(name));
        for name in names {
            self.states.entry(name).or_insert(State::Absent);
        }
        let wanted: Vec<_> =
            present.iter().filter(|it| self.states.contains_key(&it.name)).collect();
        let indexes: BTreeSet<_> = wanted.iter().map(|it| it.index).collect();
        let (inside, outside): (Vec<&Interface>, Vec<_>) =
            present.iter().partition(|it| self.choice.side(&it.name) == Side::Inside);
        let outside: Vec<_> =
            outside.into_iter().filter(|it| indexes.contains(&it.index)).collect();
        let mut outward =
            host::with_upper_devices(&present, outside.iter().map(|it| it.index).collect());
        outward.retain(|index| inside.iter().all(|it| it.index != *index));
        let mut filter = self.publisher.filter.lock();
        filter.set_filtered(&outward)?;
        filter.name_interfaces(host::with_bond_members(&present, &indexes))?;
        drop(filter);
        self.check_sides(&inside, &outside, &routes);

        for (name, state) in &mut self.states {
            if self.choice.names.contains(name)
                && !wanted.iter().any(|it| &it.name == name)
                && !matches!(state, State::Absent)
            {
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
        // The uplinks do not wait for a thousand guests.
        for interface in outside.into_iter().chain(inside).filter(|it| indexes.contains(&it.index))
        {
            self.attach(interface, &outward);
        }
        self.take_off(last, &present)
    }

    /// `outside` holds only those that get the filter.
    fn check_sides(&mut self, inside: &[&Interface], outside: &[&Interface], routes: &[u32]) {
        let uplinks = inside.iter().filter(|it| routes.contains(&it.index)).map(|it| {
            (it, "it has a default route, but as an inside interface it meets only the rules that name it; take it out of `inside`")
        });
        let may_face_guests = |it: &&&Interface| {
            outside.len() > 1
                && !routes.contains(&it.index)
                && ["tun", "veth", "netkit", "bridge"].iter().any(|kind| it.is_a(kind))
                && (it.controller.is_some() || host::forwards())
        };
        let ports = outside.iter().filter(may_face_guests).map(|it| {
            (it, "what comes in here counts as a stranger's, so its replies meet the rules; if it faces guests, add it to `inside`")
        });
        let warnings: BTreeMap<_, _> = uplinks
            .chain(ports)
            .map(|(it, warning)| (it.name.clone(), warning.to_owned()))
            .collect();
        warn_of_new(&mut self.side_warnings, warnings);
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
        let name = &interface.name;
        let wanted @ (mode, side) = (self.choice.attach, self.choice.side(name));
        let was_first = match self.states.get(name) {
            Some(State::Filtered { index, attachment, asked })
                if *index == interface.index && has_programs(interface, asked.1) =>
            {
                if *asked == wanted {
                    return;
                }
                attachment.is_first
            }
            _ => false,
        };
        let attached = self.publisher.with_filter(|filter, policy| match side {
            Side::Outside => filter
                .attach(interface, mode, |filter| own_flows::catch_up(filter, policy, outward)),
            Side::Inside => filter.attach_inside(interface, mode),
        });
        let state = match attached {
            Ok(mut attachment) => {
                let how = if attachment.is_first { "filtering" } else { "took over the filter on" };
                let facing = if side == Side::Inside { ", as an inside interface" } else { "" };
                info!("{how} {name} in {} mode{facing}", attachment.mode);
                attachment.fallback.iter().for_each(|why| warn!("{name}: {why}"));
                attachment.is_first |= was_first;
                State::Filtered { index: interface.index, attachment, asked: wanted }
            }
            Err(error) => State::Failed(format!("{error:#}")),
        };
        self.states.insert(name.clone(), state);
    }
}
