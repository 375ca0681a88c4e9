//! `floodwall capture`.

use std::{
    fs::OpenOptions,
    io::{self, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};
use serde_json::json;

use super::{
    agent::send,
    args::Capture,
    input,
    output::{self, Output},
};
use crate::{
    capture::{Frame, Pcapng},
    control::{CaptureFilter, CapturedPage, Request},
    home::Home,
    text::counted,
};

/// A pcapng file or pipe.
pub struct Recording {
    /// It writes to memory, so that a closed pipe is an error of the usual kind.
    pcapng: Pcapng<Vec<u8>>,
    out: Box<dyn Write>,
}

impl Recording {
    pub fn create(file: &Path) -> Result<Self> {
        let out: Box<dyn Write> = if input::is_stdin(file) {
            ensure!(
                !io::stdout().is_terminal(),
                "pcapng is not text; name a file, or pipe it into `tshark -r -`"
            );
            Box::new(io::stdout())
        } else {
            // Packets hold other people's data.
            let opened =
                OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file);
            Box::new(opened.with_context(|| format!("cannot write {}", file.display()))?)
        };
        Ok(Self { pcapng: Pcapng::new(Vec::new())?, out })
    }

    pub fn write(&mut self, frames: &[Frame]) -> Result<()> {
        frames.iter().try_for_each(|it| self.pcapng.write(it))?;
        self.out.write_all(&std::mem::take(self.pcapng.out()))?;
        Ok(self.out.flush()?)
    }

    pub fn finish(mut self) -> Result<()> {
        self.pcapng.finish()?;
        self.write(&[])
    }
}

pub fn run(
    home: &Home,
    Capture { file, dropped, rule, from, to, count }: Capture,
    output: Output,
) -> Result<()> {
    let mut pages =
        send(home, &Request::Capture(CaptureFilter { only_dropped: dropped, rule, from, to }))?;
    // A refusal must come before the file is emptied.
    let mut page: CapturedPage = pages.read()?;
    let mut recording = Recording::create(&file)?;
    let endings = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    endings.thread_block()?;
    let signals = SignalFd::with_flags(&endings, SfdFlags::SFD_NONBLOCK)?;
    output.progress(if count.is_some() { "capturing" } else { "capturing; Ctrl-C ends it" });

    let (mut written, mut lost, mut warned_at, mut ending_at) = (0, 0, None::<Instant>, None);
    let ended = (|| loop {
        page.frames.truncate(count.map_or(usize::MAX, |it| (it - written) as usize));
        (lost, recording.pcapng.lost) = (lost + page.lost, recording.pcapng.lost + page.lost);
        if page.lost > 0 && warned_at.is_none_or(|it| it.elapsed() > Duration::from_secs(5)) {
            warned_at = Some(Instant::now());
            output::warn(&format!(
                "lost {lost} packets so far, which came faster than they were read"
            ));
        }
        recording.write(&page.frames)?;
        written += page.frames.len() as u64;
        if signals.read_signal()?.is_some() {
            ending_at.get_or_insert(Instant::now());
        }
        // What has been captured by then is still on its way.
        let is_drained =
            |at: Instant| page.frames.is_empty() || at.elapsed() > Duration::from_millis(500);
        if count == Some(written) || ending_at.is_some_and(is_drained) {
            return anyhow::Ok(());
        }
        page = pages.read()?;
    })();
    let summary =
        format!("captured {}, and lost {lost}", counted(written as usize, "packet", "packets"));
    let ended = recording.finish().and(ended);
    if input::is_stdin(&file) || !output.json {
        output::tell(&summary);
        return ended;
    }
    ended?;
    output.show(&json!({ "packets": written, "lost": lost }), String::new)
}
