//! Forged QUIC Initials at ngtcp2's server, which signs for each one on its only thread.

use std::{
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use fastrand::Rng;
use rig::Daemon;
use rustls::{
    ClientConfig, RootCertStore, Side,
    crypto::ring::{self, cipher_suite::TLS13_AES_128_GCM_SHA256},
    quic::{ClientConnection, Version},
};
use tempfile::TempDir;

use super::{
    Drill,
    scene::{Outcome, Request, Requests, Scene, times},
    udp::forge,
};
use crate::drills::{
    quic::{NAME, Visit},
    stage,
    udp::await_socket,
};

const PATIENCE: f64 = 2.0;
/// On each open connection.
const REQUESTS: usize = 10;
const OWN_ID: [u8; 8] = *b"a forger";

pub const DRILLS: [Drill; 1] = [Drill {
    goals: [Some(99.9), None],
    is_also_behind_nat: true,
    ..Drill::new(
        "QUIC Initials",
        "protocol = \"udp\"\ntotal.connections = \"100/s burst 30\"",
        play,
    )
}];

fn play(scene: &mut Scene) -> Outcome {
    let (files, port) = (TempDir::new().unwrap(), scene.server.port());
    scene.host.sh(&format!(
        "cd {}; echo served > index.html
         openssl req -x509 -newkey rsa:3072 -nodes -keyout key -out cert -subj /CN={NAME}",
        files.path().display()
    ));
    let mut server = Command::new("gtlsserver");
    server.args(["-q", "-d", ".", "*", &port.to_string(), "key", "cert"]).current_dir(&files);
    let _server = Daemon(scene.host.spawn(server.stdout(Stdio::null()).stderr(Stdio::null())));
    await_socket(scene.host, port);
    stage::spread_clients(scene.network, scene.family, &mut scene.random, None, 3000);

    let hello = hello();
    scene.run([
        &|it| {
            // They connect in peace, and ask at some time in the attack.
            let asks_at = || it.attack.start + fastrand::f64() * (it.attack.end - it.attack.start);
            let opened = times(&mut Rng::new(), 120, 0.0..1.0).into_iter();
            visits(it, REQUESTS, opened.map(|at| (at * (it.attack.start - 1.0), asks_at())))
        },
        &|it| {
            visits(
                it,
                1,
                times(&mut Rng::new(), 10, it.throughout()).into_iter().map(|at| (at, at)),
            )
        },
        &|it| {
            let hello = hello.clone();
            forge(it, 2000, move |random, _| initial(&hello, random))
        },
    ])
}

/// Each is given as the time at which it connects, and that at which it asks.
fn visits(scene: &Scene, requests: usize, times: impl Iterator<Item = (f64, f64)>) -> Requests {
    let visit = |(opens, asks): (f64, f64)| {
        scene.sleep_until(opens);
        let delay = Duration::from_secs_f64(asks - opens).as_millis();
        let options = format!("--timeout=30s --delay-stream={delay}ms -n {requests}");
        let visit = Visit::start(&scene.network.clients, scene.server, &options);
        scene.sleep_until(asks + PATIENCE);
        let answers = visit.answers_so_far();
        (0..requests).map(|nth| Request::new(asks, nth < answers)).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let visits: Vec<_> = times.map(|it| scope.spawn(move || visit(it))).collect();
        visits.into_iter().flat_map(|it| it.join().unwrap()).collect()
    })
}

fn hello() -> Vec<u8> {
    #[expect(deprecated, reason = "a hello without post-quantum keys fits in one Initial")]
    let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let builder = builder.with_protocol_versions(&[&rustls::version::TLS13]).unwrap();
    let mut config = builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    config.alpn_protocols = vec![b"h3".to_vec()];
    // Its own ID, and the three streams that HTTP/3 needs.
    let parameters = [&[0x0f, 8][..], &OWN_ID, &[0x09, 1, 3]].concat();
    let client =
        ClientConnection::new(config.into(), Version::V1, NAME.try_into().unwrap(), parameters);
    let mut hello = Vec::new();
    client.unwrap().write_hs(&mut hello);
    hello
}

/// A valid one for a new connection, as RFC 9001 lays it out.
fn initial(hello: &[u8], random: &mut Rng) -> Vec<u8> {
    const PAYLOAD: usize = 1157;
    let (id, length) =
        (random.u64(..).to_be_bytes(), |it: usize| (0x4000 | it as u16).to_be_bytes());
    let suite = TLS13_AES_128_GCM_SHA256.tls13().unwrap().quic_suite().unwrap();
    let keys = suite.keys(&id, Side::Client, Version::V1).local;
    let after_ids = [&[0][..], &length(1 + PAYLOAD + keys.packet.tag_len()), &[0]].concat();
    let mut header = [&[0xc0, 0, 0, 0, 1, 8][..], &id, &[8], &OWN_ID, &after_ids].concat();
    let mut payload = [&[6, 0][..], &length(hello.len()), hello].concat();
    payload.resize(PAYLOAD, 0);
    let tag = keys.packet.encrypt_in_place(0, &header, &mut payload).unwrap();
    let [first, .., number] = &mut header[..] else { unreachable!() };
    keys.header.encrypt_in_place(&payload[3..19], first, std::slice::from_mut(number)).unwrap();
    [&header, &payload, tag.as_ref()].concat()
}
