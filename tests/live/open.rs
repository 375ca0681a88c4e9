//! Real connections that are held open: `open`, what the commands show, and `block add --close`.

use std::{
    io::Read,
    net::{IpAddr, TcpStream},
    process::Command,
};

use rig::{
    Daemon, Family, Home, Network, address, eventually, rule,
    traffic::{self, PATIENCE, SILENCE},
};

use crate::server;

const PORT: u16 = 8080;

fn limit(count: u32) -> String {
    rule("web", &format!("protocol = \"tcp\"\nports = {PORT}\nper-source.open = {count}"))
}

fn connect(network: &Network, from: IpAddr) -> Option<TcpStream> {
    traffic::connect(&network.clients, from, server(Family::of(from), PORT), SILENCE).ok()
}

fn hold(network: &Network, from: IpAddr, count: usize) -> Vec<TcpStream> {
    let open = |_| {
        let mut stream =
            traffic::connect(&network.clients, from, server(Family::of(from), PORT), PATIENCE)
                .unwrap();
        traffic::download(&mut stream, 1).unwrap();
        stream
    };
    (0..count).map(open).collect()
}

fn is_refused(home: &Home, from: IpAddr) -> bool {
    home.json(&format!("why {from} --protocol tcp --port {PORT}"))["reason"] == "per-source-open"
}

#[test]
fn the_limit_counts_earlier_connections_and_heals_after_unseen_ends_and_a_restart() {
    for (family, behind_nat) in [(Family::V4, true), (Family::V6, false)] {
        let (network, from) = (Network::default(), address(family, 2));
        let container = behind_nat.then(|| network.add_container());
        let _server = traffic::file_server(container.as_ref().unwrap_or(&network.server), PORT);
        let mut held = hold(&network, from, 3);
        let home = Home::new(&network.server, &limit(5));
        let agent = home.start();
        held.extend(hold(&network, from, 2));
        eventually("all five are counted", || is_refused(&home, from));
        assert!(connect(&network, from).is_none());
        drop(hold(&network, address(family, 3), 1));
        held.pop();
        eventually("a closed one is not counted", || !is_refused(&home, from));
        held.extend(hold(&network, from, 1));
        eventually("the agent has seen it", || {
            home.json(&format!("why {from}"))["connections"]["open"] == 5
        });

        drop(agent);
        assert!(connect(&network, from).is_none());
        // The host's FINs are lost before the filter, and the client sends no reset.
        network.server.sh("nft 'add table inet lossy; add chain inet lossy out { type filter hook postrouting priority 200; }
                  add rule inet lossy out oifname eth0 tcp flags & (fin | rst) != 0 drop'");
        held.iter().for_each(|it| it.shutdown(std::net::Shutdown::Write).unwrap());
        assert!(connect(&network, from).is_none());
        let _agent = home.start();
        eventually("the count has healed", || !is_refused(&home, from));
        assert_eq!(hold(&network, from, 3).len(), 3);
    }
}

#[test]
fn top_why_and_the_metrics_show_silent_connections_under_any_policy() {
    let network = Network::default();
    let _servers = [&network.server, &network.clients].map(|it| traffic::file_server(it, PORT));
    let home = Home::new(&network.server, "metrics.listen = \"127.0.0.1:9559\"");
    let _agent = home.start();
    let _held =
        [hold(&network, address(Family::V4, 2), 7), hold(&network, address(Family::V6, 3), 2)];
    let _not_a_peers = [address(Family::V4, 2), std::net::Ipv4Addr::LOCALHOST.into()].map(|to| {
        traffic::connect(&network.server, traffic::any(Family::V4), (to, PORT).into(), PATIENCE)
            .unwrap()
    });

    eventually("all are counted", || home.json("top")["connections"]["open"] == 9);
    let first = &home.json("top")["connections"]["sources"][0];
    assert_eq!((&first["name"], &first["open"]), (&"198.18.0.2".into(), &7.into()));
    home.cli("why 198.18.0.2").says("7 connections open");
    eventually("the metrics have them", || {
        let page = network.server.sh("curl -s --noproxy '*' http://127.0.0.1:9559/metrics");
        page.contains("floodwall_open_connections{rule=\"builtin-tcp\"} 9")
            && page
                .contains("floodwall_connections_total{rule=\"builtin-tcp\",verdict=\"passed\"} 9")
    });
    eventually("top shows a rate", || {
        connect(&network, address(Family::V4, 4));
        home.json("top")["connections"]["per_second"].as_f64() > Some(0.0)
    });
}

mod every_kernel {
    use super::*;

    #[test]
    fn close_ends_the_connections_of_blocked_addresses_and_no_others() {
        let network = Network::default();
        let _server = traffic::file_server(&network.server, PORT);
        let home = Home::new(&network.server, "allow = \"198.18.0.3\"");
        let _agent = home.start();
        let blocked = Family::ALL.map(|family| hold(&network, address(family, 2), 2));
        let others = [3, 4].map(|n| hold(&network, address(Family::V4, n), 1));
        let command = format!("block add --close 198.18.0.2/31 {}", address(Family::V6, 2));
        assert_eq!(home.json(&command)["closed"], 4);
        assert!(blocked.iter().flatten().all(|mut it| it.read(&mut [0]).is_err()));
        others.into_iter().flatten().for_each(|mut it| traffic::download(&mut it, 1).unwrap());
        home.cli(&command).says("closed 0 connections");
    }
}

#[test]
fn close_reaches_a_container_and_no_stranger_and_says_when_it_may_not() {
    let [network, elsewhere] = [(); 2].map(|()| Network::default());
    let container = network.add_container();
    let hosts = [&container, &elsewhere.server];
    let _servers = hosts.map(|it| traffic::file_server(it, PORT));
    let _processes = hosts.map(|it| Daemon(it.spawn(Command::new("sleep").arg("60"))));
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    let [_held, mut unrelated] =
        [&network, &elsewhere].map(|it| hold(it, address(Family::V4, 2), 3));

    let without = |capability| {
        let (floodwall, folder) = (rig::binary(), home.path().display());
        let command =
            format!("{} --home {folder} --json block add --close 198.18.0.2", floodwall.display());
        network.server.try_sh(&format!("setpriv --bounding-set -{capability} {command}"))
    };
    without("sys_admin").fails_with("needs CAP_SYS_ADMIN").json();
    without("net_admin").fails_with("the block is in force, but connections may still be open");
    assert_eq!(home.listed("block"), ["198.18.0.2"]);
    home.cli("block add --close 198.18.0.2").says("closed 3 connections");
    assert_eq!(container.sh("ss -Htn state established"), "");
    traffic::download(&mut unrelated[0], 1).unwrap();
    assert_eq!(home.try_cli("allow add --close 198.18.0.2").code, Some(2));
}
