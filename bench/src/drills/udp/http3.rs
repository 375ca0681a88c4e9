//! Caddy, and ngtcp2's client.

use std::{net::SocketAddr, time::Duration};

use rig::traffic;

use super::{Drill, FORGED, PEACE, Scene};
use crate::drills::quic::{NAME, Visit};

/// Each of the open connections sends its requests once the flood is on.
const OPEN: u32 = 100;
const REQUESTS: usize = 30;
const NEW_PER_SECOND: u32 = 15;

pub const DRILLS: [Drill; 1] = [Drill {
    name: "HTTP/3, copies of a real Initial",
    groups: &[
        ("Requests on open connections", Some(99.9)),
        ("New clients, over QUIC", None),
        ("New clients, with TCP to fall back on", None),
    ],
    behind_nat: false,
    play,
}];

fn play(scene: &mut Scene) -> Vec<[usize; 2]> {
    let (server, folder) = (scene.server, scene.files.path().display().to_string());
    scene.host.sh(&format!(
        "cd {folder}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key \
         -out cert -subj /CN={NAME} -addext subjectAltName=DNS:{NAME}"
    ));
    let site = format!("https://{NAME}:{} {{\n tls cert key\n respond served\n}}", server.port());
    scene.write("Caddyfile", &format!("{{\n admin off\n auto_https off\n}}\n{site}\n"));
    let _server = scene.start_server("caddy run --config Caddyfile");
    scene.spread_clients(None, 3000);
    let initial = real_initial(scene);

    let (mut random, mut open, mut new) = (scene.random.fork(), Vec::new(), Vec::new());
    let later = format!("--timeout=12s --delay-stream={}s -n {REQUESTS}", PEACE.as_secs() + 2);
    Scene::at_random(&mut random, OPEN / PEACE.as_secs() as u32, PEACE, |_| {
        open.push(Visit::start(&scene.network.clients, server, &later));
    });
    std::thread::sleep(Duration::from_millis(500));
    scene.start_flood(FORGED, vec![initial]);
    std::thread::sleep(Duration::from_secs(1));
    Scene::at_random(&mut random, NEW_PER_SECOND, Duration::from_secs(6), |_| {
        new.push(Visit::start(
            &scene.network.clients,
            server,
            "--timeout=2s --handshake-timeout=2s",
        ));
    });

    let (requests, newcomers) = (open.len() * REQUESTS, new.len());
    let over_quic: usize = new.into_iter().map(Visit::answers).sum();
    let over_tcp = (over_quic..newcomers).filter(|_| fetch_over_tcp(scene)).count();
    let answered = open.into_iter().map(Visit::answers).sum();
    vec![[answered, requests], [over_quic, newcomers], [over_quic + over_tcp, newcomers]]
}

fn real_initial(scene: &Scene) -> Vec<u8> {
    let socket =
        traffic::udp_socket(&scene.network.clients, std::net::Ipv4Addr::LOCALHOST.into(), 0);
    socket.set_read_timeout(Some(traffic::PATIENCE)).unwrap();
    let _client =
        Visit::start(&scene.network.clients, socket.local_addr().unwrap(), "--timeout=1s");
    let mut packet = vec![0; 1500];
    let length = traffic::uninterrupted(|| socket.recv(&mut packet)).unwrap();
    packet[..length].to_vec()
}

fn fetch_over_tcp(scene: &Scene) -> bool {
    let (address, port) = (scene.server.ip(), scene.server.port());
    let to = SocketAddr::new(address, port);
    let curl = format!(
        "curl -sk -m 2 --noproxy '*' --connect-to {NAME}:{port}:{to} https://{NAME}:{port}/"
    );
    scene.network.clients.try_sh(&curl).stdout == "served"
}
