//! Keeps the list of services: the host's listening sockets, and whatever it forwards answers from.

use std::collections::{BTreeMap, HashMap, HashSet};

use filter_common::{
    protocol::TCP,
    service::{HOST, MOST_SERVICES, PortEntry},
};
use log::debug;

use super::{
    Autopilot, State,
    background::Due,
    saved::Profile,
    service::{Server, Service},
};
use crate::{
    host::{self, Endpoint},
    kernel::Inherited,
    policy::ServiceName,
};

/// Between two listings of the sockets.
const PERIOD: f64 = 5.0;
/// The same, once an answer has come from no known service.
const EARLY_PERIOD: f64 = 0.25;
/// On a host with many sockets, those pauses are this many times as long as the listing.
const PAUSES: f64 = 4000.0;
const EARLY_PAUSES: f64 = 100.0;
/// A service is forgotten after this long without a socket or an answer, or sooner if it had no clients.
const ABSENCE: [f64; 2] = [24.0 * 3600.0, 30.0];
const LOCATE_AGAIN: f64 = 10.0;

#[derive(Default)]
pub struct Discovery {
    /// By slot.
    pub names: HashMap<u16, ServiceName>,
    free: Vec<u16>,
    listening: Option<HashSet<ServiceName>>,
    /// Services that have answered and have no slot, with their answers since the last listing.
    candidates: HashMap<ServiceName, (f64, bool)>,
    /// How many were left out at the last listing, for want of a slot.
    pub unwatched: usize,
    listed_at: f64,
    listing: Due,
    early_listing: f64,
    locating: Due,
}

impl Discovery {
    /// Before the first listing, any may have one.
    pub fn has_listener(&self, name: ServiceName) -> bool {
        let has = |all: &HashSet<_>| all.contains(&name) || all.contains(&name.at_any_address());
        self.listening.as_ref().is_none_or(has)
    }
}

impl Autopilot {
    pub(super) fn take_over(&mut self, mut saved: BTreeMap<ServiceName, Profile>) {
        for Inherited { slot, name, protection } in self.tables.inherited() {
            self.insert(name, slot, saved.remove(&name).unwrap_or_default());
            if let Some((service, (calm_at, ceiling))) =
                self.services.get_mut(&name).zip(protection)
            {
                service.controller.resume(self.now, calm_at, ceiling);
            }
        }
        let slots = (HOST + 1..=MOST_SERVICES as u16).rev();
        self.discovery.free = slots.filter(|it| !self.discovery.names.contains_key(it)).collect();
        for (name, profile) in saved {
            self.watch(name, profile);
        }
    }

    /// For an answer that its service's own slot did not count.
    pub(super) fn notice(&mut self, name: ServiceName, is_forwarded: bool) {
        if is_forwarded && self.watch(name, Profile { is_forwarded, ..Profile::default() }) {
            return;
        }
        let weight = self.services.get(&ServiceName::HOST).map_or(1.0, Service::answer_gap);
        let candidates = &mut self.discovery.candidates;
        if candidates.len() < MOST_SERVICES || candidates.contains_key(&name) {
            candidates.entry(name).or_insert((0.0, is_forwarded)).0 += weight;
        }
    }

    pub(super) fn discover(&mut self) {
        let (discovery, now) = (&mut self.discovery, self.now);
        if !discovery.candidates.is_empty() && discovery.listing.0.is_finite() {
            discovery.listing.0 = discovery.listing.0.min(discovery.early_listing);
        }
        if discovery.listing.take(now) {
            self.background.run(host::listeners, |it, listeners, took| {
                match listeners {
                    Ok(listeners) => it.follow_listeners(&listeners),
                    Err(error) => debug!("cannot list the listening sockets: {error:#}"),
                }
                // To take another's slot, a service must be the busier for more than a moment.
                let early = if it.discovery.unwatched == 0 { EARLY_PERIOD } else { PERIOD };
                it.discovery.early_listing = it.now + early.max(EARLY_PAUSES * took);
                it.discovery.listing.0 = it.now + PERIOD.max(PAUSES * took);
            });
        }
        self.locate();
    }

    fn follow_listeners(&mut self, listeners: &[Endpoint]) {
        let listening: HashSet<_> =
            listeners.iter().map(|&(protocol, local)| ServiceName::at(protocol, local)).collect();
        let mut wanted: HashMap<_, _> = listening.iter().map(|&it| (it, (0.0, false))).collect();
        // A program's own queries have sockets like a server's, for a moment.
        let before = self.discovery.listening.as_ref().unwrap_or(&listening);
        wanted.retain(|it, _| it.protocol == TCP || before.contains(it));
        for (name, (answers, is_forwarded)) in self.discovery.candidates.drain() {
            let listener =
                [name, name.at_any_address()].into_iter().find(|it| listening.contains(it));
            if let Some(name) = if is_forwarded { Some(name) } else { listener } {
                wanted.entry(name).or_insert((0.0, is_forwarded)).0 += answers;
            }
        }

        let (now, mut gone) = (self.now, Vec::new());
        for service in self.services.values_mut().filter(|it| it.slot != HOST) {
            if wanted.remove(&service.name).is_some() {
                service.seen_at = now;
            }
            let had_clients = service.profile.is_forwarded || service.activity() > 0.0;
            if now - service.seen_at > ABSENCE[usize::from(!had_clients)] {
                gone.push(service.name);
            }
        }
        gone.into_iter().for_each(|name| self.forget(name));
        let period = now - std::mem::replace(&mut self.discovery.listed_at, now);
        self.watch_busiest(
            wanted.into_iter().map(|(name, it)| (name, it.0 / period, it.1)).collect(),
        );
        self.discovery.listening = Some(listening);
    }

    /// Each comes with its answers a second, and whether it is forwarded.
    fn watch_busiest(&mut self, mut new: Vec<(ServiceName, f64, bool)>) {
        new.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let mut idlest = Vec::new();
        if new.len() > self.discovery.free.len() {
            let calm = self
                .services
                .values()
                .filter(|it| it.slot != HOST && it.controller.state() == State::Calm);
            idlest.extend(calm.map(|it| (it.name, it.activity())));
            idlest.sort_by(|a, b| b.1.total_cmp(&a.1));
        }
        self.discovery.unwatched = 0;
        for (name, rate, is_forwarded) in new {
            self.discovery.unwatched += usize::from(self.discovery.free.is_empty());
            if self.discovery.free.is_empty()
                && let Some((idle, _)) = idlest.pop_if(|it| 2.0 * it.1 < rate)
            {
                self.forget(idle);
            }
            self.watch(name, Profile { is_forwarded, ..Profile::default() });
        }
    }

    /// Returns false if there is no room.
    fn watch(&mut self, name: ServiceName, profile: Profile) -> bool {
        if self.services.contains_key(&name) {
            return true;
        }
        let slot = self.discovery.free.pop_if(|&mut slot| self.tables.add(slot, name).is_some());
        slot.map(|slot| self.insert(name, slot, profile)).is_some()
    }

    fn insert(&mut self, name: ServiceName, slot: u16, profile: Profile) {
        self.discovery.names.insert(slot, name);
        self.services.insert(name, Service::new(name, slot, profile, &self.tables, self.now));
    }

    pub(super) fn forget(&mut self, name: ServiceName) {
        let Some(service) = self.services.remove(&name) else { return };
        self.update_port(name);
        self.tables.remove(service.slot, name);
        let sources = service.proxies.iter().chain(&service.holding.capped);
        sources.for_each(|&it| self.tables.set_standing(service.slot, it, None));
        self.discovery.names.remove(&service.slot);
        self.discovery.free.push(service.slot);
    }

    /// Tells packets what there is on a service's port.
    pub(super) fn update_port(&self, name: ServiceName) {
        let port = name.at_any_address();
        let on_port = self.services.range(port..).take_while(|it| port.covers(*it.0));
        let entry = on_port.fold(0, |entry, (name, service)| {
            let place =
                if name.address.is_some() { PortEntry::BY_ADDRESS } else { service.slot.into() };
            entry
                | place
                | service.controller.protection.as_ref().map_or(0, |_| PortEntry::PROTECTED)
        });
        self.tables.set_port(name, PortEntry(entry));
    }

    /// Looks for the containers of forwarded services.
    fn locate(&mut self) {
        let is_wanted = |it: &&Service| match it.server {
            Server::Unknown => true,
            Server::Elsewhere(since) => {
                it.controller.is_alert() && self.now - since >= LOCATE_AGAIN
            }
            Server::Host | Server::Container(..) => false,
        };
        let wanted = self.services.values().filter(is_wanted).map(|it| it.name);
        let endpoints: Vec<_> =
            wanted.filter_map(|it| Some((it.protocol, (it.address?, it.port).into()))).collect();
        if endpoints.is_empty() || !self.discovery.locating.take(self.now) {
            return;
        }
        let work = move || (host::locate(&endpoints), endpoints);
        self.background.run(work, |it, (found, endpoints), took| {
            it.discovery.locating.0 = it.now + EARLY_PAUSES * took;
            let mut found = found
                .inspect_err(|it| debug!("cannot list the containers: {it:#}"))
                .into_iter()
                .flatten();
            for (protocol, local) in endpoints {
                let server = found
                    .next()
                    .flatten()
                    .map_or(Server::Elsewhere(it.now), |it| Server::Container(it.0, it.1));
                it.services
                    .entry(ServiceName::at(protocol, local))
                    .and_modify(|it| it.server = server);
            }
        });
    }
}
