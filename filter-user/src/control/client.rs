//! A command's end of the control socket.

use std::{
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use anyhow::{Error, Result, anyhow, bail};
use serde::de::DeserializeOwned;

use super::{Request, SocketPath};
use crate::home::Home;

/// Long enough to wait behind the largest import.
const PATIENCE: Duration = Duration::from_mins(2);
/// A monitor that asks for the status wants to hear of a hung agent soon.
const STATUS_PATIENCE: Duration = Duration::from_secs(10);
const BUFFER: usize = 1 << 16;

pub fn no_agent(home: &Home) -> Error {
    anyhow!("no agent is running; start one with {}", home.command("run"))
}

/// Returns `None` if no agent is listening.
pub fn call_if_running<T: DeserializeOwned>(home: &Home, request: &Request) -> Result<Option<T>> {
    Answers::to(home, request)?.map(|mut answers| answers.read()).transpose()
}

/// What the agent sends back for one request.
pub(crate) struct Answers {
    stream: BufReader<UnixStream>,
    patience: Duration,
}

impl Answers {
    /// Returns `None` if no agent is listening.
    pub fn to(home: &Home, request: &Request) -> Result<Option<Self>> {
        let connect = |path: SocketPath| UnixStream::connect(path.get());
        let stream = match SocketPath::within(&home.run).and_then(connect) {
            Ok(stream) => stream,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => return Ok(None),
                ErrorKind::PermissionDenied => {
                    bail!("only root may talk to the agent; run this with sudo")
                }
                _ => bail!("cannot reach the agent in {}: {error}", home.run.display()),
            },
        };
        let patience = if matches!(request, Request::Status) { STATUS_PATIENCE } else { PATIENCE };
        send(&stream, request, patience).map_err(|error| explain(&error, patience))?;
        Ok(Some(Self { stream: BufReader::with_capacity(BUFFER, stream), patience }))
    }

    pub fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = Vec::new();
        // An agent that refuses a request early resets the connection after its answer.
        let read = self.stream.read_until(b'\n', &mut line);
        let answer: Result<T, String> = serde_json::from_slice(&line)
            .map_err(|error| explain(&read.err().unwrap_or(error.into()), self.patience))?;
        answer.map_err(Error::msg)
    }
}

fn send(stream: &UnixStream, request: &Request, patience: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))?;
    let mut writer = BufWriter::with_capacity(BUFFER, stream);
    let sent = serde_json::to_writer(&mut writer, request).map_err(io::Error::from);
    match sent.and_then(|()| writer.write_all(b"\n")).and_then(|()| writer.flush()) {
        // An agent that refuses a request early has still said why.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        sent => sent,
    }
}

fn explain(error: &io::Error, patience: Duration) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock => {
            anyhow!("the agent did not answer within {patience:?}; see its log")
        }
        ErrorKind::InvalidData => anyhow!(
            "the agent's answer makes no sense ({error}); restart it, so that both are one version"
        ),
        _ => {
            anyhow!("the agent ended before it answered, so a change may or may not have been made")
        }
    }
}
