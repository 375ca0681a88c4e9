//! ngtcp2's HTTP/3 client.

use std::{
    fs,
    net::SocketAddr,
    process::{Command, Stdio},
};

use rig::{Daemon, Host};
use tempfile::NamedTempFile;

/// The client asks for this name when it is given an address.
pub const NAME: &str = "localhost";

/// A client, and the file with its output.
pub struct Visit(Daemon, NamedTempFile);

impl Visit {
    /// `options` are split at spaces.
    pub fn start(from: &Host, to: SocketAddr, options: &str) -> Self {
        let (mut client, log) = (Command::new("gtlsclient"), NamedTempFile::new().unwrap());
        client.args(["--no-quic-dump", "--exit-on-all-streams-close"]).args(options.split(' '));
        client.args([to.ip().to_string(), to.port().to_string(), format!("https://{NAME}/")]);
        client.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.reopen().unwrap());
        Self(Daemon(from.spawn(&mut client)), log)
    }

    pub fn answers_so_far(&self) -> usize {
        String::from_utf8_lossy(&fs::read(&self.1).unwrap()).matches("[:status: 200]").count()
    }

    pub fn answers(mut self) -> usize {
        self.0.0.wait().unwrap();
        self.answers_so_far()
    }
}
