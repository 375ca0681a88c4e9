//! Lists the connections of a service that takes no new ones, and closes those that
//! [`held`](super::held) picks.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use anyhow::Result;
use log::debug;

use super::{
    Autopilot, Spared, State,
    background::Due,
    control::{Harm, Permission},
    held::{Connection, Holders},
    permission,
    samples::source_of,
    service::Service,
};
use crate::{
    host::{self, Closable, Namespace, ServedSocket},
    kernel::{ServiceTables, Standing},
    policy::{Policy, PrefixLengths, ServiceName, client_address},
    range::AddressRange,
};

/// Between two looks at the connections of a service that is being kept free.
const PERIOD: f64 = 0.2;
/// A failure that held connections do not explain is looked at ever less often, down to this.
const LONGEST_PAUSE: f64 = 2.0;
/// Between two counts of what is usually open.
const COUNT_PERIOD: f64 = 10.0;
/// The pauses are at least this many times as long as a look and as a count.
const PAUSES: [f64; 2] = [30.0, 4000.0];
/// An unanswered connection that has brought this much, and goes on, is an upload.
const UPLOAD_BYTES: u64 = 16_384;

#[derive(Default)]
pub struct Inspections {
    look: Due,
    count: Due,
    /// The result of the last look.
    listed: Option<(ServiceName, Namespace, Result<Vec<ServedSocket>>)>,
}

#[derive(Default)]
pub struct Holding {
    pub holders: Option<Holders>,
    /// Those that the kernel knows of.
    pub capped: HashSet<AddressRange>,
    /// Why its connections cannot be listed or closed.
    pub obstacle: Option<String>,
    /// For each peer at the last look. Asking takes the filter's lock.
    is_spared: HashMap<IpAddr, bool>,
    looked_at: f64,
    pause: f64,
    /// By source. It is learned once the service has answered since.
    counted: Option<Vec<usize>>,
}

impl Autopilot {
    pub(super) fn inspect_connections(&mut self, policy: &Policy) {
        let now = self.now;
        for service in self.services.values_mut() {
            service.follow_holders(&self.tables, now);
        }
        self.count_usual(policy);

        let is_due = |it: &&Service| {
            let is_wanted = it.holding.holders.is_some() || it.controller.failure(now).is_some();
            is_wanted
                && now - it.holding.looked_at >= it.holding.pause
                && permission(policy, it.name) != Permission::Watch
        };
        let due = self.services.values().filter(is_due).filter_map(|it| Some((it, it.sockets()?)));
        let Some((service, (namespace, address, port))) =
            due.min_by(|a, b| a.0.holding.looked_at.total_cmp(&b.0.holding.looked_at))
        else {
            return;
        };
        if self.inspections.look.take(now) {
            let name = service.name;
            let work = move || (namespace.run(|| host::served_sockets(address, port)), namespace);
            self.background.run(work, move |it, (sockets, namespace), took| {
                it.inspections.look.0 = it.now + PAUSES[0] * took;
                it.inspections.listed = Some((name, namespace, sockets));
            });
        }
    }

    pub(super) fn judge_connections(&mut self, policy: &Policy, spared: Spared) {
        let Some((name, namespace, sockets)) = self.inspections.listed.take() else { return };
        let (Some(service), now) = (self.services.get_mut(&name), self.now) else { return };
        let holding = &mut service.holding;
        (holding.looked_at, holding.pause) =
            (now, (holding.pause + 0.05).clamp(0.1, LONGEST_PAUSE));
        let mut sockets = match sockets {
            Ok(sockets) => sockets,
            Err(error) => return holding.obstacle = Some(format!("{error:#}")),
        };
        let peers: HashSet<_> = sockets.iter().map(|it| it.closable.peer()).collect();
        let new = peers.iter().filter(|it| !holding.is_spared.contains_key(it));
        let spared: HashSet<_> = spared(name, new.copied().collect()).into_iter().collect();
        let is_spared = |it| spared.contains(&it) || holding.is_spared.get(&it) == Some(&true);
        holding.is_spared = peers.into_iter().map(|it| (it, is_spared(it))).collect();
        sockets.retain(|it| {
            let peer = it.closable.peer();
            !peer.is_loopback()
                && !holding.is_spared[&peer]
                && !service.proxies.contains(&source_of(policy, peer))
        });
        let connections: Vec<_> = sockets.iter().map(|it| describe(policy, it)).collect();
        let usual = &service.profile.open;
        let found =
            service.controller.failure(now).and_then(|it| Holders::find(&connections, usual, it));
        let Some(holders) = holding.holders.take().or(found) else { return };
        let holders = holding.holders.insert(holders);
        let closing: HashSet<_> = holders.trim(now, &connections, usual).into_iter().collect();
        holding.pause = PERIOD;
        if !closing.is_empty() {
            service.controller.protect(now, Harm::HeldConnections { count: holders.held });
        }
        service.follow_holders(&self.tables, now);
        if permission(policy, name) == Permission::Enforce && !closing.is_empty() {
            let chosen = sockets.into_iter().enumerate().filter(|it| closing.contains(&it.0));
            self.close(name, namespace, chosen.map(|it| it.1.closable).collect());
        }
    }

    fn close(&self, name: ServiceName, namespace: Namespace, sockets: Vec<Closable>) {
        let work = move || namespace.run(|| host::close_sockets(&sockets));
        self.background.run(work, move |it, closed: Result<usize>, _| {
            let obstacle = closed.err().map(|it| format!("{it:#}"));
            it.services.entry(name).and_modify(|it| it.holding.obstacle = obstacle);
        });
    }

    fn count_usual(&mut self, policy: &Policy) {
        let is_peace = || self.services.values().all(|it| it.controller.protection.is_none());
        if self.now < self.inspections.count.0
            || !is_peace()
            || !self.inspections.count.take(self.now)
        {
            return;
        }
        let nat64 = policy.nat64();
        self.background.run(host::held_connections, move |it, held, took| {
            it.inspections.count.0 = it.now + COUNT_PERIOD.max(PAUSES[1] * took);
            let Ok(held) =
                held.inspect_err(|it| debug!("cannot count the open connections: {it:#}"))
            else {
                return;
            };
            let mut counts = HashMap::<_, HashMap<_, usize>>::new();
            for connection in held {
                let name = ServiceName::at(connection.protocol, connection.local);
                let name =
                    if it.services.contains_key(&name) { name } else { name.at_any_address() };
                let source =
                    PrefixLengths::SOURCE.around(client_address(&nat64, connection.peer.ip()));
                *counts.entry(name).or_default().entry(source).or_default() += 1;
            }
            for service in it.services.values_mut() {
                service.holding.counted =
                    Some(counts.remove(&service.name).unwrap_or_default().into_values().collect());
            }
        });
    }
}

impl Service {
    fn follow_holders(&mut self, tables: &ServiceTables, now: f64) {
        let (holding, controller) = (&mut self.holding, &self.controller);
        if controller.state() == State::Protected || controller.failure(now).is_some() {
            holding.counted = None;
        } else {
            (holding.holders, holding.pause) = (None, 0.0);
            holding.is_spared.clear();
            if let Some(counted) = holding.counted.take_if(|_| controller.has_just_answered(now)) {
                self.profile.open.learn(counted);
            }
        }
        let wanted = holding.holders.as_ref().map(|it| &it.capped);
        for source in holding.capped.extract_if(|it| wanted.is_none_or(|all| !all.contains_key(it)))
        {
            tables.set_standing(self.slot, source, None);
        }
        // A standing lapses, so all are renewed after each look.
        for &source in
            wanted.filter(|_| holding.looked_at >= now).into_iter().flat_map(HashMap::keys)
        {
            tables.set_standing(self.slot, source, Some(Standing::Capped));
            holding.capped.insert(source);
        }
    }
}

fn describe(policy: &Policy, socket: &ServedSocket) -> Connection {
    let [sent, received] = [socket.since_sent, socket.since_received].map(|it| it.as_secs_f64());
    let is_answered = socket.has_sent || (socket.bytes_received >= UPLOAD_BYTES && received < 1.0);
    Connection {
        source: source_of(policy, socket.closable.peer()),
        is_accepted: socket.is_accepted,
        is_answered,
        idle: if is_answered { sent.min(received) } else { sent },
    }
}
