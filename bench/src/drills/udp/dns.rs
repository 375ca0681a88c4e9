//! nsd, asked through unbound for names that no cache holds.

use std::{
    net::{Ipv4Addr, SocketAddr},
    thread,
    time::Duration,
};

use rig::{Daemon, address};

use super::{Drill, FORGED, PEACE, Scene};

const LENGTH: Duration = Duration::from_secs(8);

pub const DRILLS: [Drill; 1] = [Drill {
    name: "DNS, random names",
    groups: &[
        ("Queries from 20 known resolvers", Some(99.9)),
        ("Queries from new ones", Some(99.0)),
    ],
    behind_nat: false,
    play,
}];

/// A query without its first two bytes, which number it.
fn query(label: u32) -> Vec<u8> {
    let label = format!("{label:08x}");
    [b"\x01\0\0\x01\0\0\0\0\0\0\x08", label.as_bytes(), b"\x05drill\0\0\x01\0\x01"].concat()
}

fn is_answer(message: &[u8]) -> bool {
    matches!(message, [_, _, _, code, _, _, 0, 1, ..] if code % 16 == 0)
}

fn play(scene: &mut Scene) -> Vec<[usize; 2]> {
    let (ip, port) = (scene.server.ip(), scene.server.port());
    scene.write("zone", "$TTL 60\n@ SOA ns root 1 60 60 60 60\n@ NS ns\n* A 192.0.2.1\n");
    let settings = format!(
        "server:\n ip-address: {ip}@{port}\n username: \"\"\n zonesdir: \".\"\n database: \"\"\n pidfile: \"\"\n \
         zonelistfile: zones\n xfrdfile: \"\"\n xfrdir: \".\"\n rrl-ratelimit: 0\n\
         remote-control:\n control-enable: no\nzone:\n name: drill\n zonefile: zone\n"
    );
    scene.write("nsd.conf", &settings);
    // Its workers would outlive it otherwise.
    let _server = scene.start_server("unshare --pid --fork --kill-child nsd -d -c nsd.conf");
    scene.spread_clients(Some(2), 20);
    scene.spread_clients(Some(3), 3000);
    let [(known, _first), (new, _second)] = [2, 3].map(|from| start_resolver(scene, from));
    let ask = |scene: &Scene, resolver: SocketAddr, pace| {
        scene.ask((resolver.ip(), resolver), pace, query, is_answer)
    };
    ask(scene, known, (400, PEACE));

    let forged = (0..10_000).map(|_| [vec![7, 7], query(scene.random.u32(..))].concat()).collect();
    scene.start_flood(FORGED, forged);
    thread::scope(|scope| {
        let new = scope.spawn(|| ask(scene, new, (100, LENGTH)));
        vec![ask(scene, known, (400, LENGTH)), new.join().unwrap()]
    })
}

/// It asks from the test address `from`, which stands for many.
fn start_resolver(scene: &Scene, from: u32) -> (SocketAddr, Daemon) {
    let (listen, outgoing) = (5300 + from as u16, address(scene.family, from));
    let settings = format!(
        "server:\n interface: 127.0.0.1@{listen}\n outgoing-interface: {outgoing}\n username: \"\"\n chroot: \"\"\n \
         directory: \".\"\n pidfile: \"\"\n use-syslog: no\n module-config: \"iterator\"\n qname-minimisation: no\n \
         outgoing-num-tcp: 100\nstub-zone:\n name: drill\n stub-addr: {}@{}\n",
        scene.server.ip(),
        scene.server.port()
    );
    scene.write(&format!("unbound{from}"), &settings);
    let clients = &scene.network.clients;
    let resolver =
        Daemon(clients.spawn(&mut scene.command(&format!("unbound -d -c unbound{from}"))));
    super::await_socket(clients, listen);
    ((Ipv4Addr::LOCALHOST, listen).into(), resolver)
}
