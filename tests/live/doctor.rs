//! `floodwall doctor`, and what the agent says to a service manager.

use std::{
    os::unix::{net::UnixDatagram, process::CommandExt},
    time::Duration,
};

use nix::sys::signal::Signal;
use rig::{Agent, Family, Home, Network, address, traffic::Echo};
use serde_json::Value;

use crate::{ECHO, assert_reaches};

/// The topics that are not well, with their levels, as in "warning driver".
fn troubles(findings: &Value) -> Vec<String> {
    let troubled = findings.as_array().unwrap().iter().filter(|it| it["level"] != "ok");
    let describe = |it: &Value| {
        assert!(it["remedy"].as_str().is_some_and(|remedy| !remedy.is_empty()), "{it}");
        format!("{} {}", it["level"].as_str().unwrap(), it["topic"].as_str().unwrap())
    };
    troubled.map(describe).collect()
}

#[test]
fn a_fit_host_is_left_as_it_was() {
    let network = Network::default();
    network.server.sh("ip route add default via 198.18.0.4");
    let home = Home::new(&network.server, "");
    home.cli("doctor --policy policy.toml")
        .says("the kernel accepts the filter")
        .says("veth, in native mode")
        .says("receive queues in use")
        .says("attaching does not bounce the link")
        .says("fit to run the filter\n");
    assert_eq!(network.server.xdp_program("eth0"), None);
    assert_eq!(home.path().read_dir().unwrap().count(), 1);
}

#[test]
fn slow_modes_and_ways_round_the_filter_are_warned_of() {
    let network = Network::default();
    network.server.sh("ip route add default via 198.18.0.4; ip link add br0 type bridge
         ip tuntap add tun0 mode tun; ip link set tun0 up");
    let home = Home::new(&network.server, "interfaces = [\"br0\", \"later0\"]");
    let report = home.json("doctor --policy policy.toml");
    assert_eq!(troubles(&report["host"]), ["warning coverage"; 2]);
    for gap in ["eth0 has a default route", "tun0 is a tunnel"] {
        assert!(report["host"].to_string().contains(gap), "{report}");
    }
    assert_eq!(troubles(&report["interfaces"][0]["findings"]), ["warning driver"]);
    assert_eq!(troubles(&report["interfaces"][1]["findings"]), ["warning device"]);

    home.write_policy("attach = \"native\"");
    home.try_cli("doctor br0 --policy policy.toml").fails_with("set attach = \"auto\"");
}

#[test]
fn what_would_stop_the_agent_is_a_problem() {
    let network = Network::default();
    let home = Home::new(&network.server, "mode = \"on\"");
    let report = home.try_cli("--json doctor --policy policy.toml").fails_with("default route");
    assert_eq!(troubles(&report.json()["host"]), ["problem policy", "problem interfaces"]);

    // Through a descriptor, because only root may be able to enter the folder that it was built in.
    let program = std::fs::File::open(rig::binary()).unwrap();
    let mut as_nobody = std::process::Command::new("/proc/self/fd/0");
    as_nobody.args(["doctor", "eth0"]).stdin(program).uid(65534).gid(65534).current_dir("/");
    home.output(&mut as_nobody).fails_with("run it with sudo").says("veth, in native mode");
}

#[test]
fn its_own_filter_is_told_from_another() {
    let network = Network::default();
    let (home, other) = (Home::new(&network.server, ""), Home::new(&network.server, ""));
    let _agent = home.start();
    home.cli("doctor --policy policy.toml").says("floodwall is on it, and a new agent takes over");
    other.try_cli("doctor eth0 --policy policy.toml").fails_with("another floodwall is on it");
}

#[test]
fn a_reload_moves_the_filter_to_the_device_beneath() {
    let network = Network::default();
    network.server.sh("ip link add br0 type bridge; ip link set eth0 master br0");
    let home = Home::new(&network.server, "interfaces = [\"br0\"]");
    let _agent = home.start_with(&mut home.command("run --policy policy.toml"));
    home.write_policy("interfaces = [\"eth0\"]");
    assert_eq!(home.json("reload")["notes"].to_string(), "[]");
    home.cli("status").says("eth0, native mode");
    assert_eq!(network.server.xdp_program("br0"), None);
}

/// systemd's end of `NOTIFY_SOCKET`.
struct Manager(UnixDatagram);

impl Manager {
    fn start(home: &Home) -> (Self, Agent) {
        let path = home.path().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        let mut run = home.command("run --policy policy.toml");
        let agent = home.start_with(run.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "800000"));
        (Self(socket), agent)
    }

    /// All that is said, up to a message that holds `text`.
    fn hear_until(&self, text: &str) -> String {
        let (mut heard, mut buffer) = (String::new(), [0; 4096]);
        while !heard.contains(text) {
            let length = rig::traffic::uninterrupted(|| self.0.recv(&mut buffer)).unwrap();
            heard += str::from_utf8(&buffer[..length]).unwrap();
            assert!(heard.len() < 2000, "no {text} in {heard}");
        }
        heard
    }
}

#[test]
fn a_service_is_ready_once_a_default_route_has_brought_the_filter() {
    let network = Network::default();
    let (home, _echo) =
        (Home::new(&network.server, "block = \"198.18.0.2\""), Echo::new(&network.server, ECHO));
    let (manager, agent) = Manager::start(&home);
    let mut waiting = manager.hear_until("STATUS=NOT in force: there is no default route yet");
    (0..3).for_each(|_| waiting += &manager.hear_until("WATCHDOG=1"));
    assert!(!waiting.contains("READY"), "{waiting}");

    network.server.sh("ip route add default via 198.18.0.4");
    assert!(manager.hear_until("READY=1").contains("STATUS=filtering eth0; policy"));
    assert_reaches(&network, address(Family::V4, 2), false);

    // A second uplink may get its lease later.
    network.server.0.join("eth1", &network.clients.0, "eth1").unwrap();
    network.server.sh("ip route add default via fe80::4 dev eth1");
    manager.hear_until("STATUS=filtering eth0, eth1;");

    drop(manager);
    assert!(agent.stop(Signal::SIGUSR1).0.success());
    assert_reaches(&network, address(Family::V4, 2), true);
    assert!(!home.path().join("bpf").exists());
}
