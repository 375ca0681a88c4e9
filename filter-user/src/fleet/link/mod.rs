//! The connection to NATS. It has a thread of its own, so that neither it nor the agent can hold
//! up the other, and it keeps no state that matters: it asks the agent for everything.

mod bucket;
mod connect;
mod reader;
mod session;
mod sweep;

use std::{net::IpAddr, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, sleep},
};

use super::{Batch, Millis, Position, Record, Report, ReportedHost};
use crate::policy::Fleet;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

pub type Answer<T> = oneshot::Sender<Result<T>>;

/// What the link asks of the agent.
pub enum Call {
    /// The addresses of the NATS servers, before each connection, and whether every name resolved.
    Servers {
        addresses: Vec<IpAddr>,
        are_all: bool,
    },
    /// The fleet's time less this host's uptime. It comes before anything is read or sent.
    Clock(Millis, Answer<()>),
    /// Where to go on reading in a bucket that was created at that time.
    Resume {
        created: Millis,
        last_sequence: u64,
        answer: Answer<Position>,
    },
    Read(Batch, Answer<()>),
    /// Gives the id and sequence of each change that the bucket took, and asks for more.
    Send {
        taken: Vec<(i64, u64)>,
        answer: Answer<Vec<(i64, Record)>>,
    },
    Sweep(Sweep, Answer<Vec<u64>>),
    Report(Answer<Report>),
    /// Why the bucket refuses those writes of this host, or that it no longer does.
    Refused(Writes, Option<String>),
    Lost(String),
}

/// A full bucket refuses the first and takes the second, and permissions can do the reverse.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writes {
    Changes,
    Deletions,
}

/// Asks for the sequences of the records to delete.
#[derive(Debug, Default)]
pub struct Sweep {
    /// This host has read all that was stored before then.
    pub read_until: Millis,
    /// What was due for deletion before then is gone.
    pub swept_until: Millis,
    pub deleted: Vec<u64>,
}

/// Dropping it ends the connection and the thread.
pub struct Link {
    calls: mpsc::Receiver<Call>,
    has_changes: Arc<Notify>,
    host_queries: mpsc::Sender<Answer<Vec<ReportedHost>>>,
}

impl Link {
    pub fn start(fleet: Fleet) -> Result<Self> {
        let (sender, calls) = mpsc::channel(4);
        let (host_queries, asked) = mpsc::channel(16);
        let has_changes = Arc::new(Notify::new());
        let agent = Agent { calls: sender, has_changes: has_changes.clone() };
        let serve = move || match tokio::runtime::Builder::new_current_thread().enable_all().build()
        {
            Ok(runtime) => runtime.block_on(async {
                tokio::select! {
                    () = agent.calls.closed() => {}
                    () = stay_connected(&fleet, &agent, asked) => {}
                }
            }),
            Err(error) => drop(agent.calls.blocking_send(Call::Lost(error.to_string()))),
        };
        thread::Builder::new()
            .name("fleet".to_owned())
            .spawn(serve)
            .context("cannot start a thread")?;
        Ok(Self { calls, has_changes, host_queries })
    }

    pub async fn next(&mut self) -> Option<Call> {
        self.calls.recv().await
    }

    /// Says that there are changes to send.
    pub fn wake(&self) {
        self.has_changes.notify_one();
    }

    /// Reads the hosts' reports. Only this does, or their traffic would grow with the square of
    /// the fleet.
    pub fn hosts(&self) -> impl Future<Output = Result<Vec<ReportedHost>>> + use<> {
        let (answer, answered) = oneshot::channel();
        let asked = self.host_queries.try_send(answer).is_ok();
        async move {
            anyhow::ensure!(asked, "too many commands are asking at once; try again");
            let answer = tokio::time::timeout(Duration::from_secs(8), answered).await;
            answer.ok().and_then(Result::ok).context("NATS did not answer; try again")?
        }
    }
}

/// The link's way to the agent.
struct Agent {
    calls: mpsc::Sender<Call>,
    has_changes: Arc<Notify>,
}

impl Agent {
    async fn tell(&self, call: Call) {
        // If the agent has dropped the link, this thread is about to end.
        let _ = self.calls.send(call).await;
    }

    /// Tells of a refusal, or that the last one is over. Returns whether there is one.
    async fn tell_refusal(&self, of: Writes, refusal: Option<String>, was_refused: bool) -> bool {
        let is_refused = refusal.is_some();
        if is_refused || was_refused {
            self.tell(Call::Refused(of, refusal)).await;
        }
        is_refused
    }

    async fn ask<T>(&self, call: impl FnOnce(Answer<T>) -> Call) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.tell(call(answer)).await;
        answered.await.map_err(|_| anyhow!("the agent has left the fleet"))?
    }
}

async fn stay_connected(
    fleet: &Fleet,
    agent: &Agent,
    mut host_queries: mpsc::Receiver<Answer<Vec<ReportedHost>>>,
) {
    let mut retry = FIRST_RETRY;
    // A server that is cut off from its cluster still accepts clients, so each attempt begins
    // with the next one.
    for attempt in fastrand::usize(..1 << 16).. {
        let began = Instant::now();
        let Err(error) = session::run(fleet, attempt, agent, &mut host_queries).await;
        agent.tell(Call::Lost(format!("{error:#}"))).await;
        if began.elapsed() > LONGEST_RETRY * 10 {
            retry = FIRST_RETRY;
        }
        // Hosts that lost the cluster together must not return together.
        sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        retry = (retry * 2).min(LONGEST_RETRY);
    }
}
