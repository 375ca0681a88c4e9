//! What one guest gets or sends changes nothing for another.

use std::net::IpAddr;

use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use floodwall::host::Framing;
use rig::{Caller, Family, Offline, Packet, address, rule};

use crate::{buffers, seconds};

fn guests(family: Family) -> [IpAddr; 2] {
    [10, 11].map(|n| address(family, n))
}

/// Shows the egress program a frame that came in from a guest.
fn forward(filter: &Offline, packet: &Packet) {
    let info = buffers::program_info(filter.filter.egress_fd(Framing::Ethernet).unwrap());
    let program = SchedClassifier::from_program_info(info, "floodwall_tx".into()).unwrap();
    // The tenth word of `__sk_buff` is the interface that it arrived on.
    let context = [0, 0, 0, 0, 0, 0, 0, 0, 0, 77].map(u32::to_ne_bytes).concat();
    let frame = packet.frame();
    let options =
        TestRunOptions { data_in: Some(&frame), ctx_in: Some(&context), ..Default::default() };
    program.test_run(options).unwrap();
}

/// A guest asks a time server from its own port 123. Returns the verdict on the answer.
fn ask_the_time(filter: &Offline, guest: IpAddr, server: u32) -> String {
    let answer = Packet::udp(address(Family::of(guest), server), 123, 123).to(guest);
    forward(filter, &answer.clone().reversed());
    filter.verdict(&answer.frame())
}

#[test]
fn a_datagram_or_a_flood_at_one_guests_port_leaves_the_others_their_replies() {
    for (ports, datagrams) in [("ports = 123", 1), ("", 20_000)] {
        let limit = format!("protocol = \"udp\"\n{ports}\nper-source.packets = \"100/s\"");
        let filter = Offline::new(&rule("udp", &limit));
        for [victim, neighbour] in Family::ALL.map(guests) {
            for n in 0..datagrams {
                let source = address(Family::of(victim), 1000 + n);
                assert!(filter.passes(&Packet::udp(source, 1, 123).to(victim).frame()));
            }
            assert_eq!(ask_the_time(&filter, victim, 2), "passed: within-limits of udp");
            assert_eq!(ask_the_time(&filter, neighbour, 2), "passed: reply");
        }
    }
}

#[test]
fn a_guest_proves_a_source_only_for_its_own_address() {
    // With a proxy, a total keeps room for higher ranks from the start.
    let total = rule("dns", "protocol = \"udp\"\nports = 53\ntotal.packets = \"100/s\"");
    for family in Family::ALL {
        let mut filter = Offline::new(&format!("proxies = \"192.0.2.1\"\n{total}"));
        let [guest, neighbour] = guests(family);
        let (greeted, connected) = (address(family, 2), address(family, 3));
        let segment = Packet::tcp(greeted, 1, 22, Packet::ACK).to(guest);
        forward(&filter, &segment.reversed().carrying(vec![1]));
        // It can also tell its accomplice which number a forged ACK needs.
        let caller = Caller::new(connected, 1);
        let syn_ack = Packet::tcp(connected, 1, 53, Packet::SYN | Packet::ACK).to(guest).reversed();
        forward(&filter, &syn_ack.numbered(Caller::SERVER_START, caller.start + 1));
        let ack = Packet::tcp(connected, 1, 53, Packet::ACK).to(guest);
        filter.passes(&ack.numbered(caller.start + 1, Caller::SERVER_START + 1).frame());

        filter.advance(seconds(5));
        let stranger = Packet::udp(address(family, 99_999), 1, 53).frame();
        while filter.passes(&stranger) {}
        let outranks = |source, to| filter.passes(&Packet::udp(source, 1, 53).to(to).frame());
        assert!(outranks(greeted, guest), "{greeted}");
        for (source, to) in [greeted, connected]
            .into_iter()
            .flat_map(|it| [(it, neighbour), (it, address(family, 1))])
        {
            assert!(!outranks(source, to), "{source} at {to}");
        }
    }
}

#[test]
fn each_destination_has_its_count_of_open_connections() {
    let filter = crate::web("per-destination.open = 2\ntotal.open = 6");
    let connect = |to: IpAddr, port| {
        let caller = Caller::new(address(Family::of(to), 2), port);
        let from_guest = caller.packet(Packet::SYN | Packet::ACK).to(to).reversed();
        filter.passes(&caller.packet(Packet::SYN).to(to).numbered(caller.start, 0).frame()) && {
            forward(&filter, &from_guest.numbered(Caller::SERVER_START, caller.start + 1));
            filter.passes(&caller.ack().to(to).frame())
        }
    };
    let connected = |to, ports: std::ops::Range<u16>| ports.filter(|&it| connect(to, it)).count();
    let ([first, second], [third, fourth]) = (guests(Family::V4), guests(Family::V6));
    assert_eq!(connected(first, 0..9), 2);
    let caller = Caller::new(address(Family::V4, 2), 0);
    let syn = Caller { port: 9, ..caller }.packet(Packet::SYN).to(first).frame();
    assert_eq!(filter.verdict(&syn), "dropped: per-destination-open of web");
    assert_eq!([second, third, fourth].map(|to| connected(to, 0..9)), [2, 2, 0]);
    forward(&filter, &caller.packet(Packet::FIN | Packet::ACK).to(first).reversed());
    assert_eq!([second, first].map(|to| connected(to, 10..19)), [0, 1]);
}
