//! The agent's main loop. It hands commands and signals to the parts, and waits for none of them.

use std::{fs::File, future, time::Duration};

use anyhow::Result;
use log::{error, info, warn};
use serde::Serialize;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Agent, Settings, capture, export,
    feeds::{self, Downloads},
    fleet::Member,
    interfaces::Interfaces,
    listing,
    lists::Lists,
    monitor::Monitor,
    systemd::Supervisor,
    worker::Job,
    writer::{Reload, Writer},
};
use crate::{
    control::{
        Change, Request,
        server::{Call, Lock, Reply, Server},
    },
    host::heap,
    kernel,
    lists::Lifetime,
    outlets::Outlets,
};

const LAST_ALERTS: Duration = Duration::from_secs(3);
const REVERT_RETRY: Duration = Duration::from_secs(5);

/// Runs the agent until it is told to stop.
pub fn run(settings: Settings) -> Result<()> {
    heap::set_up();
    kernel::preflight()?;
    let lock = Lock::take(&settings.home)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let (outlets, posted) = Outlets::start();
        let served = serve(settings, lock, outlets).await;
        // The last alert may be that the filter is off.
        let _ = timeout(LAST_ALERTS, posted).await;
        served
    });
    // A name lookup or a large feed must not hold up the exit.
    runtime.shutdown_background();
    served
}

async fn serve(settings: Settings, lock: Lock, outlets: Outlets) -> Result<()> {
    // All of these are set up first, so that nothing is missed while the filter loads.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut take_off = signal(SignalKind::user_defined1())?;
    let mut supervisor = Supervisor::new();
    let mut server = Server::listen(&settings.home, &lock)?;
    let had_terminal = has_terminal();

    let (visitors, mut visits) = mpsc::channel(1);
    let mut agent = Agent::start(settings, outlets, visitors)?;
    tokio::spawn(agent.clone().revert_when_due());
    loop {
        supervisor.report(&agent);
        tokio::select! {
            () = reached(supervisor.next_deadline()) => {}
            reported = agent.writer.reported() => reported?,
            reported = agent.interfaces.reported() => reported?,
            reported = agent.monitor.reported() => reported?,
            reported = agent.pilot.ended() => reported?,
            reported = agent.connections.ended() => reported?,
            Some(call) = server.next() => {
                if let Some(reply) = agent.answer(call) {
                    let detached = agent.detach().await;
                    // The command that asked may start another agent as soon as it returns.
                    drop((server, lock));
                    return Ok(reply.send(detached).await?);
                }
            }
            Some(visit) = visits.recv() => drop(tokio::spawn(agent.clone().show_page(visit))),
            _ = hang_up.recv() => agent.hang_up(had_terminal && !has_terminal()),
            _ = terminate.recv() => return agent.stop(false).await,
            _ = take_off.recv() => return agent.detach().await.map(drop),
            _ = interrupt.recv() => return agent.stop(true).await,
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
    /// Gives the reply back for `detach`, which ends the agent.
    fn answer(&self, Call { request, reply }: Call) -> Option<Reply> {
        let (agent, writer, monitor) = (self.clone(), &self.writer, &self.monitor);
        match request {
            Request::Status => drop(reply.send_later(async move { Ok(agent.status().await) })),
            Request::Stats => monitor.answer(reply, Monitor::stats),
            Request::StatsTo(range) => monitor.answer(reply, move |it| it.stats_to(range)),
            Request::Blocked { ranges, peers } => {
                monitor.answer(reply, move |it| it.blocked(&ranges, peers));
            }
            Request::Services => self.pilot.answer(reply, |it| Ok(it.services())),
            Request::Top => monitor.answer(reply, |it| it.top()),
            Request::Feeds => monitor.answer(reply, move |_| feeds::list(&agent.publisher)),
            Request::Why(question) => {
                let address = question.address;
                let explain = move |entries: Result<Vec<_>>| {
                    agent.monitor.answer(reply, move |it| it.why(&question, &entries?));
                };
                writer.submit(move |it| it.lists.holding(address), explain);
            }
            Request::Entries(list) => writer.answer(reply, move |it| listing::whole(it, list)),
            Request::Export(asked) => {
                writer.answer(reply, move |it| export::ranges(&it.lists, &asked));
            }
            Request::EntryPages { list, tag } => {
                tokio::spawn(listing::stream(agent.writer, list, tag, reply));
            }
            Request::Refresh { name, force } => writer.submit(
                move |it| it.fetchers.refresh(&it.lists, name.as_deref(), force),
                |it| reply.send_later(it),
            ),
            Request::Fleet => {
                writer.submit(|it| it.fleet.status(&it.lists.database), |it| reply.send_later(it));
            }
            Request::Bans => self.change(reply, |it| it.bans.list(&mut it.lists, &mut it.fleet)),
            Request::Unban(ranges) => {
                self.change(reply, move |it| it.bans.lift(&ranges, &mut it.lists, &mut it.fleet));
            }
            Request::Add(addition) => self.change(reply, move |it| it.lists.add(&addition)),
            Request::Remove(removal) => self.change(reply, move |it| it.lists.remove(&removal)),
            Request::AddForFleet(addition) => self.share(reply, addition, Member::add),
            Request::RemoveForFleet(removal) => self.share(reply, removal, Member::remove),
            Request::Incident => monitor.answer(reply, |it| Ok(it.incident())),
            Request::Capture(filter) => {
                drop(tokio::spawn(capture::stream(agent.publisher, filter, reply)));
            }
            Request::Items(kind) => writer.answer(reply, move |it| Ok(it.list_items(kind))),
            Request::AddItems(addition) => {
                self.change_maybe_for_fleet(reply, addition.is_for_fleet, |it| {
                    it.add_items(addition)
                });
            }
            Request::RemoveItems(removal) => {
                self.change_maybe_for_fleet(reply, removal.is_for_fleet, move |it| {
                    it.remove_items(&removal)
                });
            }
            Request::DryRun { force } => writer.answer(reply, move |it| it.dry_run(force)),
            Request::Reload { revert_after, force } => {
                reply.send_later(self.reload(revert_after, force));
            }
            Request::Confirm => drop(reply.send_later(async move {
                let _first = agent.deciding.lock().await;
                agent.writer.run(Writer::confirm).wait().await?
            })),
            Request::Detach => return Some(reply),
        }
        None
    }

    /// Once the client has its answer, `status` shows the change however busy the writer is.
    fn change<T: Serialize>(&self, reply: Reply, job: impl Job<Writer, Result<T>>) {
        self.writer.answer(reply, |it| it.counting(job));
    }

    /// Makes a change for the whole fleet.
    fn share<T: Send + 'static>(
        &self,
        reply: Reply,
        request: T,
        change: fn(&mut Member, &T, &mut Lists) -> Result<Change>,
    ) {
        self.change_maybe_for_fleet(reply, true, move |it| {
            change(it.fleet.member()?, &request, &mut it.lists)
        });
    }

    fn change_maybe_for_fleet(
        &self,
        reply: Reply,
        is_for_fleet: bool,
        job: impl Job<Writer, Result<Change>>,
    ) {
        if !is_for_fleet {
            return self.change(reply, job);
        }
        let job = move |it: &mut Writer| {
            let change = it.counting(job);
            it.fleet.once_shared(change, &it.lists)
        };
        self.writer.submit(job, |answer| reply.send_later(answer));
    }

    /// The reload is queued at once. If it needs feeds, the writer does other work while they come.
    fn reload(
        &self,
        revert_after: Option<Lifetime>,
        force: bool,
    ) -> impl Future<Output = Result<Change>> + use<> {
        let writer = self.writer.clone();
        let queue =
            move |downloads| writer.run(move |it| it.reload(revert_after, force, downloads));
        let mut pending = queue(None);
        async move {
            loop {
                match pending.wait().await?? {
                    Reload::Done(change) => return Ok(change),
                    Reload::Needs(feeds) => pending = queue(Some(Downloads::of(feeds).await)),
                }
            }
        }
    }

    fn hang_up(&self, terminal_was_lost: bool) {
        if terminal_was_lost {
            return info!("the terminal is gone; carrying on");
        }
        let reload = self.reload(None, false);
        // The writer logs a refusal.
        tokio::spawn(async {
            reload.await.map(|it| it.notes.iter().for_each(|note| warn!("{note}")))
        });
    }

    async fn revert_when_due(self) {
        let mut states = self.publisher.state.subscribe();
        loop {
            let deadline = states.borrow_and_update().trial.as_ref().map(|trial| trial.deadline);
            tokio::select! {
                _ = states.changed() => {}
                () = reached(deadline) => if !self.revert(deadline).await {
                    sleep(REVERT_RETRY).await;
                },
            }
        }
    }

    /// It has a thread of its own, so that it waits for no import. Returns false if it failed.
    async fn revert(&self, due: Option<Instant>) -> bool {
        let reverted = async {
            let (_first, publisher) = (self.deciding.lock().await, self.publisher.clone());
            if spawn_blocking(move || publisher.revert(due)).await?? {
                self.interfaces.run(Interfaces::follow_policy);
                self.monitor.run(Monitor::open_endpoint);
                self.writer.run(Writer::follow_policy);
            }
            anyhow::Ok(())
        };
        reverted.await.inspect_err(|error| error!("cannot revert the policy: {error:#}")).is_ok()
    }

    /// Lets the parts finish what they were given, and returns the one that has the last word.
    async fn stop_workers(self) -> Result<Interfaces> {
        // A database that was deleted a moment ago can be put back only while it is open.
        self.writer.run(|it| it.check_database(false));
        self.writer.stop().await?.save_bans();
        self.monitor.stop().await?.save_incident();
        self.pilot.stop().await?.save();
        self.interfaces.stop().await
    }

    async fn stop(self, interrupted: bool) -> Result<()> {
        // Nothing would undo an unconfirmed policy once the agent is gone. The writer may have a
        // long queue, with another trial in it.
        self.revert(None).await;
        self.writer.run(|it| it.is_stopping = true).wait().await?;
        self.revert(None).await;
        let detach = self.publisher.settings.home.command("detach");
        let interfaces = self.stop_workers().await?;
        if interrupted && !interfaces.leave_as_found()? {
            interfaces.alert_detached("the agent was interrupted, and took the filter off");
        } else {
            let which =
                if interrupted { "the filter that was on before this agent" } else { "the filter" };
            info!("stopped; {which} stays on until {detach}");
        }
        Ok(())
    }

    async fn detach(self) -> Result<Change> {
        let publisher = self.publisher.clone();
        let interfaces = self.stop_workers().await?;
        // No revert may publish once the pins are gone.
        publisher.end_trial();
        kernel::detach_all(&publisher.pins)?;
        let summary = "took the filter off and stopped the agent; the database is kept".to_owned();
        interfaces.alert_detached(&summary);
        Ok(Change { changed: true, summary, notes: Vec::new() })
    }
}
