//! A host with guests behind it.

use std::net::IpAddr;

use fastrand::Rng;
use nix::sys::signal::Signal;
use rig::{
    Family, Home, Host, Network, Packet, Tunnel, address, eventually, rule,
    traffic::{self, Echo, PATIENCE, SILENCE, Wire},
};

use crate::{
    ECHO,
    replay_files::{counts, paced, pcap, report},
};

/// Guest `n`, routed behind the server's `tapN`.
struct Guest {
    host: Host,
    addresses: [IpAddr; 2],
}

impl Guest {
    fn new(network: &Network, n: u8) -> Self {
        let (host, name) = (Host::default(), format!("tap{n}"));
        network.server.0.join(&name, &host.0, "eth0").unwrap();
        network.server.sh(&format!(
            "ip addr add 10.0.{n}.1/24 dev {name}; ip addr add fd00:{n}::1/64 dev {name}
             echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding"
        ));
        host.sh(&format!(
            "ip addr add 10.0.{n}.2/24 dev eth0; ip addr add fd00:{n}::2/64 dev eth0
             ip route add default via 10.0.{n}.1; ip route add default via fd00:{n}::1"
        ));
        let [v4, v6] = Family::ALL.map(|family| address(family, 1));
        network.clients.sh(&format!(
            "ip route add 10.0.{n}.0/24 via {v4}; ip route add fd00:{n}::/64 via {v6}"
        ));
        let addresses = [format!("10.0.{n}.2"), format!("fd00:{n}::2")];
        Self { host, addresses: addresses.map(|it| it.parse().unwrap()) }
    }

    /// Checks whether a datagram to a port outside is echoed, in both families.
    #[track_caller]
    fn assert_reaches(&self, port: u16, expected: bool) {
        for from in self.addresses {
            let socket = traffic::udp_socket(&self.host, from, 0);
            let to = (address(Family::of(from), 2), port).into();
            let wait = if expected { PATIENCE } else { SILENCE };
            assert_eq!(traffic::echoes(&socket, to, 8, wait), expected, "from {from} to {port}");
        }
    }
}

fn echoes_outside(network: &Network) -> Vec<Echo> {
    let at = |port| Family::ALL.map(|family| (address(family, 2), port));
    let sockets = [ECHO, 25].into_iter().flat_map(at);
    sockets.map(|(ip, port)| Echo::on(traffic::udp_socket(&network.clients, ip, port))).collect()
}

fn no_mail(interfaces: &str) -> String {
    rule("no-mail", &format!("interfaces = {interfaces:?}\nports = 25\naction = \"drop\""))
}

mod every_kernel {
    use super::*;

    #[test]
    fn guests_meet_the_rules_that_name_their_ports_and_keep_their_replies() {
        let network = Network::default();
        let (_echoes, first) = (echoes_outside(&network), Guest::new(&network, 1));
        let closed = rule("closed", "action = \"drop\"");
        let home =
            Home::new(&network.server, &format!("inside = \"tap*\"\n{}{closed}", no_mail("tap*")));
        let agent = home.start();
        let second = Guest::new(&network, 2);
        eventually("the new port is filtered", || network.server.xdp_program("tap2").is_some());
        for guest in [&first, &second] {
            guest.assert_reaches(ECHO, true);
            guest.assert_reaches(25, false);
        }
        assert_eq!(home.packets("reasons/reply/passed"), 4);
        assert_eq!(home.packets("rules/0/dropped"), 4);

        network.server.sh("ip link del tap1");
        eventually("the port is forgotten", || !home.cli("status").stdout.contains("tap1"));
        assert!(!agent.log().contains("lost the filter"), "{}", agent.log());
        // The filter outlives its agent, on inside interfaces too.
        drop(agent);
        second.assert_reaches(25, false);
    }
}

#[test]
fn a_rule_follows_its_interface_through_reloads_renames_and_restarts() {
    let network = Network::default();
    let (_echoes, guests) = (echoes_outside(&network), [1, 2].map(|n| Guest::new(&network, n)));
    let policy = |name| format!("inside = \"tap*\"\n{}", no_mail(name));
    let home = Home::new(&network.server, &policy("tap1"));
    let assert_only_stopped = |stopped| {
        guests.iter().zip(1..).for_each(|(guest, n)| guest.assert_reaches(25, n != stopped));
    };
    let agent = home.start();
    assert_only_stopped(1);
    assert_eq!(network.server.xdp_program("tap2"), None);
    home.cli("why 10.0.1.2 --interface tap1 --protocol udp --port 25").says("no-mail");
    home.cli("why 10.0.2.2 --interface tap2 --protocol udp --port 25").says("passed");

    home.write_policy(&policy("tap2"));
    home.cli("reload");
    assert_only_stopped(2);
    agent.stop(Signal::SIGKILL);
    let _agent = home.start();
    assert_only_stopped(2);
    network.server.sh("ip link set tap2 name tap9; ip link set tap1 name tap2");
    eventually("the names are followed", || {
        ["tap9", "tap2"].map(|it| network.server.xdp_program(it).is_some()) == [false, true]
    });
    assert_only_stopped(1);
}

#[test]
fn filtering_a_guests_port_as_an_uplink_is_warned_of() {
    let network = Network::default();
    network.server.sh("ip route add default via 198.18.0.2");
    let _guest = Guest::new(&network, 1);
    let home = Home::new(&network.server, "interfaces = [\"eth*\", \"tap1\", \"wan*\"]");
    let _agent = home.start_with(&mut home.command("run --policy policy.toml"));
    home.cli("status").says("if it faces guests, add it to `inside`").says("nothing matches it");
    home.write_policy("interfaces = [\"eth0\", \"tap1\"]\ninside = \"*\"");
    home.cli("reload");
    let status = home.cli("status").says("take it out of `inside`");
    assert!(!status.stdout.contains("if it faces guests"), "{status:?}");
}

#[test]
fn stats_to_counts_all_of_a_destinations_packets_through_reloads_and_a_restart() {
    let network = Network::default();
    let blocked = Family::ALL.map(|family| address(family, 3).to_string());
    let metrics = "metrics.listen = \"127.0.0.1:9559\"";
    let base = format!("builtin-rules = false\nblock = {blocked:?}\n{metrics}\n");
    let home = Home::new(
        &network.server,
        &format!("{base}{}", rule("odd", "ports = 9\naction = \"drop\"")),
    );
    let agent = home.start();
    let (inward, outward) = (Wire::new(&network.clients), Wire::new(&network.server));
    // More pairs of a destination and a counter than a CPU keeps, in random order.
    let guest = |n: usize| address(Family::ALL[n % 2], 5000 + n as u32);
    let (mut expected, mut random) = (vec![[0; 3]; 600], Rng::with_seed(1));
    let mut send = |expected: &mut [[u64; 3]]| {
        let count = || home.packets("dropped") + home.packets("reasons/reply/passed");
        let before = count();
        for _ in 0..10_000 {
            let (n, kind) = (random.usize(..expected.len()), random.usize(..3));
            let source = address(Family::ALL[n % 2], [2, 3, 4][kind]);
            let packet = Packet::udp(source, 53, [5353, 9, 9][kind]).to(guest(n));
            if kind == 0 {
                outward.send(&packet.clone().reversed().frame());
            }
            inward.send(&packet.frame());
            expected[n][kind] += 1;
        }
        eventually("all have arrived", || count() == before + 10_000);
    };
    let assert_counted = |expected: &[[u64; 3]]| {
        for n in (0..expected.len()).step_by(37) {
            let stats = home.json(&format!("stats --to {}", guest(n)));
            let counted = ["reply/passed", "block-list/dropped", "rule-drop/dropped"].map(|path| {
                let packets = stats.pointer(&format!("/reasons/{path}/packets"));
                packets.map_or(0, |it| it.as_u64().unwrap())
            });
            assert_eq!(counted, expected[n], "{}", guest(n));
        }
    };
    send(&mut expected);
    assert_counted(&expected);
    assert_eq!(
        home.json(&format!("stats --to {}", guest(1)))["rules"][0]["dropped"]["packets"],
        expected[1][2]
    );

    agent.stop(Signal::SIGKILL);
    let _agent = home.start();
    home.write_policy(&format!("{base}{}", rule("renamed", "ports = 9\naction = \"drop\"")));
    home.cli("reload");
    send(&mut expected);
    assert_counted(&expected);
    let in_v4: u64 = expected.iter().step_by(2).map(|it| it[1] + it[2]).sum();
    assert_eq!(home.json("stats --to 198.18.16.0/21")["dropped"]["packets"], in_v4);

    let page = network.server.sh("curl -sS --noproxy '*' 127.0.0.1:9559/metrics");
    let is_series =
        |it: &&str| it.starts_with("floodwall_destination_packets_total") && it.contains("dropped");
    assert_eq!(page.lines().filter(is_series).count(), 100);
}

#[test]
fn replay_opens_tunnels_and_says_that_it_knows_no_interfaces() {
    let tunnel = Tunnel::all(address(Family::V4, 50))[1];
    let inner = |n| Packet::udp(address(Family::V6, 2 + n % 2), 1, 25);
    let capture = pcap(&paced(100, 100, |n| tunnel.carrying(&inner(n)).frame()));
    let block = format!("block = \"{}\"\n", address(Family::V6, 2));
    assert_eq!(counts(&report(&capture, &block, "")), [100, 100, 0]);
    let policy = format!(
        "{block}inside = \"tap*\"\ntunnel = [{{ from = \"198.18.0.50\" }}]\n{}",
        no_mail("tap1")
    );
    let report = report(&capture, &policy, "");
    assert_eq!(counts(&report), [100, 50, 50]);
    crate::replay_files::assert_notes(&report, "`interfaces`");
}

#[test]
fn check_says_what_is_wrong_with_interfaces_and_tunnels() {
    let host = Host::default();
    let home = Home::new(&host, "");
    let check = |policy: &str| {
        home.write_policy(policy);
        home.try_cli("check policy.toml")
    };
    check("inside = \"tap 1\"").fails_with("policy.toml:1").says("not an interface name");
    check("[[tunnel]]").fails_with("give the addresses of its far end");
    check("[[tunnel]]\nfrom = \"gre0\"").fails_with("policy.toml:2");
    check(&format!("interfaces = \"eth0\"\n{}", no_mail("tap*"))).ok().says("add it to `inside`");
    let open = rule("out", "interfaces = \"tap1\"\nper-source.open = 5");
    check(&format!("inside = \"tap*\"\n{open}")).ok().says("handshakes are not followed");
    let all = rule("all", "interfaces = \"tap*\"\naction = \"pass\"");
    check(&format!("inside = \"tap*\"\n{all}{}", no_mail("tap1"))).ok().says("never");
    let outside = rule("all", "action = \"pass\"");
    let ran = check(&format!("inside = \"tap*\"\n{outside}{}", no_mail("tap1"))).ok();
    assert!(!format!("{ran:?}").contains("never"), "{ran:?}");
}
