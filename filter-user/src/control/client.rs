//! A command's end of the control socket.

use std::{
    io::{self, BufReader, BufWriter, ErrorKind, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::de::DeserializeOwned;

use super::{Request, SocketPath};
use crate::home::Home;

/// Long enough to wait behind the largest import.
const PATIENCE: Duration = Duration::from_mins(2);
/// A monitor that asks for the status wants to hear of a hung agent soon.
const STATUS_PATIENCE: Duration = Duration::from_secs(10);

pub fn no_agent(home: &Home) -> Error {
    anyhow!("no agent is running; start one with {}", home.command("run"))
}

/// Returns `None` if no agent is listening.
pub fn call_if_running<T: DeserializeOwned>(home: &Home, request: &Request) -> Result<Option<T>> {
    let stream =
        match SocketPath::within(&home.run).and_then(|path| UnixStream::connect(path.get())) {
            Ok(stream) => stream,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => return Ok(None),
                ErrorKind::PermissionDenied => {
                    bail!("only root may talk to the agent; run this with sudo")
                }
                _ => {
                    return Err(error)
                        .context(format!("cannot reach the agent in {}", home.run.display()));
                }
            },
        };
    let patience = if matches!(request, Request::Status) { STATUS_PATIENCE } else { PATIENCE };
    let answer: Result<T, String> = exchange(&stream, request, patience).map_err(|error| {
        Error::msg(match error.kind() {
            ErrorKind::WouldBlock => format!("the agent did not answer within {patience:?}; see its log"),
            ErrorKind::InvalidData => format!("the agent's answer makes no sense ({error}); restart it, so that both are one version"),
            _ => "the agent ended before it answered, so a change may or may not have been made".to_owned(),
        })
    })?;
    answer.map(Some).map_err(Error::msg)
}

fn exchange<T: DeserializeOwned>(
    stream: &UnixStream,
    request: &Request,
    patience: Duration,
) -> io::Result<T> {
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))?;
    let mut writer = BufWriter::with_capacity(1 << 16, stream);
    let sent = serde_json::to_writer(&mut writer, request).map_err(io::Error::from);
    match sent.and_then(|()| writer.write_all(b"\n")).and_then(|()| writer.flush()) {
        // An agent that refuses a request early has still said why.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error),
        _ => {}
    }
    Ok(T::deserialize(&mut serde_json::Deserializer::from_reader(BufReader::new(stream)))?)
}
