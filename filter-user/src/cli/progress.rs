//! Shows on a terminal how far a long import has come.

use std::{
    cell::Cell,
    io::{self, IsTerminal, Read},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Less than this is imported before anyone could read about it.
const LONG_BYTES: u64 = 1_000_000;

/// Stays hidden until much has been read, and clears its line when dropped.
pub struct Progress {
    bar: ProgressBar,
    may_appear: Cell<bool>,
}

impl Progress {
    pub fn new() -> Self {
        let bar = ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
        Self { bar, may_appear: io::stderr().is_terminal().into() }
    }

    /// Counts the bytes that are read from `source`.
    pub fn reading(&self, source: impl Read) -> impl Read {
        self.set_style("{spinner} reading, {decimal_bytes} so far ({elapsed})");
        Counting { source, progress: self }
    }

    pub fn step(&self, message: String) {
        self.set_style("{spinner} {msg} ({elapsed})");
        self.bar.set_message(message);
    }

    /// Takes the line away while `print` runs.
    pub fn aside(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    fn set_style(&self, template: &str) {
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.bar.set_style(style);
        }
    }
}

struct Counting<'a, R> {
    source: R,
    progress: &'a Progress,
}

impl<R: Read> Read for Counting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Progress { bar, may_appear } = self.progress;
        let count = self.source.read(buffer)?;
        bar.inc(count as u64);
        if bar.position() >= LONG_BYTES && may_appear.take() {
            bar.set_draw_target(ProgressDrawTarget::stderr());
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Ok(count)
    }
}
