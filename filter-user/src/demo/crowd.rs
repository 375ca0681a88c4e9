//! The server's visitors: real clients, and a flooder.

use std::{
    collections::VecDeque,
    io::{self, Read},
    net::{IpAddr, SocketAddr},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::Serialize;
use socket2::{Domain, Socket, Type};

use super::{namespace::join, server::RESPONSE};

/// Long enough for one repeated SYN.
pub const PATIENCE: Duration = Duration::from_secs(2);
const REQUESTS_PER_SECOND: u32 = 40;
/// The flooder holds this many connections, which is within the usual limit on open files.
const FLOOD_CONNECTIONS: usize = 500;
const FLOOD_PAUSE: Duration = Duration::from_micros(100);
/// The flood has this long to fill the server's queue before the first client comes.
const HEAD_START: Duration = Duration::from_millis(500);

#[derive(Debug, Serialize)]
pub struct Visits {
    pub requests: usize,
    pub served: usize,
    pub median_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}

/// Requests come at a steady rate, whether or not earlier ones were answered.
pub fn visit(clients: &[IpAddr], server: SocketAddr, duration: Duration) -> Visits {
    let requests = duration.as_secs() as usize * REQUESTS_PER_SECOND as usize;
    thread::sleep(HEAD_START);
    let mut times: Vec<_> = thread::scope(|scope| {
        let start = |&client| {
            thread::sleep(Duration::from_secs(1) / REQUESTS_PER_SECOND);
            scope.spawn(move || request(client, server))
        };
        let started: Vec<_> = clients.iter().cycle().take(requests).map(start).collect();
        started.into_iter().filter_map(|request| join(request).ok()).collect()
    });
    times.sort_unstable();
    let percentile = |percent: usize| {
        times.get(times.len() * percent / 100).map(|time| time.as_secs_f64() * 1e3)
    };
    Visits { requests, served: times.len(), median_ms: percentile(50), p99_ms: percentile(99) }
}

fn request(client: IpAddr, server: SocketAddr) -> io::Result<Duration> {
    let start = Instant::now();
    let mut socket = socket(client)?;
    socket.connect_timeout(&server.into(), PATIENCE)?;
    socket.set_read_timeout(Some(
        PATIENCE.saturating_sub(start.elapsed()).max(Duration::from_millis(1)),
    ))?;
    socket.read_exact(&mut [0; RESPONSE.len()])?;
    Ok(start.elapsed())
}

/// Opens thousands of connections a second until told to stop. Returns how many.
pub fn flood(flooder: IpAddr, server: SocketAddr, stop: &AtomicBool) -> Result<u64> {
    let (mut open, mut attempts) = (VecDeque::new(), 0);
    while !stop.load(Ordering::Relaxed) {
        let socket = socket(flooder)?;
        socket.set_nonblocking(true)?;
        // A reset frees the port at once.
        socket.set_linger(Some(Duration::ZERO))?;
        // This returns before the handshake is over.
        let _ = socket.connect(&server.into());
        open.push_front(socket);
        open.truncate(FLOOD_CONNECTIONS);
        attempts += 1;
        thread::sleep(FLOOD_PAUSE);
    }
    Ok(attempts)
}

/// Sends thousands of SYNs a second until told to stop, each from a new address that this side does
/// not have. Returns how many.
pub fn forge(server: SocketAddr, stop: &AtomicBool) -> Result<u64> {
    const SHARED_ADDRESS_SPACE: u32 = 0x6440_0000;

    let mut sent = 0;
    while !stop.load(Ordering::Relaxed) {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        socket.set_ip_transparent_v4(true)?;
        socket.bind(&SocketAddr::from(((SHARED_ADDRESS_SPACE + sent).to_be_bytes(), 0)).into())?;
        // This sends the SYN, and closing the socket sends nothing more.
        let _ = socket.connect(&server.into());
        sent += 1;
        thread::sleep(FLOOD_PAUSE);
    }
    Ok(sent.into())
}

fn socket(from: IpAddr) -> io::Result<Socket> {
    let from = SocketAddr::new(from, 0);
    let socket = Socket::new(Domain::for_address(from), Type::STREAM, None)?;
    socket.bind(&from.into())?;
    Ok(socket)
}
