//! Captures of several interfaces, in which one packet is recorded several times.

use std::time::Duration;

use rig::{Family, Packet, address, rule};

use crate::replay_files::{Frames, assert_notes, counts, pcap_with, report};

const COOKED: u16 = 113;
const COOKED_V2: u16 = 276;
const TO_HOST: u8 = 0;
const OUTGOING: u8 = 4;

fn cooked(link_type: u16, interface: u8, kind: u8, packet: &Packet) -> Vec<u8> {
    let (ether_type, ip) = (&packet.frame()[12..14], packet.ip());
    match link_type {
        COOKED => [&[0, kind][..], &[0; 12], ether_type, &ip].concat(),
        _ => [ether_type, &[0, 0, 0, 0, 0, interface, 0, 1, kind], &[0; 9], &ip].concat(),
    }
}

/// Twenty datagrams in each family, all alike, each recorded as `records` says.
fn capture(link_type: u16, records: impl Fn(Family, Packet) -> Vec<Vec<u8>>) -> Vec<u8> {
    let mut frames = Frames::new();
    for (n, family) in (0..40).zip(Family::ALL.into_iter().cycle()) {
        let records = records(family, Packet::udp(address(family, 2), 40_000, 53));
        frames.extend((n * 100..).map(Duration::from_micros).zip(records));
    }
    pcap_with(link_type, 9999, &frames)
}

fn limit() -> String {
    rule("dns", "ports = 53\nper-source.packets = \"1/s burst 15\"")
}

#[test]
fn a_packet_counts_once_however_many_interfaces_it_crosses() {
    // It arrives on a bridge's port and on the bridge, and is forwarded to a container.
    let bridged = capture(COOKED_V2, |family, packet| {
        let forwarded = packet.clone().to(address(family, 9)).hop_limit(63);
        let places = [(2, TO_HOST, &packet), (3, TO_HOST, &packet), (4, OUTGOING, &forwarded)];
        places.map(|(interface, kind, it)| cooked(COOKED_V2, interface, kind, it)).to_vec()
    });
    let found = report(&bridged, &limit(), "");
    assert_eq!(counts(&found), [40, 30, 10]);
    assert_notes(&found, "80 packets left out as copies");

    let forwarded = capture(COOKED, |_, packet| {
        [TO_HOST, OUTGOING].map(|kind| cooked(COOKED, 0, kind, &packet)).to_vec()
    });
    assert_eq!(counts(&report(&forwarded, &limit(), "")), [40, 30, 10]);
}

#[test]
fn repeats_that_may_be_copies_count_and_are_pointed_out() {
    let bridged = capture(COOKED, |_, packet| vec![cooked(COOKED, 0, TO_HOST, &packet); 2]);
    let found = report(&bridged, &limit(), "");
    assert_eq!(counts(&found), [80, 30, 50]);
    assert_notes(&found, "-y LINUX_SLL2");
}
