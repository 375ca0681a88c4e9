//! A thread for whatever could delay a tick: listing sockets, closing them, and writing files.

use std::{sync::mpsc, thread};

use anyhow::{Context, Result};

use crate::host::cpu_time;

type Finish<T> = Box<dyn FnOnce(&mut T) + Send>;
type Job<T> = Box<dyn FnOnce() -> Finish<T> + Send>;

/// The thread ends when this does.
pub struct Background<T> {
    jobs: mpsc::Sender<Job<T>>,
    finished: mpsc::Receiver<Finish<T>>,
}

impl<T: 'static> Background<T> {
    pub fn start() -> Result<Self> {
        let ((jobs, waiting), (done, finished)) = (mpsc::channel::<Job<T>>(), mpsc::channel());
        let work = move || waiting.into_iter().try_for_each(|job| done.send(job()).ok());
        thread::Builder::new()
            .name("sockets".into())
            .spawn(work)
            .context("cannot start a thread")?;
        Ok(Self { jobs, finished })
    }

    /// `finish` gets the result on the caller's thread, with the seconds of CPU that `work` took.
    pub fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
        finish: impl FnOnce(&mut T, R, f64) + Send + 'static,
    ) {
        // The thread outlives the sender unless it has panicked, which is in the log.
        let _ = self.jobs.send(Box::new(|| {
            let (result, took) = cpu_time::measure(work);
            Box::new(move |owner| finish(owner, result, took.as_secs_f64()))
        }));
    }

    pub fn take_finished(&self) -> Option<Finish<T>> {
        self.finished.try_recv().ok()
    }
}

/// When a job may run next. It is never while the last one is running.
#[derive(Default)]
pub struct Due(pub f64);

impl Due {
    /// Returns true if the caller is to start the job, and must then set the next time.
    pub fn take(&mut self, now: f64) -> bool {
        let is_due = now >= self.0;
        if is_due {
            self.0 = f64::INFINITY;
        }
        is_due
    }
}
