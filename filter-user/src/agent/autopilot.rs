//! Runs the autopilot while the policy has it on, and passes on what it has to say.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use log::error;
use tokio::time::{Instant, sleep_until};

use super::{
    monitor::Alerts,
    publisher::Publisher,
    worker::{Chore, Part},
};
use crate::{
    autopilot::{Autopilot, Event, Services},
    policy::{Inbound, Policy, ServiceName},
};

const WHILE_OFF: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

pub struct Pilot {
    publisher: Arc<Publisher>,
    alerts: Alerts,
    autopilot: Option<Autopilot>,
    failure: Option<String>,
    due: Instant,
}

impl Part for Pilot {
    /// A warning for `status`.
    type Report = Option<String>;

    fn report(&self) -> Option<String> {
        self.failure.clone().or_else(|| self.autopilot.as_ref()?.warning())
    }

    async fn next_chore(&mut self) -> Chore<Self> {
        sleep_until(self.due).await;
        Box::new(|it| it.due = Instant::now() + it.tick())
    }
}

impl Pilot {
    pub fn new(publisher: Arc<Publisher>, alerts: Alerts) -> Self {
        Self { publisher, alerts, autopilot: None, failure: None, due: Instant::now() }
    }

    /// Returns the time until the next.
    fn tick(&mut self) -> Duration {
        let active = self.publisher.active();
        self.follow_policy(&active.policy);
        let Some(autopilot) = &mut self.autopilot else {
            return if self.failure.is_some() { AFTER_FAILURE } else { WHILE_OFF };
        };
        let spared = |name: ServiceName, mut peers: Vec<std::net::IpAddr>| {
            let filter = self.publisher.filter.lock();
            let Ok(levels) = filter.levels() else { return peers };
            peers.retain(|&peer| {
                let to = name.address.unwrap_or(std::net::Ipv6Addr::UNSPECIFIED.into());
                let destination = SocketAddr::new(to, name.port);
                !levels.is_watched(&Inbound {
                    protocol: name.protocol,
                    source: (peer, 0).into(),
                    destination,
                })
            });
            peers
        };
        let (events, pause) = autopilot.tick(&active.policy, &spared);
        let more = self.publisher.settings.home.command("service list");
        for Event { name, text } in events {
            self.alerts.raise(name, format!("{text} {more} shows more"));
        }
        pause
    }

    fn follow_policy(&mut self, policy: &Policy) {
        if !policy.auto.is_on() {
            if let Some(autopilot) = self.autopilot.take() {
                autopilot.switch_off();
            }
            self.failure = None;
        } else if self.autopilot.is_none() {
            let file = self.publisher.settings.home.database.with_file_name("autopilot.json");
            let started = Autopilot::start(&self.publisher.filter.lock(), policy, Some(file));
            self.failure =
                started.as_ref().err().map(|it| format!("the autopilot cannot start: {it:#}"));
            self.failure.iter().for_each(|it| error!("{it}"));
            self.autopilot = started.ok();
        }
    }

    pub fn services(&mut self) -> Services {
        let active = self.publisher.active();
        self.follow_policy(&active.policy);
        self.autopilot.as_ref().map(|it| it.report(&active.policy)).unwrap_or_default()
    }

    pub fn save(&mut self) {
        self.autopilot.as_mut().map(Autopilot::save);
    }
}
