//! A tunnel between two copies of wireguard-go, with an echo server inside it.

use std::{net::Ipv4Addr, process, thread, time::Duration};

use rig::{Daemon, Host, eventually, traffic::Echo};

use super::{Drill, FORGED, Scene};

const INSIDE: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 168, 9, 1), Ipv4Addr::new(192, 168, 9, 2)];
const LENGTH: Duration = Duration::from_secs(8);

pub const DRILLS: [Drill; 2] = [
    Drill {
        name: "WireGuard",
        groups: &[("Packets", Some(99.9))],
        behind_nat: false,
        play: |scene| play(scene, 0),
    },
    Drill {
        name: "WireGuard, the client moves twice",
        groups: &[("Packets", Some(99.9))],
        behind_nat: false,
        play: |scene| play(scene, 2),
    },
];

fn play(scene: &mut Scene, moves: u32) -> Vec<[usize; 2]> {
    scene.spread_clients(None, 1000);
    let (clients, folder) = (&scene.network.clients, scene.files.path().display().to_string());
    // The control sockets of all namespaces share one folder.
    let names = ["s", "c"].map(|side| format!("wg{side}{}", process::id()));
    clients.sh(&format!("cd {folder}; umask 77; wg genkey > key0; wg genkey > key1"));
    let start = |host: &Host, side: usize, own: &str, peer: &str| {
        let (name, other) = (&names[side], 1 - side);
        let daemon = Daemon(host.spawn(&mut scene.command(&format!("wireguard-go -f {name}"))));
        eventually("wireguard-go answers", || {
            host.try_sh(&format!("wg show {name}")).code == Some(0)
        });
        host.sh(&format!(
            "cd {folder}
             wg set {name} private-key key{side} {own} peer $(wg pubkey < key{other}) allowed-ips {} {peer}
             ip addr add {}/24 dev {name}; ip link set {name} up",
            INSIDE[other], INSIDE[side]
        ));
        daemon
    };
    let _ends = [
        start(scene.host, 0, &format!("listen-port {}", scene.server.port()), ""),
        start(clients, 1, "", &format!("endpoint {}", scene.server)),
    ];
    let _echo = Echo::on(rig::traffic::udp_socket(scene.host, INSIDE[0].into(), 7));
    let ends = (INSIDE[1].into(), (INSIDE[0], 7).into());
    let ask = |scene: &Scene, pace| scene.ask(ends, pace, |_| vec![0; 100], |_| true);
    ask(scene, (50, Duration::from_secs(3)));

    let mut message = |kind: u8, length: usize| {
        let mut bytes = vec![0; length];
        scene.random.fill(&mut bytes[4..]);
        bytes[0] = kind;
        bytes
    };
    let payloads =
        (0..1000).map(|n| if n % 10 == 0 { message(1, 148) } else { message(4, 160) }).collect();
    scene.start_flood(FORGED, payloads);
    let served = thread::scope(|scope| {
        // A new port is a new flow, which gets another address.
        scope.spawn(|| {
            for n in 0..moves {
                thread::sleep(LENGTH / (moves + 1));
                clients.sh(&format!("wg set {} listen-port {}", names[1], 31_000 + n));
            }
        });
        ask(scene, (500, LENGTH))
    });
    for name in &names {
        let _ = std::fs::remove_file(format!("/run/wireguard/{name}.sock"));
    }
    vec![served]
}
