//! The agent's end of the control socket. Each client has its own task, so a slow one holds up
//! nobody else.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::mpsc,
    task::{JoinHandle, spawn_blocking},
    time::{sleep, timeout},
};

use super::{Request, SocketPath};
use crate::{home::Home, lists::reader::MAX_FILE_BYTES};

/// How long a client may go without sending or reading anything.
const STALL: Duration = Duration::from_secs(10);
const CHUNK: usize = 64 * 1024;

/// The right to act for a home. The kernel releases it however the process ends.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub fn take(home: &Home) -> Result<Self> {
        let cannot = || format!("cannot use the folder {}", home.run.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&home.run).with_context(cannot)?;
        let path = home.run.join("agent.lock");
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path)
            .or_else(|error| match error.kind() {
                // `detach` must work there too. Without the file, no agent can be running.
                ErrorKind::ReadOnlyFilesystem => {
                    File::open(&path).or_else(|_| File::open(&home.run))
                }
                _ => Err(error),
            })
            .with_context(cannot)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => bail!(
                "another agent is already running in {}; stop it first, or give this one its own --home",
                home.run.display()
            ),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot),
        }
    }
}

/// A request, and the way back to its client.
pub struct Call {
    pub request: Request,
    pub reply: Reply,
}

pub struct Reply(UnixStream);

impl Reply {
    /// The agent carries on while the answer is awaited.
    pub fn send_later<T: Serialize>(
        self,
        answer: impl Future<Output = Result<T>> + Send + 'static,
    ) -> JoinHandle<()> {
        tokio::spawn(async {
            let answer = answer.await;
            drop(self.send(answer));
        })
    }

    /// The task ends once the client has the answer, or has stalled.
    pub fn send<T: Serialize>(mut self, answer: Result<T>) -> JoinHandle<()> {
        let answer = answer.map_err(|error| format!("{error:#}"));
        let bytes = serde_json::to_vec(&answer).unwrap_or_default();
        tokio::spawn(async move {
            for chunk in bytes.chunks(CHUNK) {
                if !matches!(timeout(STALL, self.0.write_all(chunk)).await, Ok(Ok(()))) {
                    return;
                }
            }
        })
    }

    /// Sends one line of a longer answer. The client may be a pager, so it can take its time.
    pub(crate) async fn send_page<T: Serialize>(&mut self, page: Result<T>) -> Result<()> {
        let mut line = serde_json::to_vec(&page.map_err(|error| format!("{error:#}")))?;
        line.push(b'\n');
        Ok(self.0.write_all(&line).await?)
    }
}

pub struct Server {
    path: SocketPath,
    calls: mpsc::Receiver<Call>,
}

impl Server {
    /// Holding the lock proves that any socket already there is stale.
    pub fn listen(home: &Home, _: &Lock) -> Result<Self> {
        let path = SocketPath::within(&home.run)?;
        let _ = fs::remove_file(path.get());
        let listener = UnixListener::bind(path.get()).with_context(|| {
            format!("cannot create the control socket in {}", home.run.display())
        })?;
        fs::set_permissions(path.get(), Permissions::from_mode(0o600))?;
        let (sender, calls) = mpsc::channel(1);
        tokio::spawn(accept(listener, sender));
        Ok(Self { path, calls })
    }

    pub async fn next(&mut self) -> Option<Call> {
        self.calls.recv().await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path.get());
    }
}

async fn accept(listener: UnixListener, calls: mpsc::Sender<Call>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(receive(stream, calls.clone()))),
            // Out of descriptors. Stalled clients will give theirs back.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn receive(mut stream: UnixStream, calls: mpsc::Sender<Call>) {
    match read_request(&mut stream).await {
        Ok(request) => drop(calls.send(Call { request, reply: Reply(stream) }).await),
        Err(error) => drop(Reply(stream).send::<()>(Err(error))),
    }
}

async fn read_request(stream: &mut UnixStream) -> Result<Request> {
    // The socket's mode says the same, but only from a moment after it is bound.
    let user = stream.peer_cred()?.uid();
    ensure!(
        user == 0 || user == nix::unistd::geteuid().as_raw(),
        "only root may talk to the agent; run this with sudo"
    );

    let (mut reader, mut line) = (BufReader::with_capacity(CHUNK, stream), Vec::new());
    while !line.ends_with(b"\n") {
        let mut chunk = (&mut reader).take(CHUNK as u64);
        let read = timeout(STALL, chunk.read_until(b'\n', &mut line))
            .await
            .context("the request stalled")?;
        ensure!(read? > 0, "the request was cut short");
        ensure!(matches!(line[0], b'{' | b'"'), "the request is not JSON");
        ensure!(line.len() as u64 <= MAX_FILE_BYTES, "the request is too large");
    }
    // An import takes a second to parse.
    let is_large = line.len() > CHUNK;
    let parse = move || serde_json::from_slice(&line);
    if is_large { spawn_blocking(parse).await? } else { parse() }.context(
        "the agent does not understand the request; restart it, so that both are one version",
    )
}
