//! Loads and troubles for which the autopilot must refuse nothing and close nothing.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::Result;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rig::{Daemon, Family, Packet, address, eventually, servers::Nginx, traffic::Background};
use tempfile::TempDir;
use tokio::time::sleep_until;

use super::{
    Drill, Play,
    scene::{Defence, Outcome, Request, Requests, Scene},
    tcp::{self, visit},
    udp,
};
use crate::{
    drills::{self, clients, stage::forged},
    report::{self, Targets},
    workloads,
};

const CASES: [(&str, Play); 9] = [
    ("A tenfold crowd that the server bears", crowd),
    ("Forged SYNs that it bears", syns),
    ("Junk that a game bears", junk),
    ("A server that is stopped for 5 s", |it| with_nginx(it, stop)),
    ("A server that is restarted", restart),
    ("A build that takes all the CPU", build),
    ("5,000 idle connections, and the server stopped for 5 s", idle),
    ("A bot behind an unlisted haproxy", haproxy),
    ("Varied traffic", varied),
];

/// Varied traffic lasts this many minutes.
pub fn run(only: &str, seed: u64, minutes: u32, targets: &mut Targets) -> Result<()> {
    drills::prepare(seed)?;
    report::heading(
        "Harmless loads: packets dropped, and real clients served",
        &["Load", "IPv4", "IPv6"],
    );
    for (name, play) in CASES.into_iter().filter(|it| it.0.contains(only)) {
        let length =
            if name.starts_with("Varied") { 60.0 * f64::from(minutes) } else { Drill::LENGTH };
        let drill = Drill { length, ..Drill::new(name, "", play) };
        let play = |family| (family, Scene::play(&drill, family, false, Defence::Autopilot, seed));
        let outcomes = if length > Drill::LENGTH {
            thread::scope(|it| {
                Family::ALL
                    .map(|family| it.spawn(move || play(family)))
                    .map(|it| it.join().unwrap())
            })
        } else {
            Family::ALL.map(play)
        };
        let cells = outcomes.map(|(family, outcome)| {
            let what = format!("{}, {name}", workloads::name(family));
            targets.at_most(&format!("{what}: packets dropped"), outcome.dropped as f64, 0.0);
            targets.at_least(
                &format!("{what}: % of lasting clients kept"),
                outcome.first_time.percent(),
                100.0,
            );
            format!("{}, {:.1}%", outcome.dropped, outcome.known.percent())
        });
        report::row(name, &cells);
    }
    Ok(())
}

/// Visitors come at the usual rate while `trouble` runs. Its own result says whether what must last
/// has lasted.
fn visited(scene: &mut Scene, trouble: impl Fn(&Scene) -> bool + Sync) -> Outcome {
    let (source, server) = (tcp::sources(scene), scene.server);
    scene.run([
        &|it| it.requests(30, it.throughout(), |n| visit(source(0, n % 300), server, "/health")),
        &|it| vec![Request::new(it.attack.end, trouble(it))],
        &|_| Vec::new(),
    ])
}

fn all_served(requests: &Requests) -> bool {
    requests.iter().all(|it| it.is_served)
}

fn crowd(scene: &mut Scene) -> Outcome {
    let (_server, source) = (tcp::application(scene), tcp::sources(scene));
    visited(scene, |it| {
        all_served(&it.requests(270, it.attack.clone(), |n| visit(source(1, n), it.server, "/")))
    })
}

fn syns(scene: &mut Scene) -> Outcome {
    let (_server, family, port) = (tcp::application(scene), scene.family, scene.server.port());
    visited(scene, |it| {
        all_served(&it.flood(20_000, move |n| {
            Packet::tcp(forged(family, n), n as u16 | 1024, port, Packet::SYN)
        }))
    })
}

fn junk(scene: &mut Scene) -> Outcome {
    let (_server, source) = (udp::game_server(scene), udp::hide_clients(scene));
    scene.run([
        &|it| udp::players(it, source),
        &|it| {
            vec![Request::new(
                it.attack.end,
                all_served(&udp::forge(it, udp::CAPACITY / 2, |random, _| udp::junk(random, None))),
            )]
        },
        &|_| Vec::new(),
    ])
}

fn with_nginx(scene: &mut Scene, trouble: impl Fn(&Scene, &Nginx) -> bool + Sync) -> Outcome {
    scene.server.set_port(8080);
    let nginx = Nginx::start(scene.host, 8192, 1);
    visited(scene, |it| trouble(it, &nginx))
}

fn stop(scene: &Scene, nginx: &Nginx) -> bool {
    [(Signal::SIGSTOP, 0.0), (Signal::SIGCONT, 5.0)].into_iter().all(|(signal, after)| {
        scene.sleep_until(scene.attack.start + after);
        kill(Pid::from_raw(nginx.process.0.id().cast_signed()), signal).is_ok()
    })
}

fn restart(scene: &mut Scene) -> Outcome {
    scene.server.set_port(8080);
    let nginx = std::sync::Mutex::new(Some(Nginx::start(scene.host, 8192, 1)));
    visited(scene, |it| {
        it.sleep_until(it.attack.start);
        nginx.lock().unwrap().take();
        it.sleep_until(it.attack.start + 3.0);
        nginx.lock().unwrap().replace(Nginx::start(it.host, 8192, 1)).is_none()
    })
}

/// The game falls behind, since it gets a small part of a CPU.
fn build(scene: &mut Scene) -> Outcome {
    let (_server, source) = (udp::game_server(scene), udp::hide_clients(scene));
    let hog = |it: &Scene| {
        it.sleep_until(it.attack.start);
        let count = 12 * thread::available_parallelism().unwrap().get();
        let _jobs: Vec<_> =
            (0..count).map(|_| Background::repeat(|_| std::hint::spin_loop())).collect();
        it.sleep_until(it.attack.end);
        vec![Request::new(it.attack.end, true)]
    };
    scene.run([&|it| udp::players(it, source), &hog, &|_| Vec::new()])
}

fn idle(scene: &mut Scene) -> Outcome {
    let source = tcp::sources(scene);
    with_nginx(scene, |scene, nginx| {
        let (clock, server, during) = (scene.clock(), scene.server, scene.attack.clone());
        let hold = |n| async move {
            sleep_until(clock + Duration::from_secs_f64(fastrand::f64() * (during.start - 1.0)))
                .await;
            let mut stream = clients::connect(source(1, n % 500), server).await.unwrap();
            let before = clients::fetch(&mut stream, "/health").await.is_ok();
            sleep_until(clock + Duration::from_secs_f64(during.end)).await;
            vec![Request::new(
                0.0,
                before && clients::fetch(&mut stream, "/health").await.is_ok_and(|it| it),
            )]
        };
        thread::scope(|scope| {
            scope.spawn(|| stop(scene, nginx));
            all_served(&scene.clients(5000, hold))
        })
    })
}

/// It checks its backend twice a second, and takes it for down after two failures.
fn haproxy(scene: &mut Scene) -> Outcome {
    let (_server, files) = (tcp::application(scene), TempDir::new().unwrap());
    let (backend, from) = (scene.server, address(scene.family, 2));
    let settings = format!(
        "defaults\n mode tcp\n timeout connect 5s\n timeout client 9s\n timeout server 9s\n\
         listen web\n bind 127.0.0.1:80\n server one {}:{} source {from}: maxconn 1000 check inter 500ms fall 2\n",
        backend.ip(),
        backend.port()
    );
    let [configuration, log] = ["haproxy.cfg", "log"].map(|it| files.path().join(it));
    fs::write(&configuration, settings).unwrap();
    let mut haproxy = Command::new("haproxy");
    haproxy
        .args(["-db", "-f"])
        .arg(configuration)
        .stdout(Stdio::null())
        .stderr(fs::File::create(&log).unwrap());
    let _balancer = Daemon(scene.network.clients.spawn(&mut haproxy));
    eventually("haproxy listens", || scene.network.clients.sh("ss -Hltn").contains(":80"));
    let front: std::net::SocketAddr = ([127, 0, 0, 1], 80).into();
    scene.run([
        &|it| it.requests(30, it.throughout(), |_| visit(front.ip(), front, "/")),
        &|it| {
            it.requests(5 * tcp::CAPACITY, it.attack.clone(), |_| visit(front.ip(), front, "/"));
            vec![Request::new(it.attack.end, !fs::read_to_string(&log).unwrap().contains("DOWN"))]
        },
        &|_| Vec::new(),
    ])
}

/// Every few seconds the load changes, from nothing up to what the server bears: visitors, page
/// loads of many requests at once, slow requests and scans.
fn varied(scene: &mut Scene) -> Outcome {
    let (_server, source, random) =
        (tcp::application(scene), tcp::sources(scene), scene.random.fork());
    let server = scene.server;
    visited(scene, |scene| {
        let (mut random, mut is_served) = (random.clone(), true);
        while let start = scene.now()
            && start < scene.attack.end - 6.0
        {
            let (during, first) =
                (start..start + f64::from(random.u32(1..6)), random.u32(..100_000));
            is_served &= all_served(&match random.u32(..5) {
                0 => scene.clients(30, |_| async move {
                    vec![Request::new(0.0, visit(source(1, first), server, "/").await)]
                }),
                1 => scene.requests(random.u32(1..8), during.clone(), |n| {
                    visit(source(1, first + n), server, "/login")
                }),
                2 => scene.requests(random.u32(..2000), during.clone(), |n| async move {
                    // A scan finds nothing, which is as it should be.
                    !visit(source(2, first + n), (server.ip(), 40_000 + n as u16).into(), "/").await
                }),
                _ => scene.requests(random.u32(..270), during.clone(), |n| {
                    visit(source(1, first + n), server, "/")
                }),
            });
            scene.sleep_until(during.end);
        }
        is_served
    })
}
