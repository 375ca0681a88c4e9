//! DDNet's server, and headless players whose inputs it acknowledges.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use rig::Daemon;

use super::{Drill, FORGED, PEACE, Scene};

const PLAYERS: u32 = 30;
const SECONDS: u32 = 8;
/// The players send about 6,000. If they stall, the inputs that they did not send count as lost.
const LEAST_INPUTS: usize = 5000;

pub const DRILLS: [Drill; 3] = [
    Drill {
        name: "A game, copies of real packets",
        groups: &[("Inputs", Some(99.9))],
        behind_nat: false,
        play: |scene| play(scene, FORGED),
    },
    Drill {
        name: "A game, 5,000 addresses repeated",
        groups: &[("Inputs", Some(99.0))],
        behind_nat: false,
        play: |scene| play(scene, 5000),
    },
    Drill {
        name: "A game, the same behind DNAT",
        groups: &[("Inputs", Some(99.0))],
        behind_nat: true,
        play: |scene| play(scene, 5000),
    },
];

fn play(scene: &mut Scene, sources: u32) -> Vec<[usize; 2]> {
    let (address, port) = (scene.server.ip(), scene.server.port());
    let settings = format!(
        "sv_register 0\nsv_port {port}\nsv_map dm1\nsv_max_clients 64\nsv_max_clients_per_ip 64\nsv_connlimit 100\n"
    );
    scene.write("game.cfg", &settings);
    let _server = scene.start_server("/usr/games/DDNet-Server -f game.cfg");
    scene.spread_clients(None, 1000);

    scene.write("players.js", include_str!("players.js"));
    let peace = PEACE.as_secs();
    let mut players =
        scene.command(&format!("node players.js {address} {port} {PLAYERS} {peace} {SECONDS}"));
    let mut players = Daemon(
        scene.network.clients.spawn(players.stdout(Stdio::piped()).stderr(Stdio::inherit())),
    );
    let mut lines = BufReader::new(players.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut report = || lines.next().expect("the players have ended");
    scene.start_flood(sources, serde_json::from_str(&report()).unwrap());
    let [acknowledged, sent]: [usize; 2] = serde_json::from_str(&report()).unwrap();
    vec![[acknowledged, sent.max(LEAST_INPUTS)]]
}
