//! Groups of real TCP clients, and floods of forged packets.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
pub use rig::crowd::{Flooding, random_times};
use rig::{Family, Packet, traffic};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    task::JoinSet,
    time::{sleep_until, timeout},
};

use super::{scenarios::Goal, stage::Stage};

/// What comes before this is the attack's onset, in which the buckets' bursts are spent. It counts
/// towards every share, and towards no rate.
const ONSET: Duration = Duration::from_secs(2);
const LENGTH: Duration = Duration::from_secs(7);
/// The sources that have been served before a drill begins.
pub const RETURNING: u32 = 200;

#[derive(Clone, Copy)]
pub enum Habit {
    /// A connection for each request.
    Visits,
    /// The same, from the first [`RETURNING`] sources, which have come before.
    Returns,
    /// Requests on ten connections that were opened before.
    StaysConnected,
    /// Visits, and asks for a page that costs the server nothing.
    ChecksHealth,
}

#[derive(Clone, Copy)]
pub struct Group {
    pub name: &'static str,
    pub habit: Habit,
    /// Of the nth request.
    pub source: fn(Family, u32) -> IpAddr,
    pub per_second: u32,
    pub patience: Duration,
    pub goal: Goal,
}

pub struct Prepared {
    group: Group,
    open: Vec<std::net::TcpStream>,
}

/// For each request: when it was due, and how long its answer took.
pub struct Outcome(Vec<(Duration, Option<Duration>)>);

impl Group {
    pub(super) fn prepare(self, stage: &Stage) -> Prepared {
        let count = match self.habit {
            Habit::Returns => RETURNING,
            Habit::StaysConnected => 10,
            Habit::Visits | Habit::ChecksHealth => 0,
        };
        let mut open = Vec::new();
        for n in 0..count {
            let from = (self.source)(stage.family, n);
            let stream =
                traffic::connect(&stage.network.clients, from, stage.server, traffic::PATIENCE);
            open.push(stream.expect("a client could not connect before the drill"));
            thread::sleep(Duration::from_millis(6));
        }
        // A client that comes in the same moment as an attack is not a returning one.
        thread::sleep(Duration::from_secs(if count == 0 { 0 } else { 3 }));
        open.retain(|_| matches!(self.habit, Habit::StaysConnected));
        Prepared { group: self, open }
    }
}

impl Prepared {
    pub(super) fn run(self, stage: &Stage) -> Outcome {
        stage.network.clients.run(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(self.requests(stage.family, stage.server))
        })
    }

    /// Requests come on time, whatever became of the earlier ones.
    async fn requests(self, family: Family, server: SocketAddr) -> Outcome {
        let Self { group, open } = self;
        let times: &[_] = random_times(&mut Rng::new(), group.per_second, LENGTH).leak();
        let (start, count) = (tokio::time::Instant::now(), times.len() as u32);
        let due = move |n: u32| times[n as usize];
        let mut tasks = JoinSet::new();
        if open.is_empty() {
            let path = if matches!(group.habit, Habit::ChecksHealth) { "/health" } else { "/" };
            for n in 0..count {
                sleep_until(start + due(n)).await;
                tasks.spawn(async move {
                    let visit = visit((group.source)(family, n), server, path);
                    vec![(due(n), timed(group.patience, visit).await)]
                });
            }
        }
        let streams = open.len();
        for (stream, first) in open.into_iter().zip(0..) {
            stream.set_nonblocking(true).unwrap();
            let mut stream = TcpStream::from_std(stream).unwrap();
            tasks.spawn(async move {
                let mut times = Vec::new();
                for n in (first..count).step_by(streams) {
                    sleep_until(start + due(n)).await;
                    times.push((due(n), timed(group.patience, fetch(&mut stream, "/")).await));
                }
                times
            });
        }
        Outcome(tasks.join_all().await.concat())
    }
}

pub async fn timed(
    patience: Duration,
    served: impl Future<Output = io::Result<bool>>,
) -> Option<Duration> {
    let start = Instant::now();
    matches!(timeout(patience, served).await, Ok(Ok(true))).then(|| start.elapsed())
}

pub async fn visit(from: IpAddr, server: SocketAddr, path: &str) -> io::Result<bool> {
    fetch(&mut connect(from, server).await?, path).await
}

pub async fn connect(from: IpAddr, server: SocketAddr) -> io::Result<TcpStream> {
    let socket = if from.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind((from, 0).into())?;
    socket.connect(server).await
}

/// The answer is short enough to come in one piece.
pub async fn fetch(stream: &mut TcpStream, path: &str) -> io::Result<bool> {
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: drill\r\n\r\n").as_bytes()).await?;
    let mut answer = [0; 1024];
    let length = stream.read(&mut answer).await?;
    Ok(answer[..length].starts_with(b"HTTP/1.1 200"))
}

impl Outcome {
    fn times(&self) -> Vec<Duration> {
        let mut times: Vec<_> = self.0.iter().filter_map(|request| request.1).collect();
        times.sort_unstable();
        times
    }

    pub fn percent(&self) -> f64 {
        self.times().len() as f64 * 100.0 / self.0.len() as f64
    }

    pub fn per_second(&self) -> f64 {
        let served = self.0.iter().filter(|(due, time)| *due >= ONSET && time.is_some());
        served.count() as f64 / LENGTH.saturating_sub(ONSET).as_secs_f64()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = self.times();
        write!(f, "{:.1}%", self.percent())?;
        times.get(times.len() * 99 / 100).map_or(Ok(()), |p99| write!(f, ", {}", p99.as_millis()))
    }
}

#[derive(Clone, Copy)]
pub struct Flood {
    pub per_second: u32,
    /// The nth packet, for the server's port.
    pub packet: fn(Family, u32, u16) -> Packet,
}

impl Flood {
    pub(super) fn start(self, stage: &Stage) -> Flooding {
        let (family, port) = (stage.family, stage.server.port());
        Flooding::start(&stage.network.clients, self.per_second, move |n| {
            (self.packet)(family, n, port)
        })
    }
}
