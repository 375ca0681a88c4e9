//! The agent's main loop. It sleeps until a command, a signal, an interface or a chore wakes it.

use std::{fs::File, future, ops::ControlFlow, time::Duration};

use anyhow::Result;
use log::{debug, error, info, warn};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout},
};

use super::{Agent, Settings, systemd::Supervisor};
use crate::{
    control::{
        Change, Request,
        server::{Call, Lock, Reply, Server},
    },
    host::{Watcher, heap},
    kernel::{self, DebugLog},
    outlets::Webhook,
};

const LAST_ALERTS: Duration = Duration::from_secs(3);
const SECOND: Duration = Duration::from_secs(1);
const DEBUG_POLL: Duration = Duration::from_millis(200);
/// A ban is on the disk this long after the kernel imposed it.
const BANS_POLL: Duration = Duration::from_millis(500);
const CALLERS_POLL: Duration = Duration::from_secs(2);
const LIFELINES_POLL: Duration = Duration::from_secs(30);

/// Runs the agent until it is told to stop.
pub fn run(settings: Settings) -> Result<()> {
    heap::share_among_threads();
    kernel::preflight()?;
    let lock = Lock::take(&settings.home)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let (webhook, posted) = Webhook::start();
        let served = serve(settings, lock, webhook).await;
        // The last alert may be that the filter is off.
        let _ = timeout(LAST_ALERTS, posted).await;
        served
    });
    // A name lookup or a large feed must not hold up the exit.
    runtime.shutdown_background();
    served
}

async fn serve(settings: Settings, lock: Lock, webhook: Webhook) -> Result<()> {
    // All of these are set up first, so that nothing is missed while the filter loads.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut take_off = signal(SignalKind::user_defined1())?;
    let mut supervisor = Supervisor::new();
    let watcher = Watcher::new()?;
    let mut server = Server::listen(&settings.home, &lock)?;
    let had_terminal = has_terminal();

    let (sender, mut deliveries) = mpsc::channel(1);
    let (visitors, mut visits) = mpsc::channel(1);
    let mut agent = Agent::start(settings, sender, webhook, visitors)?;
    let mut debug_log =
        agent.settings.debug.then(|| DebugLog::new(&mut agent.filter)).transpose()?;
    let mut next_poll = debug_log.as_ref().map(|_| Instant::now());
    let [mut seconds, mut bans_poll, mut callers_poll, mut lifelines_poll] =
        [SECOND, BANS_POLL, CALLERS_POLL, LIFELINES_POLL].map(|period| {
            let mut poll = interval_at(Instant::now() + period, period);
            poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
            poll
        });
    loop {
        supervisor.report(&agent);
        tokio::select! {
            () = reached(supervisor.next_deadline()) => {}
            Some(call) = server.next() => {
                if let ControlFlow::Break(reply) = agent.answer(call) {
                    let detached = agent.detach();
                    // The command that asked may start another agent as soon as it returns.
                    drop((server, lock));
                    return Ok(reply.send(detached).await?);
                }
            }
            Some(delivery) = deliveries.recv() => agent.receive(delivery),
            () = watcher.changed() => agent.follow_interfaces(&agent.interfaces.lapsed()),
            Some(visit) = visits.recv() => agent.show_page(visit),
            _ = seconds.tick() => agent.each_second(),
            wake = agent.fleet.next() => agent.serve_fleet(wake),
            () = reached(agent.trial.as_ref().map(|trial| trial.deadline)) => agent.revert(),
            _ = bans_poll.tick(), if agent.active.policy.bans() => agent.save_bans(),
            _ = callers_poll.tick() => agent.watch_for_proxies(),
            _ = lifelines_poll.tick(), if agent.active.policy.blocks_by_feed() => agent.spare_lifelines(),
            () = reached(next_poll) => {
                let lines = debug_log.iter_mut().flat_map(|log| log.drain(&agent.active.policy));
                lines.for_each(|line| debug!("{line}"));
                next_poll = Some(Instant::now() + DEBUG_POLL);
            }
            _ = hang_up.recv() => agent.hang_up(had_terminal && !has_terminal()),
            _ = terminate.recv() => return agent.stop(false),
            _ = take_off.recv() => return agent.detach().map(drop),
            _ = interrupt.recv() => return agent.stop(true),
        }
    }
}

async fn reached(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => future::pending().await,
    }
}

fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok()
}

impl Agent {
    /// Breaks for `detach`, which ends the agent.
    fn answer(&mut self, Call { request, reply }: Call) -> ControlFlow<Reply> {
        match request {
            Request::Status => {
                self.watch_for_proxies();
                reply.send(Ok(self.status()))
            }
            Request::Feeds => reply.send(self.feeds()),
            Request::Refresh { name, force } => {
                reply.send_later(self.refresh(name.as_deref(), force))
            }
            Request::Bans => reply.send(self.bans()),
            Request::Unban(ranges) => reply.send(self.unban(&ranges)),
            Request::Stats => reply.send(self.stats()),
            Request::Top => reply.send(self.top()),
            Request::Why(question) => reply.send(self.why(&question)),
            Request::Entries(list) => reply.send(self.entries(list)),
            Request::Add(addition) => reply.send(self.add(&addition)),
            Request::Remove(removal) => reply.send(self.remove(&removal)),
            Request::AddForFleet(addition) => {
                let change = self.add_for_fleet(&addition);
                reply.send_later(self.once_shared(change))
            }
            Request::RemoveForFleet(removal) => {
                let change = self.remove_for_fleet(&removal);
                reply.send_later(self.once_shared(change))
            }
            Request::Fleet => reply.send_later(self.fleet_status()),
            Request::Reload { revert_after, force } => reply.send(self.reload(revert_after, force)),
            Request::Confirm => reply.send(self.confirm()),
            Request::Detach => return ControlFlow::Break(reply),
        };
        ControlFlow::Continue(())
    }

    fn each_second(&mut self) {
        self.follow_traffic();
        let lapsed = self.interfaces.lapsed();
        if !lapsed.is_empty() {
            self.follow_interfaces(&lapsed);
        }
        self.alert_stale_feeds();
        self.follow_name_files();
        self.open_endpoint();
    }

    fn hang_up(&mut self, terminal_was_lost: bool) {
        if terminal_was_lost {
            return info!("the terminal is gone; carrying on");
        }
        match self.reload(None, false) {
            Ok(change) => change.notes.iter().for_each(|note| warn!("{note}")),
            Err(error) => error!("the reload changed nothing: {error:#}"),
        }
    }

    fn stop(mut self, interrupted: bool) -> Result<()> {
        // Nothing would undo an unconfirmed policy once the agent is gone.
        self.revert();
        self.save_bans();
        if interrupted && !self.leave_as_found()? {
            self.alert_detached("the agent was interrupted, and took the filter off");
        } else {
            let which =
                if interrupted { "the filter that was on before this agent" } else { "the filter" };
            info!("stopped; {which} stays on until {}", self.settings.home.command("detach"));
        }
        Ok(())
    }

    fn detach(mut self) -> Result<Change> {
        self.save_bans();
        kernel::detach_all(&self.pins)?;
        let summary = "took the filter off and stopped the agent; the database is kept".to_owned();
        self.alert_detached(&summary);
        Ok(Change { changed: true, summary, notes: Vec::new() })
    }
}
