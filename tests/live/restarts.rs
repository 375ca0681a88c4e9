//! The filter outlives its agent, and the next agent takes it over with no gap.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use rig::{
    Family, Home, Network, Packet, address, eventually, rule,
    traffic::{self, Background, Echo, PATIENCE, Wire},
};

use crate::{ECHO, assert_reaches, both, server};

/// Makes the pinned maps look like those of a release in which each has another version.
pub fn age_the_layout(home: &Home) {
    let pins = home.path().join("bpf/floodwall");
    fs::rename(pins.join("maps"), pins.join("maps-v0")).unwrap();
}

fn carrier_changes(network: &Network) -> String {
    let link: serde_json::Value =
        serde_json::from_str(&network.server.sh("ip -j -s -s link show eth0")).unwrap();
    link[0]["stats64"]["tx"]["carrier_changes"].as_u64().unwrap().to_string()
}

#[test]
fn a_blocked_flood_finds_no_gap_in_100_reloads_20_kills_and_an_upgrade() {
    let network = Network::default();
    let rules = [
        rule("echo", "ports = 7\nper-source.packets = \"100000/s\""),
        rule("other", "ports = 8\naction = \"drop\""),
    ];
    // One source is blocked by the policy, and one by a command.
    let lists = format!("block = {:?}\n", Family::ALL.map(|family| address(family, 2).to_string()));
    let home = Home::new(&network.server, &format!("{lists}{}", rules.concat()));
    let (mut agent, echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.cli(&format!("block add {}", both(4)));
    let link_events = carrier_changes(&network);

    let sources: Vec<_> =
        Family::ALL.into_iter().flat_map(|family| [2, 4].map(|n| address(family, n))).collect();
    let frames: Vec<_> =
        sources.iter().map(|&source| Packet::udp(source, 1, ECHO).frame()).collect();
    let flood = Wire::new(&network.clients).flood(move |n| frames[n as usize % 4].clone());
    let sockets = Family::ALL
        .map(|family| (family, traffic::udp_socket(&network.clients, address(family, 3), 0)));
    let client = Background::repeat(move |n| {
        let (family, socket) = &sockets[n as usize % 2];
        assert!(
            traffic::echoes(socket, server(*family, ECHO), 8, PATIENCE),
            "the client lost a packet"
        );
        thread::sleep(Duration::from_micros(200));
    });

    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..100 {
        home.write_policy(&format!("{lists}{}{}", rules[round % 2], rules[1 - round % 2]));
        home.cli("reload");
        if round % 5 == 0 {
            // Some agents die in the middle of a reload, and others while they start.
            let mut reload = network
                .server
                .spawn(home.command("reload").stdout(Stdio::null()).stderr(Stdio::null()));
            thread::sleep(Duration::from_millis(random.u64(..80)));
            drop(agent);
            reload.wait().unwrap();
            let mut doomed = network
                .server
                .spawn(home.command("run eth0 --policy policy.toml").stderr(Stdio::null()));
            thread::sleep(Duration::from_millis(random.u64(..600)));
            doomed.kill().unwrap();
            doomed.wait().unwrap();
            agent = home.start();
        }
    }
    let counted = home.packets("dropped");
    let old_program = network.server.xdp_program("eth0");
    agent.stop(Signal::SIGTERM);
    age_the_layout(&home);
    let _agent = home.start();
    assert_ne!(network.server.xdp_program("eth0"), old_program);
    assert!(!home.path().join("bpf/floodwall/maps-v0").exists());
    eventually("the new program drops", || home.packets("dropped") > 1000);

    assert!(client.finish() > 1000 && counted > 100_000 && flood.finish() > counted);
    assert_eq!(sources.iter().map(|&source| echo.received(source)).sum::<u64>(), 0);
    assert_eq!(carrier_changes(&network), link_events);
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_restart_keeps_buckets_counters_and_flows_and_detach_leaves_nothing() {
        let network = Network::default();
        let rules = rule("slow", "ports = 9\nper-source.packets = \"1/h burst 5\"")
            + &rule("rest", "protocol = \"udp\"\naction = \"drop\"");
        let home = Home::new(&network.server, &rules);
        let (wire, frame) =
            (Wire::new(&network.clients), Packet::udp(address(Family::V4, 2), 1, 9).frame());
        let (_resolver, query) = (
            Echo::new(&network.clients, 53),
            traffic::udp_socket(&network.server, address(Family::V4, 1), 0),
        );

        for round in 1..=2 {
            let agent = home.start();
            (0..10).for_each(|_| wire.send(&frame));
            eventually("all are counted", || home.packets("rules/0/dropped") == 10 * round - 5);
            assert_eq!(home.packets("rules/0/passed"), 5);
            drop(agent);
            // The egress program too works without the agent.
            assert!(traffic::echoes(
                &query,
                (address(Family::V4, 1 + round as u32), 53).into(),
                8,
                PATIENCE
            ));
        }
        let egress =
            || network.server.sh("tc filter show dev eth0 egress").matches("floodwall_tx").count();
        assert!(egress() <= 2, "each agent added a filter");

        for command in ["status", "block list"] {
            home.try_cli(command).fails_with("the filter is still on");
        }
        assert_eq!(home.json("detach")["changed"], true);
        assert_eq!((network.server.xdp_program("eth0"), egress()), (None, 0));
        assert!(!home.path().join("bpf").exists() && home.path().join("floodwall.db").exists());
        assert_eq!(home.json("detach")["changed"], false);
    }
}

#[test]
fn new_table_sizes_apply_at_a_restart_which_keeps_the_rest() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.cli("block add 198.18.0.2");
    assert_reaches(&network, address(Family::V4, 2), false);
    home.write_policy("tables.buckets = 1024");
    home.cli("reload").says("apply when the agent restarts");
    drop(agent);

    let _agent = home.start();
    assert_reaches(&network, address(Family::V4, 2), false);
    assert_eq!(home.packets("dropped"), 2);
    let pins = network.server.sh(&format!("ls {}/bpf/floodwall/maps", home.path().display()));
    assert_eq!(
        pins.lines().filter(|pin| pin.starts_with("BUCKETS")).collect::<Vec<_>>(),
        ["BUCKETS-v1-256"]
    );
}

#[test]
fn sigterm_leaves_the_filter_on_and_ctrl_c_removes_only_what_it_attached() {
    let network = Network::default();
    network.server.0.join("eth1", &network.clients.0, "eth1").unwrap();
    let home = Home::new(&network.server, "");
    let filtered = || ["eth0", "eth1"].map(|name| network.server.xdp_program(name).is_some());

    let (status, log) = home.start().stop(Signal::SIGINT);
    assert!(status.success() && log.contains("took the filter off"), "{log}");
    assert!(filtered() == [false, false] && !home.path().join("bpf").exists());

    let (status, log) = home.start().stop(Signal::SIGTERM);
    assert!(
        status.success() && log.contains("the filter stays on until `floodwall --home"),
        "{log}"
    );
    let agent = home.start_with(&mut home.command("run eth0 eth1 --policy policy.toml"));
    assert_eq!(filtered(), [true, true]);
    agent.stop(Signal::SIGINT);
    assert_eq!(filtered(), [true, false]);

    let mut agent = home.start();
    home.cli("detach");
    assert_eq!(filtered(), [false, false]);
    eventually("the agent ends", || !agent.is_running());
}

#[test]
fn a_lost_terminal_neither_ends_nor_reloads_the_agent() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let terminal = nix::pty::posix_openpt(
        nix::fcntl::OFlag::O_RDWR | nix::fcntl::OFlag::O_NOCTTY | nix::fcntl::OFlag::O_CLOEXEC,
    )
    .unwrap();
    nix::pty::unlockpt(&terminal).unwrap();
    // A session leader takes the first terminal that it opens.
    let script = format!(
        "exec {} --home . run eth0 --policy policy.toml 0<>{}",
        rig::binary().display(),
        nix::pty::ptsname_r(&terminal).unwrap()
    );
    let agent = home
        .start_with(Command::new("setsid").args(["sh", "-c", &script]).current_dir(home.path()));

    let digest = || home.json("status")["policy"]["digest"].clone();
    let before = digest();
    home.write_policy("mode = \"observe\"");
    drop(terminal);
    eventually("the agent notices", || agent.log().contains("the terminal is gone"));
    assert_eq!(digest(), before);
}

#[test]
fn pins_that_will_end_with_the_agent_are_warned_of() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let mut private = Command::new("unshare");
    private.arg("--mount").arg(rig::binary()).args([
        "--home",
        ".",
        "run",
        "eth0",
        "--policy",
        "policy.toml",
    ]);
    let agent = home.start_with(private.current_dir(home.path()));
    home.cli("status").says("the filter will end with the agent");
    drop(agent);
    eventually("it does", || network.server.xdp_program("eth0").is_none());
}
