//! Runs either build's binary in a home.

use std::{
    fs::{self, File},
    os::unix::net::UnixDatagram,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rig::{Daemon, Home, Host};

use crate::build::Build;

const PATIENCE: Duration = Duration::from_mins(1);

/// A running agent on `eth0`. Dropping it is `kill -9`.
pub struct Agent {
    process: Daemon,
    /// From the start of the process until it told its service manager that it was ready.
    pub ready_after: Duration,
    _notices: UnixDatagram,
}

impl Agent {
    pub fn start(build: Build, host: &Host, home: &Home) -> Result<Self> {
        let (socket, log) =
            (home.path().join(format!("notify-{build:?}")), home.path().join("log"));
        let notices = UnixDatagram::bind(&socket)?;
        notices.set_read_timeout(Some(PATIENCE))?;
        let mut command = command(build, home, "run eth0 --policy policy.toml");
        command.env("NOTIFY_SOCKET", &socket).stderr(File::create(&log)?);

        let start = Instant::now();
        let process = Daemon(host.spawn(&mut command));
        let mut notice = [0; 4096];
        loop {
            let length =
                rig::traffic::uninterrupted(|| notices.recv(&mut notice)).with_context(|| {
                    let log = fs::read_to_string(&log).unwrap_or_default();
                    format!("the agent of {} did not get ready. Its log:\n{log}", build.name())
                })?;
            if notice[..length].split(|&byte| byte == b'\n').any(|line| line == b"READY=1") {
                return Ok(Self { process, ready_after: start.elapsed(), _notices: notices });
            }
        }
    }

    /// Stops it as a service manager would for a restart.
    pub fn stop(mut self) -> Result<()> {
        kill(Pid::from_raw(self.process.0.id().cast_signed()), Signal::SIGTERM)?;
        let status = self.process.0.wait()?;
        ensure!(status.success(), "the agent did not stop cleanly: {status}");
        Ok(())
    }
}

/// A command that runs in the home, with `arguments` split at spaces.
pub fn command(build: Build, home: &Home, arguments: &str) -> Command {
    let mut command = Command::new(build.binary());
    command.env("FLOODWALL_HOME", home.path()).current_dir(home.path()).stdin(Stdio::null());
    command.args(arguments.split_whitespace());
    command
}
