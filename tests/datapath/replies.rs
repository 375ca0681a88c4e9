//! Step 5.

use std::time::Duration;

use rig::{Family, Host, Offline, Packet, address, rule, traffic};

use crate::seconds;

const REPLY: &str = "passed: reply";
const REFUSED: &str = "dropped: rule-drop of all";

fn closed() -> Offline {
    Offline::new(&rule("all", "action = \"drop\""))
}

mod every_kernel {
    use super::*;

    #[test]
    fn only_the_exact_flow_is_a_reply() {
        let filter = closed();
        for family in Family::ALL {
            let (peer, other) = (address(family, 2), address(family, 3));
            filter.send(&Packet::tcp(peer, 443, 5000, Packet::SYN).reversed().frame());
            filter.send(&Packet::udp(peer, 53, 6000).reversed().frame());
            filter.send(&Packet::ping(peer, 7).reversed().frame());
            for (packet, verdict) in [
                (Packet::tcp(peer, 443, 5000, Packet::SYN | Packet::ACK), REPLY),
                (Packet::tcp(peer, 443, 5000, Packet::RST), REPLY),
                (Packet::udp(peer, 53, 6000).extras(2), REPLY),
                (Packet::pong(peer, 7), REPLY),
                (Packet::tcp(peer, 443, 5000, Packet::SYN), REFUSED),
                (Packet::tcp(peer, 444, 5000, Packet::ACK), REFUSED),
                (Packet::tcp(other, 443, 5000, Packet::ACK), REFUSED),
                (Packet::udp(peer, 443, 5000), REFUSED),
                (Packet::udp(peer, 53, 6001), REFUSED),
                (Packet::udp(peer, 53, 6000).to(other), REFUSED),
                (Packet::pong(peer, 8), REFUSED),
                (Packet::ping(peer, 7), REFUSED),
            ] {
                assert_eq!(filter.verdict(&packet.frame()), verdict, "{packet:?}");
            }
        }
    }
}

#[test]
fn a_block_stops_replies_too() {
    let filter = Offline::new("block = \"198.18.0.2\"");
    let reply = Packet::udp(address(Family::V4, 2), 53, 6000);
    filter.send(&reply.clone().reversed().frame());
    assert_eq!(filter.verdict(&reply.frame()), "dropped: block-list");
}

#[test]
fn flows_last_for_their_idle_times() {
    let mut filter = closed();
    let peer = address(Family::V4, 2);
    let tcp = |flags| Packet::tcp(peer, 443, 5000, flags);
    let udp = Packet::udp(peer, 53, 6000);
    for (sent, reply, idle) in [
        (vec![tcp(Packet::SYN)], tcp(Packet::ACK), seconds(300)),
        (vec![tcp(Packet::SYN), tcp(Packet::ACK)], tcp(Packet::ACK), Duration::from_hours(12)),
        (
            vec![tcp(Packet::SYN), tcp(Packet::FIN), tcp(Packet::ACK)],
            tcp(Packet::ACK),
            seconds(300),
        ),
        (vec![udp.clone()], udp, seconds(180)),
        (vec![Packet::ping(peer, 1)], Packet::pong(peer, 1), seconds(30)),
    ] {
        for (wait, verdict) in [(idle, REPLY), (idle + seconds(3), REFUSED)] {
            sent.iter().for_each(|packet| filter.send(&packet.clone().reversed().frame()));
            filter.advance(wait);
            assert_eq!(filter.verdict(&reply.frame()), verdict, "{sent:?} after {wait:?}");
            filter.advance(Duration::from_hours(13));
        }
    }
}

#[test]
fn answering_a_tcp_client_or_a_ping_opens_nothing() {
    let filter = closed();
    let peer = address(Family::V4, 2);
    for flags in [Packet::SYN | Packet::ACK, Packet::ACK, Packet::RST] {
        filter.send(&Packet::tcp(peer, 5000, 80, flags).reversed().frame());
    }
    filter.send(&Packet::pong(peer, 1).reversed().frame());
    assert_eq!(filter.verdict(&Packet::tcp(peer, 5000, 80, Packet::ACK).frame()), REFUSED);
    assert_eq!(filter.verdict(&Packet::pong(peer, 1).frame()), REFUSED);
}

/// A filter with small tables, in a namespace where UDP port 7 is open.
fn with_udp_server(keys: &str, test: impl FnOnce(&mut Offline) + Send) {
    let host = Host::default();
    let _socket = traffic::udp_socket(&host, traffic::any(Family::V6), 7);
    let policy = format!(
        "tables.heard-flows = 64\n{}",
        rule("all", &format!("{keys}\nper-source.packets = \"1000/s\""))
    );
    host.run(|| test(&mut Offline::new(&policy)));
}

fn overflow(filter: &Offline, family: Family) {
    (1000..3000)
        .for_each(|n| assert!(filter.passes(&Packet::udp(address(family, n), 1, 7).frame())));
}

#[test]
fn a_udp_client_gains_nothing_from_its_answers_even_if_its_note_is_lost() {
    for (family, keys) in
        Family::ALL.into_iter().flat_map(|family| [(family, ""), (family, "ports = 7")])
    {
        with_udp_server(keys, |filter| {
            for n in 2..10 {
                let request = Packet::udp(address(family, n), 5000, 7);
                assert!(filter.passes(&request.frame()));
                // A rule that names the port needs no first answer to tell that it is a server's.
                if n > 2 || !keys.is_empty() {
                    filter.advance(seconds(2));
                    overflow(filter, family);
                }
                filter.send(&request.clone().reversed().frame());
                assert_eq!(
                    filter.verdict(&request.frame()),
                    "passed: within-limits of all",
                    "{n}, {keys:?}"
                );
            }
        });
    }
}

#[test]
fn no_inbound_flood_spoils_the_hosts_own_queries() {
    for family in Family::ALL {
        with_udp_server("", |filter| {
            let answer = |port| Packet::udp(address(family, 2), 53, port);
            filter.send(&answer(5000).reversed().frame());
            overflow(filter, family);
            assert_eq!(filter.verdict(&answer(5000).frame()), REPLY);

            // A forged answer comes just before the query that it imitates.
            assert_eq!(filter.verdict(&answer(5001).frame()), "passed: within-limits of all");
            filter.send(&answer(5001).reversed().frame());
            assert_eq!(filter.verdict(&answer(5001).frame()), REPLY);
        });
    }
}

#[test]
fn the_first_client_of_a_crowded_port_gains_nothing_and_the_port_recovers() {
    with_udp_server("", |filter| {
        let packet = |n| Packet::udp(address(Family::V4, n), 5000, 7);
        (1000..6000).for_each(|n| assert!(filter.passes(&packet(n).frame())));
        assert!(filter.passes(&packet(2).frame()));
        filter.advance(seconds(20));
        filter.send(&packet(2).reversed().frame());
        assert_eq!(filter.verdict(&packet(2).frame()), "passed: within-limits of all");

        filter.advance(seconds(60));
        filter.send(&packet(3).reversed().frame());
        assert_eq!(filter.verdict(&packet(3).frame()), REPLY);
    });
}

#[test]
fn neighbours_may_answer_a_query_to_a_group_for_a_while() {
    let ip = |text: &str| text.parse::<std::net::IpAddr>().unwrap();
    for (group, near, far) in [
        ("239.255.255.250", "198.18.7.7", "203.0.113.7"),
        ("198.18.255.255", "198.18.7.7", "203.0.113.7"),
        ("ff02::c", "fe80::7", "2001:db8:bad::7"),
        ("ff05::c", "2001:db8:0:1::7", "2001:db8:bad::7"),
    ] {
        let mut filter = closed();
        let answer = |from, port| Packet::udp(ip(from), 7777, port).frame();
        assert_eq!(filter.verdict(&answer(near, 5000)), REFUSED);
        let mut query = Packet::udp(ip(group), 1900, 5000).reversed().frame();
        query[..6].fill(0xff);
        filter.send(&query);
        assert_eq!(filter.verdict(&answer(near, 5000)), REPLY, "{group}");
        assert_eq!(filter.verdict(&answer(near, 5001)), REFUSED);
        assert_eq!(filter.verdict(&answer(far, 5000)), REFUSED);
        assert_eq!(filter.admitted(&answer(near, 5000), 1000), 199, "the budget");
        filter.advance(seconds(15));
        assert_eq!(filter.verdict(&answer(near, 5000)), REFUSED);
    }
}

#[test]
fn an_sctp_association_is_the_hosts_own_if_it_sent_the_init() {
    const INIT: u8 = 1;
    const INIT_ACK: u8 = 2;
    let mut filter = closed();
    for peer in Family::ALL.map(|family| address(family, 2)) {
        let sctp = |from: u8, to: u8, chunk| {
            Packet::raw(peer, 132)
                .carrying(vec![0, from, 0, to, 0, 0, 0, 0, 0, 0, 0, 0, chunk, 0, 0, 4])
        };
        filter.send(&sctp(50, 60, INIT).reversed().frame());
        filter.send(&sctp(51, 60, INIT_ACK).reversed().frame());
        assert_eq!(filter.verdict(&sctp(60, 50, INIT_ACK).frame()), REPLY);
        assert_eq!(filter.verdict(&sctp(60, 50, INIT).frame()), REFUSED);
        assert_eq!(filter.verdict(&sctp(60, 51, 0).frame()), REFUSED);
        filter.send(&sctp(50, 60, 0).reversed().frame());
        filter.advance(seconds(1800));
        assert_eq!(filter.verdict(&sctp(60, 50, 0).frame()), REPLY);
    }
}
