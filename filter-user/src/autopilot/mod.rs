//! The autopilot: it finds the host's services, learns what is usual for each, and protects one that
//! fails under an unusual load. `docs/autopilot.md` describes it.
//!
//! `control`, `held`, `proxies` and `resemblance` decide, and do no I/O. The rest feed them from the
//! kernel's tables and the host's sockets, and carry out what they decide.

mod background;
mod control;
mod discovery;
mod held;
mod inspections;
mod proxies;
mod report;
mod resemblance;
mod samples;
mod saved;
mod schedule;
mod service;
mod signals;

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, time::Duration};

use anyhow::Result;

use self::{
    background::Background, control::Permission, discovery::Discovery, inspections::Inspections,
    samples::Sampling, saved::Saver, schedule::Schedule, service::Service, signals::Sensors,
};
pub(crate) use self::{
    control::State,
    report::{Event, ServiceReport, Services},
};
use crate::{
    host::cpu_time,
    kernel::{Filter, ServiceTables},
    policy::{AutoMode, Policy, ServiceName},
};

/// Returns those of a service's peers that an allow, a `pass` rule or `proxies` keeps from the autopilot.
pub(crate) type Spared<'a> = &'a dyn Fn(ServiceName, Vec<IpAddr>) -> Vec<IpAddr>;

pub(crate) struct Autopilot {
    tables: ServiceTables,
    services: BTreeMap<ServiceName, Service>,
    background: Background<Self>,
    discovery: Discovery,
    sampling: Sampling,
    sensors: Sensors,
    inspections: Inspections,
    saver: Saver,
    schedule: Schedule,
    /// In seconds, as all times are here.
    now: f64,
}

impl Autopilot {
    /// Takes over from an earlier agent, and from the `file` that it saved. `policy` is in force.
    pub fn start(filter: &Filter, policy: &Policy, file: Option<PathBuf>) -> Result<Self> {
        let mut autopilot = Self {
            tables: filter.service_tables()?,
            services: BTreeMap::new(),
            background: Background::start()?,
            discovery: Discovery::default(),
            sampling: Sampling::default(),
            sensors: Sensors::default(),
            inspections: Inspections::default(),
            saver: Saver::new(file),
            schedule: Schedule::default(),
            now: 0.0,
        };
        let saved = autopilot.load();
        filter.restore_proofs(policy, autopilot.saver.clients())?;
        autopilot.take_over(saved);
        Ok(autopilot)
    }

    /// Returns what has changed, and how long to wait for the next call.
    pub fn tick(&mut self, policy: &Policy, spared: Spared) -> (Vec<Event>, Duration) {
        if let Some(pause) = self.schedule.wait(self.tables.now(), &self.tables) {
            return (Vec::new(), pause);
        }
        let (events, took) = cpu_time::measure(|| self.step(policy, spared));
        (events, self.schedule.plan(self.now, took, self.services.values()))
    }

    fn step(&mut self, policy: &Policy, spared: Spared) -> Vec<Event> {
        let before = std::mem::replace(&mut self.now, self.tables.now());
        while let Some(finish) = self.background.take_finished() {
            finish(self);
        }
        self.take_samples(policy);
        // Before the orders, so that a holder is capped by the time that it can come back.
        self.judge_connections(policy, spared);
        self.sensors.begin(self.now, self.services.values());

        let (mut events, mut changed) = (Vec::new(), Vec::new());
        let sampled =
            self.services.values().filter(|it| it.controller.rates.arrivals > 0.1).count();
        for service in self.services.values_mut() {
            let permission = permission(policy, service.name);
            let reading = service.read(&self.tables, (self.now - before).max(1e-3), permission);
            let signals = self.sensors.complete(service, reading);
            service.controller.step(self.now, &signals, permission);
            if service.give_orders(&self.tables, self.now, permission, sampled) {
                changed.push(service.name);
            }
            events.extend(service.news(self.now, policy));
        }
        changed.into_iter().for_each(|name| self.update_port(name));

        self.score_strangers();
        self.inspect_connections(policy);
        self.discover();
        self.save_if_due();
        events
    }

    /// Ends all protection, for a policy that turns the autopilot off.
    pub fn switch_off(mut self) {
        self.save();
        self.services
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.forget(it));
    }
}

fn permission(policy: &Policy, name: ServiceName) -> Permission {
    match policy.auto_mode() {
        _ if policy.auto.excepts(name) => Permission::Watch,
        AutoMode::Off => Permission::Watch,
        AutoMode::Observe => Permission::Observe,
        AutoMode::Enforce => Permission::Enforce,
    }
}
