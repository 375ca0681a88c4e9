//! Attacks with real TCP connections.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use rig::{
    hello::TlsServer,
    servers::{Nginx, Server},
};
use tokio::time::{sleep, sleep_until, timeout, timeout_at};

use super::{
    Drill,
    scene::{Outcome, Request, Requests, Scene, times},
};
use crate::drills::{
    clients::{self, timed},
    handshakes, held,
    stage::client,
};

/// Long enough for TCP to repeat a SYN twice.
pub const PATIENCE: Duration = Duration::from_millis(3500);
const WORKERS: u32 = 4;
/// Requests a second.
pub const CAPACITY: u32 = 400;
const KNOWN: u32 = 100;

pub const DRILLS: [Drill; 8] = [
    Drill { is_also_behind_nat: true, ..BOTS },
    Drill {
        is_also_behind_nat: true,
        ..Drill::new("40 addresses that hold connections", "per-source.open = 8", |it| {
            hold(it, 40, 30)
        })
    },
    Drill {
        goals: [Some(99.0), None],
        ..Drill::new("400 addresses that hold two each", "per-source.open = 1", |it| {
            hold(it, 400, 2)
        })
    },
    Drill::new(
        "TLS handshakes for one of 50 names",
        "hostname = [{ match = \"*.example\", each.handshakes = \"60/s burst 20\" }]",
        tls,
    ),
    Drill { length: 25.0, ..Drill::new("25 devices that retry a slow login", RETRIES, logins) },
    Drill {
        goals: [None; 2],
        ..Drill::new("The same, where the others want cheap pages", RETRIES, logins_among_pages)
    },
    Drill {
        goals: [Some(100.0), None],
        fills: Some(CAPACITY as f64),
        ..Drill::new("An honest crowd that retries, beside open connections", TOTAL, crowd)
    },
    Drill {
        name: "Started under 300 bots",
        starts_late: true,
        goals: [Some(99.0), None],
        play: late,
        ..BOTS
    },
];

const TOTAL: &str = "total.connections = \"350/s burst 100\"";
const RETRIES: &str = "per-source.connections = \"30/m burst 3\"";
const BOTS: Drill = Drill::new("300 bots that make real connections", TOTAL, bots);

pub fn application(scene: &Scene) -> Server {
    Server::application(scene.host, scene.server.port(), WORKERS, |request| {
        let page = Duration::from_secs(WORKERS.into()) / CAPACITY;
        if request.starts_with(b"GET /login") { 20 * page } else { page }
    })
}

pub async fn visit(from: IpAddr, server: SocketAddr, path: &'static str) -> bool {
    timed(PATIENCE, clients::visit(from, server, path)).await.is_some()
}

/// The sources of each group. They differ with the seed, and no two share a subnet.
pub fn sources(scene: &mut Scene) -> impl Fn(u32, u32) -> IpAddr + Copy + use<> {
    let (family, first, host) = (scene.family, scene.random.u32(..4096), scene.random.u32(..4000));
    move |group, n| {
        client(family, (first + group * 1000 + n % 1000) % 4096, (host + n / 1000) % 4000)
    }
}

/// Known and first-time visitors come to a page while `attack` runs.
fn visited(
    scene: &mut Scene,
    path: &'static str,
    attack: impl Fn(&Scene, &(dyn Fn(u32) -> IpAddr + Sync)) -> Requests + Sync,
) -> Outcome {
    let (source, server) = (sources(scene), scene.server);
    scene.run([
        &|it| it.requests(60, it.throughout(), |n| visit(source(0, n % KNOWN), server, path)),
        &|it| it.requests(40, it.throughout(), |n| visit(source(1, n), server, path)),
        &|it| attack(it, &|n| source(2, n)),
    ])
}

fn run_bots(scene: &Scene, source: &(dyn Fn(u32) -> IpAddr + Sync)) -> Requests {
    scene.requests(6 * CAPACITY, scene.attack.clone(), |_| {
        visit(source(fastrand::u32(..300)), scene.server, "/")
    })
}

fn bots(scene: &mut Scene) -> Outcome {
    let _server = application(scene);
    visited(scene, "/", run_bots)
}

fn hold(scene: &mut Scene, sources: u32, each: u32) -> Outcome {
    scene.server.set_port(8080);
    let _server = Nginx::start(scene.host, 768, CAPACITY);
    visited(scene, "/health", |scene, source| {
        scene.sleep_until(scene.attack.start);
        let end = scene.clock() + Duration::from_secs_f64(scene.attack.end);
        scene.clients(sources * each, |n| {
            let holding = held::hold(source(n % sources), scene.server, 500);
            async move { timeout_at(end, holding).await.map(|()| Vec::new()).unwrap_or_default() }
        })
    })
}

fn tls(scene: &mut Scene) -> Outcome {
    scene.server.set_port(443);
    let _server = TlsServer::start(scene.host, handshakes::KEY);
    let (source, server) = (sources(scene), scene.server);
    let fetch = move |from, n| async move {
        matches!(
            timeout(PATIENCE, handshakes::fetch(from, server, handshakes::customer(n))).await,
            Ok(Ok(()))
        )
    };
    let open = move |n| async move {
        let opened = handshakes::open(source(2, n % 1000), server, "victim.example".to_owned(), n);
        matches!(timeout(PATIENCE, opened).await, Ok(Ok(())))
    };
    scene.run([
        &|it| it.requests(20, it.throughout(), |n| fetch(source(0, n % 40), n)),
        &|it| it.requests(20, it.throughout(), |n| fetch(source(1, n), n)),
        &|it| it.requests(1500, it.attack.clone(), open),
    ])
}

/// Each gives up on a login after a fifth of a second, and tries again.
fn devices(scene: &Scene, source: &(dyn Fn(u32) -> IpAddr + Sync)) -> Requests {
    scene.sleep_until(scene.attack.start);
    let (clock, end, server) = (scene.clock(), scene.attack.end, scene.server);
    scene.clients(25, |n| {
        let from = source(n);
        async move {
            let mut tries = Vec::new();
            while let due = clock.elapsed().as_secs_f64()
                && due < end
            {
                sleep(Duration::from_millis(fastrand::u64(..50))).await;
                let login = clients::visit(from, server, "/login");
                tries.push(Request::new(
                    due,
                    timed(Duration::from_millis(200), login).await.is_some(),
                ));
            }
            tries
        }
    })
}

/// The server bears 20 logins a second.
fn logins(scene: &mut Scene) -> Outcome {
    let (_server, source, server) = (application(scene), sources(scene), scene.server);
    scene.run([
        &|it| it.requests(4, it.throughout(), |n| visit(source(0, n % 16), server, "/login")),
        &|it| it.requests(4, it.throughout(), |n| visit(source(1, n), server, "/login")),
        &|it| devices(it, &|n| source(2, n)),
    ])
}

fn logins_among_pages(scene: &mut Scene) -> Outcome {
    let _server = application(scene);
    visited(scene, "/", devices)
}

/// Asks on connections that were opened at the start.
fn open_connections(scene: &Scene, source: impl Fn(u32) -> IpAddr + Sync) -> Requests {
    let (clock, during, server) = (scene.clock(), scene.throughout(), scene.server);
    scene.clients(20, |n| {
        let (from, times) = (source(n), times(&mut fastrand::Rng::new(), 10, during.clone()));
        async move {
            let (mut stream, mut requests) =
                (clients::connect(from, server).await.unwrap(), Vec::new());
            for due in times {
                sleep_until(clock + Duration::from_secs_f64(due)).await;
                requests.push(Request::new(
                    due,
                    timed(PATIENCE, clients::fetch(&mut stream, "/stream")).await.is_some(),
                ));
            }
            requests
        }
    })
}

fn crowd(scene: &mut Scene) -> Outcome {
    let (_server, source, server) = (application(scene), sources(scene), scene.server);
    let mut outcome = scene.run([
        &|it| open_connections(it, |n| source(0, n)),
        &|it| it.requests(100, it.throughout(), |n| visit(source(1, n), server, "/")),
        &|it| {
            it.requests(3 * CAPACITY, it.attack.clone(), |n| async move {
                timed(Duration::from_millis(1500), clients::visit(source(2, n), server, "/"))
                    .await
                    .is_some()
                    || timed(Duration::from_millis(1500), clients::visit(source(2, n), server, "/"))
                        .await
                        .is_some()
            })
        },
    ]);
    // The open connections' requests cost the server nothing.
    outcome.completed -= 200.0;
    outcome
}

fn late(scene: &mut Scene) -> Outcome {
    let (_server, source, server) = (application(scene), sources(scene), scene.server);
    scene.run([
        &|it| open_connections(it, |n| source(0, n)),
        &|it| it.requests(100, it.throughout(), |n| visit(source(1, n), server, "/")),
        &|it| run_bots(it, &|n| source(2, n)),
    ])
}
