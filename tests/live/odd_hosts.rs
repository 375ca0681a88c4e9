//! Hosts with odd names, odd version numbers, and interfaces that come and go.

use std::process::Command;

use rig::{
    Cluster, Family, Home, Network, address, eventually,
    traffic::{Background, Echo},
};

use crate::{ECHO, assert_reaches};

#[test]
fn names_and_aliases_that_are_not_utf8_hide_no_interface() {
    let network = Network::default();
    network.server.sh(r#"odd=$(printf 'caf\351')
         ip link set eth0 alias "$odd"; ip link property add dev eth0 altname "alt$odd"
         ip link add "$odd" type bridge; ip route add default via 198.18.0.4"#);
    let all = network.server.run(|| floodwall::host::interfaces().unwrap());
    let kind_of = |name| all.iter().find(|it| it.name == name).unwrap().kind.as_deref();
    assert_eq!([kind_of("eth0"), kind_of("caf\u{fffd}")], [Some("veth"), Some("bridge")]);

    let home = Home::new(
        &network.server,
        &format!("block = {:?}", Family::ALL.map(|it| address(it, 2).to_string())),
    );
    let _echo = Echo::new(&network.server, ECHO);
    home.cli("doctor --policy policy.toml").says("veth, in native mode");
    let _agent = home.start_with(&mut home.command("run --policy policy.toml"));
    home.cli("status").says("eth0, native mode");
    for family in Family::ALL {
        assert_reaches(&network, address(family, 2), false);
        assert_reaches(&network, address(family, 3), true);
    }
}

#[test]
fn every_lasting_interface_is_listed_while_others_come_and_go() {
    const LASTING: usize = 100;
    let host = std::sync::Arc::new(rig::Host::default());
    host.sh(&format!(
        "for n in $(seq {LASTING}); do echo link add kept$n type bridge; done | ip -batch -"
    ));
    let changing = host.clone();
    let changes = Background::repeat(move |_| {
        changing.sh("ip link add passing type veth peer name other; ip link del passing");
    });
    for _ in 0..200 {
        let all = host.run(|| floodwall::host::interfaces().unwrap());
        assert_eq!(all.iter().filter(|it| it.name.starts_with("kept")).count(), LASTING);
    }
    assert!(changes.finish() > 1);
}

/// As on RHEL 9, whose kernel is numbered 5.14.
#[test]
fn a_kernel_with_an_old_number_and_new_features_is_accepted() {
    let network = Network::default();
    let home = Home::new(&network.server, "block = \"198.18.0.2\"");
    let as_if_old = |arguments: &str| {
        let mut command = Command::new("setarch");
        command.arg("--uname-2.6").arg(rig::binary()).args(arguments.split(' '));
        command.env("FLOODWALL_HOME", home.path()).current_dir(home.path());
        command
    };
    home.output(&mut as_if_old("doctor eth0 --policy policy.toml"))
        .ok()
        .says("Linux 2.6.")
        .says("has the features that the filter needs");
    let _echo = Echo::new(&network.server, ECHO);
    let _agent = home.start_with(&mut as_if_old("run eth0 --policy policy.toml"));
    assert_reaches(&network, address(Family::V4, 2), false);
    assert_reaches(&network, address(Family::V4, 3), true);
}

#[test]
fn the_fleet_learns_a_name_that_the_host_gets_after_the_agent_has_started() {
    let cluster = Cluster::new(1);
    cluster.start();
    let home = cluster.home(0, &cluster.section(&[0, 1, 2]));
    let mut run = Command::new("unshare");
    run.arg("--uts").arg(rig::binary()).args(["run", "eth0", "--policy", "policy.toml"]);
    let agent = home.start_with(run.env("FLOODWALL_HOME", home.path()).current_dir(home.path()));
    let name = || home.try_cli("--json fleet status").json()["hosts"][0]["name"].clone();
    eventually("the host has reported", || name().is_string());

    cluster.members[0].sh(&format!("nsenter --uts --target {} hostname renamed", agent.pid()));
    eventually("the new name is reported", || name() == "renamed");
}
