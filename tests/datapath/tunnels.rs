//! A packet in a named peer's tunnel is judged as it would be outside it.

use std::net::IpAddr;

use etherparse::{SlicedPacket, TransportSlice};
use fastrand::Rng;
use floodwall::kernel::Fate;
use rig::{Caller, Family, Offline, Packet, Tunnel, address, hello, rule, tagged};

use crate::{buffers, millis, seconds, web_rule};

const PEER: u32 = 50;

fn with_peer(policy: &str) -> Offline {
    let peers = Family::ALL.map(|family| address(family, PEER).to_string());
    Offline::new(&format!("{policy}\n[[tunnel]]\nfrom = {peers:?}"))
}

fn blocked() -> String {
    format!("block = {:?}\n", Family::ALL.map(|family| address(family, 2).to_string()))
}

/// Every kind of tunnel from test address `n`, with the family of the packets inside.
fn tunnels(n: u32) -> impl Iterator<Item = (Tunnel, Family)> {
    let all = Family::ALL.into_iter().flat_map(move |outer| Tunnel::all(address(outer, n)));
    all.flat_map(|tunnel| Family::ALL.map(|inner| (tunnel, inner)))
}

fn any_packet(random: &mut Rng, source: IpAddr) -> Packet {
    let port = [53, 80, 81][random.usize(..3)];
    let packet = match random.u8(..4) {
        0 => Packet::udp(source, 9, port).carrying(vec![random.u8(..2); random.usize(..300)]),
        1 => Packet::tcp(source, 9, port, random.u8(..32)).tcp_options(random.usize(..4)),
        2 => Packet::ping(source, 1),
        _ => Packet::raw(source, 50),
    };
    packet.extras(random.usize(..3)).hop_limit(random.u8(20..40))
}

mod every_kernel {
    use super::*;

    #[test]
    fn the_inner_packet_gets_the_verdict_and_the_byte_count_of_a_plain_one() {
        let policy = [
            format!("invalid = \"drop\"\n{}", blocked()),
            rule("marked", "ports = 53\npayload = { offset = 3, hex = \"01\" }\naction = \"drop\""),
            rule("far", "ttl = \"0-25\"\naction = \"drop\""),
            rule("long", "length = \"200-400\"\naction = \"pass\""),
            web_rule("per-source.packets = \"1/h burst 20\""),
        ]
        .concat();
        let (plain, filter, mut random) =
            (Offline::new(&policy), with_peer(&policy), Rng::with_seed(1));
        for (tunnel, family) in tunnels(PEER) {
            for _ in 0..25 {
                let source = address(family, random.u32(2..6));
                let packet = any_packet(&mut random, source);
                let outer = tunnel.carrying(&packet).extras(random.usize(..2));
                let frame = tagged(&outer.frame(), random.usize(..3));
                assert_eq!(filter.passes(&frame), plain.passes(&packet.frame()), "{outer:?}");
            }
        }
        assert_eq!(filter.stats(), plain.stats());
        assert!(
            plain
                .stats()
                .rules
                .iter()
                .all(|it| it.tally.total != floodwall::stats::Verdicts::default())
        );
    }
}

#[test]
fn the_verdict_is_the_same_wherever_the_buffers_split() {
    let filter = with_peer(&rule("dns", "ports = 53\naction = \"drop\""));
    let program = buffers::fast_path(&filter);
    for (tunnel, family) in tunnels(PEER) {
        for (port, action) in [(53, 1), (54, 2)] {
            let frame = tunnel.carrying(&Packet::udp(address(family, 3), 1, port)).frame();
            for split in 14..=frame.len() {
                assert_eq!(buffers::run(&program, &frame, split).0, action, "{tunnel:?}, {split}");
            }
        }
    }
}

#[test]
fn a_peer_that_is_not_named_is_judged_by_the_outer_header() {
    let filter = with_peer(&format!("{}{}", blocked(), rule("all", "action = \"pass\"")));
    for (tunnel, family) in tunnels(PEER + 1) {
        let frame = tunnel.carrying(&Packet::udp(address(family, 2), 1, 53)).frame();
        assert_eq!(filter.verdict(&frame), "passed: rule-pass of all");
    }
    // Nor can a blocked source hide behind a good one.
    for (tunnel, family) in tunnels(2) {
        let frame = tunnel.carrying(&Packet::udp(address(family, 3), 1, 53)).frame();
        assert_eq!(filter.verdict(&frame), "dropped: block-list");
    }
}

#[test]
fn a_peers_other_packets_are_judged_as_its_own_and_one_tunnel_is_opened_at_most() {
    let filter =
        with_peer(&format!("{}{}", blocked(), rule("gre", "protocol = 47\naction = \"pass\"")));
    let peer = address(Family::V4, PEER);
    let inner = Packet::udp(address(Family::V4, 2), 1, 53);
    let gre = |header: [u8; 4], rest: &[u8]| {
        Packet::raw(peer, 47).carrying([&header, rest].concat()).frame()
    };
    let ethernet = gre([0, 0, 0x65, 0x58], &inner.frame());
    let nested = gre([0, 0, 8, 0], &Tunnel::all(peer)[1].carrying(&inner).ip());
    for frame in [gre([0; 4], &[]), gre([0, 1, 8, 0], &inner.ip()), ethernet, nested] {
        assert_eq!(filter.verdict(&frame), "passed: rule-pass of gre");
    }
    assert_eq!(filter.verdict(&gre([0, 0, 8, 0], &inner.ip()[..22])), "dropped: malformed");
}

#[test]
fn what_the_host_sends_into_a_tunnel_opens_its_flow() {
    for (n, verdict) in [(PEER, "passed: reply"), (PEER + 1, "dropped: rule-drop of all")] {
        let filter = with_peer(&rule("all", "action = \"drop\""));
        for ((tunnel, family), port) in tunnels(n).zip(5000..) {
            let answer = Packet::tcp(address(family, 3), 443, port, Packet::SYN | Packet::ACK);
            assert_eq!(filter.verdict(&answer.frame()), "dropped: rule-drop of all");
            let syn = Packet::tcp(address(family, 3), 443, port, Packet::SYN).reversed();
            filter.send(&tunnel.carrying(&syn).reversed().frame());
            assert_eq!(filter.verdict(&answer.frame()), verdict);
            assert_eq!(filter.verdict(&tunnel.carrying(&answer).frame()), verdict);
        }
    }
}

#[test]
fn no_challenge_is_sent_for_a_packet_in_a_tunnel_and_a_repeated_syn_gets_in() {
    let mut filter = with_peer(&web_rule("total.connections = \"100/s\""));
    filter.advance(seconds(5));
    let syn = |family, n| Packet::tcp(address(family, n), 1, 80, Packet::SYN).numbered(n, 0);
    let all: Vec<_> = tunnels(PEER).collect();
    let (mut waiting, mut served) = (Vec::new(), 0);
    for ms in 0..3000 {
        filter.advance(millis(1));
        let (tunnel, family) = all[ms as usize % all.len()];
        let frame = tunnel.carrying(&syn(family, 10_000 + ms)).frame();
        let fate = filter.judge(&frame);
        assert!(matches!(fate, Fate::Passed | Fate::Dropped), "{fate:?}");
        if ms % 50 == 0 && fate == Fate::Dropped {
            waiting.push((ms + 1000, frame));
        }
        served += waiting.iter().filter(|it| it.0 == ms && filter.passes(&it.1)).count();
    }
    let repeated = waiting.iter().filter(|it| it.0 < 3000).count();
    assert!(repeated > 20 && served == repeated, "{served} of {repeated}");
    let is_challenged = |n| matches!(filter.judge(&syn(Family::V4, n).frame()), Fate::Returned(_));
    assert!((60..90).any(is_challenged));
}

#[test]
fn a_fragmented_tunnel_packet_is_judged_by_the_inner_headers_in_its_first_fragment() {
    let filter =
        with_peer(&format!("{}{}", blocked(), rule("gre", "protocol = 47\naction = \"drop\"")));
    for ((tunnel, family), id) in tunnels(PEER).zip((0..).step_by(2)) {
        for (n, is_whole) in [(2, false), (3, true)] {
            let inner = Packet::udp(address(family, n), 1, 53).sized(1500);
            let fragments = tunnel.carrying(&inner).fragments(id + n as u16, 1448);
            let passed: Vec<_> = fragments.iter().map(|it| filter.passes(it)).collect();
            assert_eq!(passed, [is_whole, true]);
        }
    }
}

#[test]
fn a_refused_hello_reaches_the_server_as_a_reset_in_its_tunnel() {
    let filter =
        with_peer(&web_rule("hostname = [{ match = \"bad.example\", action = \"drop\" }]"));
    for ((tunnel, family), port) in tunnels(PEER).zip(1000..) {
        let caller = Caller::new(address(family, 3), port);
        assert!(caller.connect(&filter));
        let inner = caller.ack().carrying(hello::short("bad.example"));
        let frame = tunnel.carrying(&inner).frame();
        let Fate::Replaced(out) = filter.judge(&frame) else { panic!("{tunnel:?}") };
        let start = frame.len() - inner.ip().len();
        assert_eq!((out.len(), &out[..start]), (frame.len(), &frame[..start]));
        let Some(TransportSlice::Tcp(tcp)) =
            SlicedPacket::from_ip(&out[start..]).unwrap().transport
        else {
            panic!("no TCP")
        };
        assert!(tcp.rst() && tcp.payload().is_empty());
    }
}
