//! The server's visitors: real clients, bots and a forger.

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

use super::{
    namespace::join,
    server::{CAPACITY, QUESTION, RESPONSE},
};

/// Long enough for one repeated SYN, and then a wait in the queue.
pub const PATIENCE: Duration = Duration::from_secs(3);
const REQUESTS_PER_SECOND: f64 = 40.0;
/// The bots hold this many connections, which is within the usual limit on open files.
const FLOOD_CONNECTIONS: usize = 700;
/// Five times what the server bears.
const FLOOD_RATE: u32 = 5 * CAPACITY;

#[derive(Debug, Serialize)]
pub struct Visits {
    pub requests: usize,
    pub served: usize,
    pub median_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}

/// Requests come at random gaps, whether or not earlier ones were answered. They count from `from` on.
pub fn visit(
    clients: &[IpAddr],
    server: SocketAddr,
    is_udp: bool,
    from: Duration,
    length: Duration,
) -> Visits {
    let (start, mut counted) = (Instant::now(), Vec::new());
    thread::scope(|scope| {
        let mut started = Vec::new();
        for &client in clients.iter().cycle().take_while(|_| start.elapsed() < from + length) {
            thread::sleep(Duration::from_secs_f64(
                -(1.0 - fastrand::f64()).ln() / REQUESTS_PER_SECOND,
            ));
            let visit = scope
                .spawn(move || if is_udp { ask(client, server) } else { request(client, server) });
            started.extend((start.elapsed() >= from).then_some(visit));
        }
        counted.extend(started.into_iter().map(|it| join(it).ok()));
    });
    let (requests, mut times) = (counted.len(), counted.into_iter().flatten().collect::<Vec<_>>());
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

/// A client keeps its port, as a player does, and asks once.
fn ask(client: IpAddr, server: SocketAddr) -> io::Result<Duration> {
    let (start, socket) = (Instant::now(), Socket::new(Domain::IPV4, Type::DGRAM, None)?);
    // Its last request may still be waiting. The newest socket gets the answers.
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::new(client, 4000).into())?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.send_to(QUESTION, &server.into())?;
    (&socket).read_exact(&mut [0]).map(|()| start.elapsed())
}

/// Calls `send` at the flood's rate until told to stop. Returns how often.
fn at_flood_rate(stop: &AtomicBool, mut send: impl FnMut() -> Result<()>) -> Result<u64> {
    let (start, mut sent) = (Instant::now(), 0);
    while !stop.load(Ordering::Relaxed) {
        send()?;
        sent += 1;
        thread::sleep((Duration::from_secs(sent) / FLOOD_RATE).saturating_sub(start.elapsed()));
    }
    Ok(sent)
}

/// Each bot stays far below the built-in limit.
pub fn flood(bots: &[IpAddr], server: SocketAddr, stop: &AtomicBool) -> Result<u64> {
    let mut open = VecDeque::new();
    at_flood_rate(stop, || {
        let socket = socket(bots[fastrand::usize(..bots.len())])?;
        socket.set_nonblocking(true)?;
        // A reset frees the port at once.
        socket.set_linger(Some(Duration::ZERO))?;
        // This returns before the handshake is over.
        let _ = socket.connect(&server.into());
        open.push_front(socket);
        open.truncate(FLOOD_CONNECTIONS);
        Ok(())
    })
}

/// Each datagram comes from a new address that this side does not have.
pub fn forge(server: SocketAddr, stop: &AtomicBool) -> Result<u64> {
    const SHARED_ADDRESS_SPACE: u32 = 0x6440_0000;

    at_flood_rate(stop, || {
        let (socket, source) = (
            Socket::new(Domain::IPV4, Type::DGRAM, None)?,
            SHARED_ADDRESS_SPACE + fastrand::u32(..1 << 22),
        );
        socket.set_ip_transparent_v4(true)?;
        socket.bind(&SocketAddr::from((source.to_be_bytes(), 0)).into())?;
        Ok(socket.send_to(&fastrand::u128(..).to_be_bytes(), &server.into()).map(drop)?)
    })
}

fn socket(from: IpAddr) -> io::Result<Socket> {
    let from = SocketAddr::new(from, 0);
    let socket = Socket::new(Domain::for_address(from), Type::STREAM, None)?;
    socket.bind(&from.into())?;
    Ok(socket)
}
