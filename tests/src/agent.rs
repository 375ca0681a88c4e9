//! The real binary: an agent, and the commands that talk to it.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Output, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Daemon, Host, eventually};

/// The `floodwall` that was built with the running test or benchmark.
pub fn binary() -> PathBuf {
    let own = env::current_exe().unwrap();
    let mut beside = own.ancestors().skip(1).take(2).map(|dir| dir.join("floodwall"));
    beside.find(|path| path.is_file()).expect("floodwall is not built; run `cargo xtask test`")
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

#[expect(clippy::return_self_not_must_use, reason = "the checks are the point, and chain")]
impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    /// Checks for exit status 1, and that the output holds `text`.
    #[track_caller]
    pub fn fails_with(self, text: &str) -> Self {
        assert_eq!(self.code, Some(1), "{self:#?}");
        self.says(text)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in {self:#?}"))
    }
}

/// A `--home` on a host. Dropping it takes the filter off.
pub struct Home<'a> {
    pub host: &'a Host,
    dir: TempDir,
}

impl<'a> Home<'a> {
    pub fn new(host: &'a Host, policy: &str) -> Self {
        let home = Self { host, dir: TempDir::new().unwrap() };
        home.write_policy(policy);
        home
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn write_policy(&self, text: &str) {
        self.write("policy.toml", text);
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path().join(name), text).unwrap();
    }

    /// A command that runs in the home, with `arguments` split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary());
        command.env("FLOODWALL_HOME", self.path()).current_dir(self.path()).stdin(Stdio::null());
        command.args(arguments.split_whitespace());
        command
    }

    pub fn try_cli(&self, arguments: &str) -> Ran {
        self.output(&mut self.command(arguments))
    }

    pub fn output(&self, command: &mut Command) -> Ran {
        self.host.run(|| command.output().unwrap().into())
    }

    #[track_caller]
    pub fn cli(&self, arguments: &str) -> Ran {
        self.try_cli(arguments).ok()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.cli(&format!("--json {arguments}")).json()
    }

    /// The addresses on a list.
    pub fn listed(&self, list: &str) -> Vec<String> {
        let entries = self.json(&format!("{list} list"))["entries"].as_array().unwrap().clone();
        entries.iter().map(|entry| entry["address"].as_str().unwrap().to_owned()).collect()
    }

    /// A packet count from `stats`, by a path like "reasons/reply/passed".
    pub fn packets(&self, path: &str) -> u64 {
        self.json("stats").pointer(&format!("/{path}/packets")).map_or(0, |it| it.as_u64().unwrap())
    }

    /// Starts an agent on `eth0`.
    #[track_caller]
    pub fn start(&self) -> Agent {
        self.start_with(&mut self.command("run eth0 --policy policy.toml"))
    }

    /// Returns once the agent answers.
    #[track_caller]
    pub fn start_with(&self, command: &mut Command) -> Agent {
        let log = self.path().join("log");
        let process = Daemon(self.host.spawn(command.stderr(File::create(&log).unwrap())));
        let mut agent = Agent { process, log };
        eventually("the agent answers", || {
            assert!(agent.is_running(), "the agent ended:\n{}", agent.log());
            self.try_cli("--json status").json().get("pid").is_some()
        });
        agent
    }
}

impl Drop for Home<'_> {
    fn drop(&mut self) {
        self.try_cli("detach");
    }
}

/// A running agent. Dropping it is `kill -9`.
pub struct Agent {
    process: Daemon,
    log: PathBuf,
}

impl Agent {
    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    /// Returns how it ended, and its log.
    pub fn stop(mut self, signal: Signal) -> (ExitStatus, String) {
        self.signal(signal);
        (self.process.0.wait().unwrap(), self.log())
    }
}
