//! Real TCP clients under a flood of forged packets.

use std::net::{IpAddr, SocketAddr};

use rig::{
    Family, Home, Host, Network, Packet, address, eventually, rule,
    traffic::{self, Background, PATIENCE, Wire},
};

use crate::server;

const PORT: u16 = 8080;

/// So slow that a client gets in by its rank or not at all, and never by a lucky token.
fn policy(attach: &str) -> String {
    let total = "ports = 8080\ntotal.connections = \"1/s burst 16\"";
    format!("attach = \"{attach}\"\n{}", rule("web", total))
}

fn flood(network: &Network, flags: u8) -> Background {
    // The server has no route to these, so it does not wait for their neighbours.
    Wire::new(&network.clients).flood(move |n| {
        let forged = IpAddr::from((0x0a00_0000 | (n as u32 & 0xf_ffff)).to_be_bytes());
        Packet::tcp(forged, n as u16, PORT, flags).numbered(n as u32, n as u32).frame()
    })
}

fn flood_until_challenged(network: &Network, home: &Home) -> Background {
    let flood = flood(network, Packet::SYN);
    eventually("SYNs are challenged", || home.packets("reasons/challenged/dropped") > 0);
    flood
}

#[track_caller]
fn assert_served(client: &Host, from: IpAddr, to: SocketAddr) {
    let mut stream = traffic::connect(client, from, to, 6 * PATIENCE).unwrap();
    traffic::download(&mut stream, 10_000).unwrap();
}

#[track_caller]
fn assert_answers_and_is_served(
    network: &Network,
    home: &Home,
    client: &Host,
    from: fn(Family) -> IpAddr,
) {
    let _flood = flood_until_challenged(network, home);
    for family in Family::ALL {
        let before = home.packets("reasons/challenge-answer/dropped");
        assert_served(client, from(family), server(family, PORT));
        assert!(home.packets("reasons/challenge-answer/dropped") > before, "{family:?}");
    }
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_new_client_answers_the_challenge_in_generic_mode() {
        let network = Network::default();
        let _server = traffic::file_server(&network.server, PORT);
        let home = Home::new(&network.server, &policy("generic"));
        let _agent = home.start();
        assert_answers_and_is_served(&network, &home, &network.clients, |family| {
            address(family, 2)
        });
    }
}

#[test]
fn a_service_behind_dnat_is_defended_in_native_mode_and_no_sysctl_changes() {
    let network = Network::default();
    network.carry_challenges();
    let container = network.add_container();
    let _server = traffic::file_server(&container, PORT);
    let sysctls = || {
        network
            .server
            .sh("grep -r . /proc/sys/net/ipv4/tcp_* /proc/sys/net/netfilter/nf_conntrack_tcp_*")
    };
    let before = sysctls();
    let home = Home::new(&network.server, &policy("native"));
    let _agent = home.start();
    assert_answers_and_is_served(&network, &home, &network.clients, |family| address(family, 2));
    assert_eq!(sysctls(), before);
}

#[test]
fn the_challenge_crosses_a_strict_linux_nat() {
    let network = Network::default();
    let behind_nat = network.clients.add_container();
    network.clients.sh("nft 'add chain inet nat strict { type filter hook forward priority 0; }
              add rule inet nat strict ct state invalid drop'");
    let _server = traffic::file_server(&network.server, PORT);
    let home = Home::new(&network.server, &policy("generic"));
    let _agent = home.start();
    assert_answers_and_is_served(&network, &home, &behind_nat, traffic::any);
}

#[test]
fn a_client_whose_challenge_is_lost_gets_in_by_repeating_its_syn() {
    let network = Network::default();
    network.lose_challenges();
    let _server = traffic::file_server(&network.server, PORT);
    let home = Home::new(&network.server, &policy("generic"));
    let _agent = home.start();
    let _flood = flood_until_challenged(&network, &home);
    for family in Family::ALL {
        assert_served(&network.clients, address(family, 2), server(family, PORT));
    }
    assert_eq!(home.packets("reasons/challenge-answer/dropped"), 0);
}

#[test]
fn connections_from_before_a_total_was_added_outrank_a_flood_of_acks() {
    for behind_nat in [false, true] {
        let network = Network::default();
        let container = behind_nat.then(|| network.add_container());
        let _server = traffic::file_server(container.as_ref().unwrap_or(&network.server), PORT);
        let home = Home::new(&network.server, "");
        let _agent = home.start();
        let mut streams = Family::ALL.map(|family| {
            traffic::connect(&network.clients, address(family, 2), server(family, PORT), PATIENCE)
                .unwrap()
        });

        home.write_policy(&rule("web", "ports = 8080\ntotal.packets = \"50/s burst 100\""));
        home.cli("reload");
        let _flood = flood(&network, Packet::ACK);
        eventually("the total refuses", || home.packets("reasons/total-packets/dropped") > 0);
        for stream in &mut streams {
            traffic::download(stream, 100).unwrap();
        }
    }
}

#[test]
fn a_client_is_challenged_once_behind_a_nat_that_picks_random_ports_and_finishes_checksums() {
    let network = Network::default();
    let behind_nat = network.clients.add_container();
    // With no offload on the last link, the NAT finishes any checksum that is still marked for it.
    network.clients.sh("nft 'flush chain inet nat in; flush chain inet nat out
              add rule inet nat out iifname docker0 masquerade fully-random'
         ethtool -K docker0 tx off; ethtool -K eth0 rx off");
    behind_nat.sh("ethtool -K eth0 rx off");
    let _server = traffic::file_server(&network.server, PORT);
    let home = Home::new(&network.server, &policy("generic"));
    let _agent = home.start();
    assert_answers_and_is_served(&network, &home, &behind_nat, traffic::any);
    let errors = behind_nat.sh("nstat -asz TcpInCsumErrors");
    assert!(errors.contains("TcpInCsumErrors                 0"), "{errors}");
    // A repeat from a new port that was challenged again would be answered again.
    assert_eq!(home.packets("reasons/challenge-answer/dropped"), 2);
}
