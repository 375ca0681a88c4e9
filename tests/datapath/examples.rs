//! Each example policy does what its comments say.

use std::{fs, net::IpAddr, path::Path};

use floodwall::{
    kernel,
    policy::{Policy, Source},
};
use rig::{Caller, Family, Offline, Packet, address};

fn example(name: &str) -> Offline {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../examples/{name}.toml"));
    let source = Source { name: name.to_owned(), text: fs::read_to_string(path).unwrap() };
    let checked = Policy::parse(&source, kernel::tick().unwrap()).unwrap();
    assert_eq!(checked.warnings, [""; 0]);
    Offline::new(&checked.policy.to_toml().unwrap())
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn the_web_server_serves_a_page_load_and_bans_a_connection_flood() {
    let filter = example("web-server");
    for family in Family::ALL {
        let caller = |port| Caller::new(address(family, 2), port);
        assert!((0..30).all(|port| caller(port).connect(&filter)));
        assert_eq!((30..800).filter(|&port| caller(port).connect(&filter)).count(), 170);
        assert_eq!(filter.verdict(&caller(1).syn()), "dropped: banned of web");
    }
}

#[test]
fn the_origin_hears_only_its_cdn() {
    let filter = example("cdn-origin");
    for (edge, stranger) in [("192.0.2.9", "192.0.3.9"), ("2001:db8:cd12::1", "2001:db8:ce00::1")] {
        assert_eq!(filter.admitted(&Caller::new(ip(edge), 1).syn(), 2000), 2000);
        for packet in
            [Packet::tcp(ip(stranger), 1, 443, Packet::SYN), Packet::udp(ip(stranger), 1, 443)]
        {
            assert_eq!(filter.verdict(&packet.frame()), "dropped: rule-drop of direct");
        }
    }
}

#[test]
fn the_dns_server_sheds_reflections_and_keeps_its_queries_and_its_own_answers() {
    let filter = example("dns");
    let reflected = |n| Packet::udp(address(Family::V4, n), 53, 53).frame();
    assert_eq!((100..3100).filter(|&n| filter.passes(&reflected(n))).count(), 2000);
    for family in Family::ALL {
        let peer = address(family, 2);
        assert_eq!(
            filter.verdict(&Packet::udp(peer, 123, 53).frame()),
            "dropped: rule-drop of reflection"
        );
        assert_eq!(
            filter.verdict(&Packet::udp(peer, 5353, 53).frame()),
            "passed: within-limits of queries"
        );
        let answer = Packet::udp(peer, 53, 40_000);
        filter.send(&answer.clone().reversed().frame());
        assert_eq!(filter.verdict(&answer.frame()), "passed: reply");
    }
}

#[test]
fn a_player_who_came_through_the_lobby_plays_on_in_a_flood() {
    let mut filter = example("game-server");
    let players = Family::ALL.map(|family| address(family, 2));
    for player in players {
        filter
            .send(&Packet::tcp(player, 1, 27015, Packet::ACK).reversed().carrying(vec![1]).frame());
    }
    filter.advance(crate::seconds(5));
    assert!(players.iter().all(|&it| filter.passes(&Packet::udp(it, 1, 27015).frame())));
    let forged = |n: u32| Packet::udp(address(Family::V4, n << 8), 1, 27015).sized(1400).frame();
    assert!((1..30_000).any(|n| !filter.passes(&forged(n))));
    for player in players {
        assert_eq!(filter.admitted(&Packet::udp(player, 1, 27015).sized(1400).frame(), 128), 128);
    }
}

#[test]
fn http3_and_wireguard_clients_go_on_while_forged_handshakes_are_refused() {
    use rig::datagrams::*;
    let quic = [
        quic_initial(QUIC_V1, b"client's", b""),
        quic_initial(QUIC_V1, b"", b"server's"),
        quic_short(b"server's"),
    ];
    let wireguard = [wireguard_initiation(7), wireguard_response(9, 7), wireguard_data(9)];
    for (name, port, [first, answer, echo]) in
        [("http3", 443, quic), ("wireguard", 51_820, wireguard)]
    {
        let filter = example(name);
        let from = |n, payload: &Vec<u8>| {
            Packet::udp(address(Family::V6, n), 1, port).carrying(payload.clone())
        };
        assert!(filter.passes(&from(2, &first).frame()));
        filter.send(&from(2, &answer).reversed().frame());
        assert!((3..5000).any(|n| !filter.passes(&from(n, &first).frame())));
        assert_eq!(filter.admitted(&from(2, &echo).frame(), 1000), 1000);
    }
}

#[test]
fn default_deny_keeps_vrrp_esp_and_the_networks_upkeep() {
    let filter = example("default-deny");
    for (router, gateway) in [("192.0.2.2", "198.51.100.7"), ("fe80::2", "2001:db8:7::1")] {
        assert_eq!(
            filter.verdict(&Packet::raw(ip(router), 112).frame()),
            "passed: rule-pass of vrrp"
        );
        assert_eq!(
            filter.verdict(&Packet::raw(ip(gateway), 50).frame()),
            "passed: rule-pass of esp"
        );
        for refused in [Packet::raw(ip(router), 50), Packet::udp(ip(gateway), 1, 53)] {
            assert_eq!(filter.verdict(&refused.frame()), "dropped: rule-drop of everything-else");
        }
    }
    let solicitation = Packet::icmp(ip("fe80::2"), 135, [0; 4]).hop_limit(255);
    assert_eq!(filter.verdict(&solicitation.frame()), "passed: upkeep");
}

#[test]
fn the_web_server_only_slows_a_loop_of_ssh_connections() {
    for family in Family::ALL {
        let mut filter = Offline::new(include_str!("../../examples/web-server.toml"));
        let source = address(family, 2);
        for port in 0..200 {
            let segment = |flags| Packet::tcp(source, 40_000 + port, 22, flags);
            let syn = segment(Packet::SYN).numbered(u32::from(port) << 20, 0).frame();
            // These are the waits before Linux repeats a SYN.
            let mut waits = [1, 1, 1, 1, 1, 2, 4].into_iter();
            while !filter.passes(&syn) {
                filter.advance(crate::seconds(waits.next().expect("it is banned")));
            }
            filter.send(&segment(Packet::SYN | Packet::ACK).reversed().numbered(7, 1).frame());
            assert!(filter.passes(&segment(Packet::ACK).numbered(1, 8).frame()));
            filter.advance(crate::millis(100));
        }
        assert_eq!(filter.filter.bans(&filter.policy).unwrap().len(), 0);
    }
}
