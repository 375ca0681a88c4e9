//! A thread that owns one part of the agent, and runs that part's jobs in the order they came.

use std::{sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot, watch},
    time::{Instant, Interval, MissedTickBehavior, interval_at},
};

use crate::control::server::Reply;

const FAILED: &str = "a thread of the agent has ended; see its log, and start it again";

pub type Chore<P> = Box<dyn FnOnce(&mut P)>;

pub trait Part: Send + Sized + 'static {
    /// What others may read without waiting for the part.
    type Report: Send + Sync;

    /// It is called after every job, so it does no I/O.
    fn report(&self) -> Self::Report;

    /// Waits for work of the part's own. The wait is dropped whenever a job comes first.
    async fn next_chore(&mut self) -> Chore<Self>;
}

/// Work for a part, with its result.
pub trait Job<P, T>: FnOnce(&mut P) -> T + Send + 'static {}

impl<P, T, F: FnOnce(&mut P) -> T + Send + 'static> Job<P, T> for F {}

/// It is given a function that publishes the report.
type Queued<P> = Box<dyn FnOnce(&mut P, &dyn Fn(&P)) + Send>;

enum Message<P> {
    Job(Queued<P>),
    Stop(oneshot::Sender<P>),
}

/// The thread ends with the last of these.
pub struct Worker<P: Part> {
    messages: mpsc::UnboundedSender<Message<P>>,
    reports: watch::Receiver<P::Report>,
    busy_since: Arc<Mutex<Option<Instant>>>,
}

impl<P: Part> Clone for Worker<P> {
    fn clone(&self) -> Self {
        let (messages, reports) = (self.messages.clone(), self.reports.clone());
        Self { messages, reports, busy_since: self.busy_since.clone() }
    }
}

impl<P: Part> Worker<P> {
    /// The part's timers and tasks belong to the caller's runtime.
    pub fn start(name: &str, mut part: P) -> Result<Self> {
        let (messages, mut inbox) = mpsc::unbounded_channel();
        let (reporter, reports) = watch::channel(part.report());
        let worker = Self { messages, reports, busy_since: Arc::default() };
        let (runtime, busy_since) = (Handle::current(), worker.busy_since.clone());
        let serve = move || {
            let _context = runtime.enter();
            let publish = |part: &P| drop(reporter.send_replace(part.report()));
            loop {
                *busy_since.lock() = None;
                let next = runtime.block_on(async {
                    tokio::select! {
                        message = inbox.recv() => Ok(message),
                        chore = part.next_chore() => Err(chore),
                    }
                });
                *busy_since.lock() = Some(Instant::now());
                match next {
                    Ok(Some(Message::Job(job))) => job(&mut part, &publish),
                    Ok(Some(Message::Stop(sender))) => return drop(sender.send(part)),
                    Ok(None) => return,
                    Err(chore) => {
                        chore(&mut part);
                        publish(&part);
                    }
                }
            }
        };
        thread::Builder::new().name(name.into()).spawn(serve).context("cannot start a thread")?;
        Ok(worker)
    }

    /// Queues a job. `then` gets its result once the report shows what it did.
    pub fn submit<T, U>(&self, job: impl Job<P, T>, then: impl FnOnce(T) -> U + Send + 'static) {
        // If the thread is gone, dropping `then` tells whoever waits.
        let _ = self.messages.send(Message::Job(Box::new(|part, publish| {
            let result = job(part);
            publish(part);
            then(result);
        })));
    }

    pub fn answer<T: Serialize>(&self, reply: Reply, job: impl Job<P, Result<T>>) {
        self.submit(job, |answer| reply.send(answer));
    }

    /// Queues a job at once. It runs even if nobody waits for it.
    pub fn run<T: Send + 'static>(&self, job: impl Job<P, T>) -> Pending<T> {
        let (result, pending) = oneshot::channel();
        self.submit(job, |value| result.send(value));
        Pending(pending)
    }

    /// Takes the part back, after the jobs that are queued.
    pub async fn stop(self) -> Result<P> {
        let (sender, part) = oneshot::channel();
        let _ = self.messages.send(Message::Stop(sender));
        Pending(part).wait().await
    }

    pub fn report(&self) -> watch::Ref<'_, P::Report> {
        self.reports.borrow()
    }

    /// Waits for a new report. Fails if the thread has ended.
    pub async fn reported(&mut self) -> Result<()> {
        self.reports.changed().await.ok().context(FAILED)
    }

    /// Fails once the thread has ended, and otherwise never returns.
    pub async fn ended(&self) -> Result<()> {
        self.messages.closed().await;
        anyhow::bail!(FAILED)
    }

    /// How long the current job has taken so far.
    pub fn busy_for(&self) -> Duration {
        self.busy_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// A job's result. Waiting fails if the thread has ended.
pub struct Pending<T>(oneshot::Receiver<T>);

impl<T> Pending<T> {
    pub async fn wait(&mut self) -> Result<T> {
        (&mut self.0).await.ok().context(FAILED)
    }

    /// For a job on another worker.
    pub fn block(self) -> Result<T> {
        self.0.blocking_recv().ok().context(FAILED)
    }
}

/// A timer that first fires after one period, and does not catch up on what it missed.
pub fn every(period: Duration) -> Interval {
    let mut timer = interval_at(Instant::now() + period, period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Part for Vec<u32> {
        type Report = usize;

        fn report(&self) -> usize {
            self.len()
        }

        async fn next_chore(&mut self) -> Chore<Self> {
            std::future::pending().await
        }
    }

    #[tokio::test]
    async fn jobs_run_in_order_and_a_stuck_one_holds_up_no_report() {
        let worker = Worker::start("test", Vec::new()).unwrap();
        worker.run(|it| it.push(0)).wait().await.unwrap();
        let (release, stuck) = std::sync::mpsc::channel();
        worker.run(move |it| it.push(stuck.recv().unwrap()));
        (2..100).for_each(|n| drop(worker.run(move |it| it.push(n))));
        assert_eq!(*worker.report(), 1);
        release.send(1).unwrap();
        assert_eq!(worker.stop().await.unwrap(), (0..100).collect::<Vec<_>>());
    }

    #[tokio::test]
    async fn a_panic_fails_all_who_wait_and_all_who_come_later() {
        let mut worker = Worker::start("test", Vec::new()).unwrap();
        let (mut failed, mut behind) = (worker.run(|it| it[0]), worker.run(|_| ()));
        assert!(failed.wait().await.is_err() && behind.wait().await.is_err());
        assert_eq!(worker.reported().await.unwrap_err().to_string(), FAILED);
        assert!(worker.stop().await.is_err());
    }
}
