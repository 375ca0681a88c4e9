//! Counts the TCP connections that peers hold open: every few seconds while a rule has `open`, and
//! otherwise when someone asks.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::Result;
use filter_common::generation::FIRST_RULE;
use log::debug;
use tokio::time::{Instant, sleep_until};

use super::{
    publisher::Publisher,
    worker::{Chore, Part, Worker},
};
use crate::{
    host::{self, Router, cpu_time},
    insight::OpenConnections,
    kernel::{Held, Recount},
    policy::PrefixLengths,
};

const PERIOD: Duration = Duration::from_secs(2);
/// On a host with many connections, the pause is this many times as long as the count.
const PAUSES: u32 = 20;
/// How long a command waits for a new count, before it makes do with the last.
const PATIENCE: Duration = Duration::from_millis(250);
/// The filter is locked for this many at a time.
const BATCH: usize = 2000;

pub struct Connections {
    publisher: Arc<Publisher>,
    recount: Recount,
    open: Arc<OpenConnections>,
    due: Instant,
    next_look: Instant,
}

impl Part for Connections {
    type Report = Arc<OpenConnections>;

    fn report(&self) -> Self::Report {
        self.open.clone()
    }

    async fn next_chore(&mut self) -> Chore<Self> {
        sleep_until(self.due.max(self.next_look)).await;
        Box::new(|it| {
            it.next_look = Instant::now() + PERIOD;
            if it.publisher.active().policy.limits_open() {
                it.count_if_due();
            }
        })
    }
}

impl Worker<Connections> {
    pub fn open(&self) -> Arc<OpenConnections> {
        let (done, waiting) = mpsc::channel();
        self.submit(Connections::count_if_due, move |()| done.send(()));
        let _ = waiting.recv_timeout(PATIENCE);
        self.report().clone()
    }
}

impl Connections {
    pub fn new(publisher: Arc<Publisher>) -> Self {
        let (now, (recount, open)) = (Instant::now(), Default::default());
        Self { publisher, recount, open, due: now, next_look: now }
    }

    fn count_if_due(&mut self) {
        if Instant::now() < self.due {
            return;
        }
        let (counted, took) = cpu_time::measure(|| self.count());
        match counted {
            Ok(open) => self.open = Arc::new(open),
            Err(error) => debug!("cannot count the open connections: {error:#}"),
        }
        self.due = Instant::now() + PERIOD.max(PAUSES * took);
    }

    fn count(&mut self) -> Result<OpenConnections> {
        let (filtered, router) = (self.publisher.filter.lock().filtered()?, Router::new()?);
        let (mut held, mut is_stranger) = (host::held_connections()?, HashMap::new());
        held.retain(|it| {
            let look_up =
                || router.interface_for(it.peer.ip()).is_some_and(|it| filtered.contains(&it));
            *is_stranger.entry(it.peer.ip()).or_insert_with(look_up)
        });

        let (mut by_source, mut by_rule) = (HashMap::new(), BTreeMap::new());
        for batch in held.chunks(BATCH) {
            let (filter, active) = self.publisher.lock();
            let (levels, policy) = (filter.levels()?, &active.policy);
            for connection in batch {
                let rule = match levels.count_open(connection, &mut self.recount) {
                    Held::Own => continue,
                    Held::Listed => None,
                    Held::ByRule(slot) => {
                        policy.rules.get(usize::from(slot.wrapping_sub(FIRST_RULE)))
                    }
                };
                let source = policy.client_address(connection.peer.ip());
                *by_source.entry(PrefixLengths::SOURCE.around(source)).or_default() += 1;
                *by_rule.entry(rule.map(|it| it.name.clone()).unwrap_or_default()).or_default() +=
                    1;
            }
        }
        let (filter, active) = self.publisher.lock();
        if active.policy.limits_open() {
            filter.finish_recount(&mut self.recount)?;
        }
        Ok(OpenConnections { by_source, by_rule })
    }
}
