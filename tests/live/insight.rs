//! `top` and `why`, on live traffic.

use std::process::Command;

use rig::{
    Daemon, Family, Home, Network, Packet, address, eventually, rule,
    traffic::{Echo, Wire},
};

use crate::{ECHO, assert_reaches};

#[test]
fn top_shows_a_flood_on_a_small_terminal_and_as_json() {
    let network = Network::default();
    let home =
        Home::new(&network.server, &rule("closed \\u001b[31m", "ports = 9\naction = \"drop\""));
    let _agent = home.start();
    let _flood = Wire::new(&network.clients).flood(|n| {
        let source = if n % 2 == 0 { 7 } else { 1000 + n as u32 };
        Packet::udp(address(Family::V6, source), 123, 9).frame()
    });
    eventually("the flood has a history", || {
        home.json("top")["history"][0].is_array()
            && home.json("top")["sources"][0]["estimated"] == true
    });
    let top = home.json("top");
    assert_eq!(
        [&top["sources"][0]["name"], &top["ports"][0]["name"], &top["source_ports"][0]["name"]],
        ["2001:db8:0:7::/64", "udp/9", "udp/123"]
    );
    assert_eq!(
        [&top["drops"][0]["reason"], &top["destinations"][0]["name"]],
        ["rule-drop", "2001:db8:0:1::1"]
    );
    assert_eq!([&top["lengths"][0]["name"], &top["ttls"][0]["name"]], ["48", "64"]);

    let tmux = |arguments: &str| {
        home.output(
            Command::new("tmux").arg("-S").arg(home.path().join("tmux")).args(arguments.split(' ')),
        )
    };
    let mut server = Command::new("tmux");
    let _server =
        Daemon(network.server.spawn(
            server.arg("-DS").arg(home.path().join("tmux")).env("FLOODWALL_HOME", home.path()),
        ));
    eventually("tmux listens", || home.path().join("tmux").exists());
    tmux(&format!("new-session -d -x 80 -y 24 {} top", rig::binary().display())).ok();
    let screen = || tmux("capture-pane -p");
    eventually("the screen is drawn", || screen().stdout.contains("q quit"));
    screen().says("2001:db8:0:7::/64").says("udp/123").says("closed \\u{1b}[31m").says("~");
    tmux("send-keys Tab").ok();
    eventually("the next rankings are drawn", || screen().stdout.contains("TCP FLAGS"));
    tmux("send-keys q").ok();
    eventually("top ends", || tmux("has-session").code != Some(0));
}

#[test]
fn why_names_what_decides_and_its_undo_works() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let home = Home::new(
        &network.server,
        &rule("echo", "protocol = \"udp\"\nports = 7\nper-source.packets = \"1/h burst 2\""),
    );
    let (_agent, client) = (home.start(), address(Family::V4, 2));
    let undo = |question: &str| {
        let answer = home.json(&format!("why {client} {question}"));
        let command = answer["undo"][0].as_str().unwrap().replacen(
            "floodwall",
            rig::binary().to_str().unwrap(),
            1,
        );
        network.server.sh(&command);
    };

    home.cli(&format!("why {client}")).says("passed: no list or rule refuses it").says("2 left");
    home.output(
        home.command("block add 198.18.0.2/31 --comment scanner").args(["--tag", "it's $HOME"]),
    )
    .ok();
    assert_reaches(&network, client, false);
    let told =
        home.cli(&format!("why {client}")).says("dropped (block-list)").says("block 198.18.0.2/31");
    let told = told.says("`scanner`").says("dropped at udp/7, in 1 sample").stdout;
    assert!(!told.contains("passed"), "{told}");
    undo("");

    // None of those questions has spent a token.
    [true, true, false].into_iter().for_each(|expected| assert_reaches(&network, client, expected));
    home.cli(&format!("why {client}")).says("depends").says("0 left, refusing");
    home.cli(&format!("why {client} --protocol tcp --port 7")).says("passed (within-limits)");
    home.cli(&format!("why {client} --protocol udp --port 7")).says("dropped (per-source-packets)");
    undo("--protocol udp --port 7");
    assert_reaches(&network, client, true);
    assert_eq!(home.try_cli("why 198.18.0.2 --protocol icmp --port 7").code, Some(2));
}
