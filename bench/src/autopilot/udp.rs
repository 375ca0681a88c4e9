//! Forged floods at UDP servers. Real clients have addresses and ports like the forged ones.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use fastrand::Rng;
use rig::{
    Daemon, Packet, datagrams, eventually,
    servers::{INPUT, JOIN, Server},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UdpSocket,
    time::{sleep, sleep_until, timeout, timeout_at},
};

use super::{
    Drill,
    scene::{Outcome, Request, Requests, Scene, times},
};
use crate::drills::{
    clients,
    stage::{client, forged},
};

/// Datagrams a second.
pub const CAPACITY: u32 = 4000;
const PLAYERS: u32 = 30;
const TOTAL: &str = "protocol = \"udp\"\ntotal.packets = \"3000/s burst 400\"";
const RETRY: Duration = Duration::from_millis(500);
const TRIES: u32 = 4;

const JUNK: Drill = Drill {
    goals: [Some(99.9), Some(99.0)],
    is_also_behind_nat: true,
    ..Drill::new("Junk at a game", TOTAL, |it| game(it, |random, _| junk(random, None)))
};

pub const DRILLS: [Drill; 5] = [
    JUNK,
    Drill {
        name: "Junk that changes its shape every 2 s",
        play: |it| game(it, |random, shape| junk(random, Some(shape))),
        ..JUNK
    },
    Drill {
        name: "Copies of a first packet",
        goals: [Some(99.9), None],
        play: |it| game(it, |_, _| join(7)),
        ..JUNK
    },
    Drill { name: "DNS queries", length: 14.0, play: dns, ..JUNK },
    Drill {
        name: "Started under junk",
        goals: [Some(99.0), None],
        starts_late: true,
        is_also_behind_nat: false,
        ..JUNK
    },
];

pub fn junk(random: &mut Rng, shape: Option<u64>) -> Vec<u8> {
    let Some(mut shape) = shape.map(Rng::with_seed) else {
        return (0..random.usize(..600)).map(|_| random.u8(..)).collect();
    };
    let length = if shape.bool() { join(0).len() } else { shape.usize(..1200) };
    let fixed = shape.usize(..20);
    (0..length).map(|at| if at < fixed { shape.u8(..) } else { random.u8(..) }).collect()
}

fn join(nonce: u64) -> Vec<u8> {
    [JOIN, &nonce.to_be_bytes(), &[0; 15]].concat()
}

/// Makes the forged addresses usable on the clients' side, and returns the nth real client's.
pub fn hide_clients(scene: &mut Scene) -> impl Fn(u32) -> IpAddr + Copy + use<> {
    scene
        .network
        .clients
        .sh("ip route add local 32.0.0.0/3 dev lo; ip route add local 3fff::/20 dev lo");
    let (family, first) = (scene.family, scene.random.u32(..1 << 18));
    move |n| forged(family, first + n)
}

/// `payload` is told a number that changes every 2 s.
pub fn forge(
    scene: &Scene,
    per_second: u32,
    payload: impl Fn(&mut Rng, u64) -> Vec<u8> + Send + 'static,
) -> Requests {
    let (family, server, mut random) = (scene.family, scene.server, scene.random.clone());
    let first_shape = random.u64(..1 << 32);
    scene.flood(per_second, move |n| {
        let packet = Packet::udp(
            forged(family, random.u32(1 << 19..1 << 20)),
            random.u16(32_768..61_000),
            server.port(),
        );
        packet
            .to(server.ip())
            .carrying(payload(&mut random, first_shape + u64::from(n / per_second / 2)))
    })
}

/// Whether a datagram comes back in time.
pub async fn exchange(socket: &UdpSocket, server: SocketAddr, datagram: &[u8]) -> bool {
    let mut answer = [0; 64];
    let answered = async {
        while !socket.recv(&mut answer).await.is_ok_and(|it| &answer[..it] == datagram) {}
    };
    socket.send_to(datagram, server).await.is_ok() && timeout(RETRY, answered).await.is_ok()
}

async fn enter(from: IpAddr, server: SocketAddr) -> Option<UdpSocket> {
    let (socket, first) = (UdpSocket::bind((from, 0)).await.unwrap(), join(fastrand::u64(..)));
    for _ in 0..TRIES {
        if exchange(&socket, server, &first).await {
            return Some(socket);
        }
    }
    None
}

fn input(nth: u16) -> Vec<u8> {
    [INPUT, &nth.to_be_bytes(), &fastrand::u128(..).to_be_bytes()[..fastrand::usize(8..16)]]
        .concat()
}

/// They send on time, whatever became of their earlier inputs.
pub fn players(scene: &Scene, source: impl Fn(u32) -> IpAddr + Sync) -> Requests {
    let (clock, server) = (scene.clock(), scene.server);
    scene.clients(PLAYERS, |n| {
        let (from, times) = (source(n), times(&mut Rng::new(), 20, scene.throughout()));
        let end = clock + Duration::from_secs_f64(scene.attack.end) + RETRY;
        async move {
            let socket = enter(from, server).await.expect("a player could not join");
            let send = async {
                for (&due, nth) in times.iter().zip(0..) {
                    sleep_until(clock + Duration::from_secs_f64(due)).await;
                    socket.send_to(&input(nth), server).await.unwrap();
                }
            };
            let mut inputs: Vec<_> = times.iter().map(|&due| Request::new(due, false)).collect();
            let receive = async {
                let mut answer = [0; 64];
                while socket.recv(&mut answer).await.is_ok() {
                    if let Some(&[high, low, ..]) = answer.strip_prefix(INPUT) {
                        let nth = usize::from(u16::from_be_bytes([high, low]));
                        let delay = clock.elapsed().as_secs_f64() - times[nth];
                        inputs[nth] = Request::new(times[nth], delay < RETRY.as_secs_f64());
                    }
                }
            };
            let _ = tokio::join!(send, timeout_at(end, receive));
            inputs
        }
    })
}

pub fn game_server(scene: &Scene) -> Server {
    Server::game(scene.host, scene.server.port(), Duration::from_secs(1) / CAPACITY)
}

fn game(scene: &mut Scene, payload: fn(&mut Rng, u64) -> Vec<u8>) -> Outcome {
    let (_server, source, server) = (game_server(scene), hide_clients(scene), scene.server);
    let newcomer = move |n| async move {
        let Some(socket) = enter(source(PLAYERS + n), server).await else { return false };
        // It plays for a few seconds.
        tokio::spawn(async move {
            for nth in 0..8 {
                sleep(Duration::from_millis(fastrand::u64(200..700))).await;
                exchange(&socket, server, &input(nth)).await;
            }
        });
        true
    };
    scene.run([
        &|it| players(it, source),
        &|it| it.requests(30, it.throughout(), newcomer),
        &|it| forge(it, 7 * CAPACITY, payload),
    ])
}

fn query(label: u32) -> Vec<u8> {
    datagrams::dns_query(
        &[b"\x08", format!("{label:08x}").as_bytes(), b"\x05drill\0"].concat(),
        true,
    )
}

/// Asks once over UDP, and again over TCP if it is told to.
async fn resolve(from: IpAddr, server: SocketAddr) -> std::io::Result<bool> {
    let (socket, query, mut answer) =
        (UdpSocket::bind((from, 0)).await?, query(fastrand::u32(..)), [0; 1500]);
    socket.send_to(&query, server).await?;
    socket.recv(&mut answer).await?;
    if answer[2] & 2 != 0 {
        let mut stream = clients::connect(from, server).await?;
        stream.write_all(&[&(query.len() as u16).to_be_bytes()[..], &query].concat()).await?;
        let length = stream.read_u16().await?;
        stream.read_exact(&mut answer[..length.into()]).await?;
    }
    Ok(answer[3] % 16 == 0 && answer[7] > 0)
}

/// Knot signs each answer as it is asked for, on one thread.
fn dns(scene: &mut Scene) -> Outcome {
    let (files, port) = (TempDir::new().unwrap(), scene.server.port());
    let folder = files.path().display();
    let settings = format!(
        "server:\n  listen: [0.0.0.0@{port}, ::@{port}]\n  rundir: {folder}\n  udp-workers: 1\n  tcp-workers: 1\n\
         database:\n  storage: {folder}\n\
         policy:\n  - id: rsa\n    algorithm: rsasha256\n    ksk-size: 2048\n    zsk-size: 2048\n    single-type-signing: on\n\
         mod-onlinesign:\n  - id: signed\n    policy: rsa\n\
         zone:\n  - domain: drill\n    file: {folder}/zone\n    module: mod-onlinesign/signed\n"
    );
    fs::write(files.path().join("knot.conf"), settings).unwrap();
    fs::write(
        files.path().join("zone"),
        "$TTL 60\n@ SOA ns root 1 60 60 60 60\n@ NS ns\n* A 192.0.2.1\n",
    )
    .unwrap();
    let mut knot = Command::new("knotd");
    let _server = Daemon(
        scene.host.spawn(
            knot.arg("-c")
                .arg(files.path().join("knot.conf"))
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        ),
    );
    let (family, server, first) = (scene.family, scene.server, scene.random.u32(..2000));
    let ask = move |n, patience| async move {
        clients::timed(patience, resolve(client(family, first + n, 0), server)).await.is_some()
    };
    eventually("Knot answers", || scene.on_clients(ask(0, RETRY)));
    // What Knot bears differs threefold between processors.
    let until = Instant::now() + Duration::from_secs(1);
    let answers = scene.clients(8, |_| async move {
        let mut answers = Vec::new();
        while Instant::now() < until && ask(0, RETRY).await {
            answers.push(Request::new(0.0, true));
        }
        answers
    });
    let capacity = answers.len() as u32;
    scene.hand_tuned =
        format!("protocol = \"udp\"\ntotal.packets = \"{}/s burst 100\"", capacity * 6 / 10);
    scene.run([
        &|it| it.requests(capacity / 4, it.throughout(), |n| ask(n % 20, RETRY)),
        &|it| it.requests(40, it.throughout(), |n| ask(20 + n, 4 * RETRY)),
        &|it| forge(it, 8 * capacity, |random, _| query(random.u32(..))),
    ])
}
