//! What proves a source's address, and what does not.

use rig::{Caller, Family, Offline, Packet, address, rule};

use crate::{seconds, web_rule};

/// Shows whether a source is proven: strangers have drained a total as far as they may.
fn outranks_strangers(filter: &Offline, source: std::net::IpAddr) -> bool {
    let stranger = Packet::udp(address(Family::V4, 99_999), 1, 53).frame();
    while filter.passes(&stranger) {}
    filter.passes(&Packet::udp(source, 1, 53).frame())
}

fn filter() -> Offline {
    let dns = rule("dns", "protocol = \"udp\"\nports = 53\ntotal.packets = \"100/s\"");
    // With a proxy, a total keeps room for higher ranks from the start.
    Offline::new(&format!(
        "proxies = \"192.0.2.1\"\n{dns}{}",
        web_rule("total.connections = \"100/s\"")
    ))
}

mod every_kernel {
    use super::*;

    #[test]
    fn returning_the_servers_sequence_number_proves_a_source_for_a_day() {
        let mut filter = filter();
        for family in Family::ALL {
            let caller = Caller::new(address(family, 2), 1);
            filter.advance(seconds(5));
            assert!(caller.knock(&filter));
            assert!(!outranks_strangers(&filter, caller.source));
            assert!(caller.finish(&filter));
            filter.advance(seconds(23 * 3600));
            assert!(outranks_strangers(&filter, caller.source));
            assert!(!outranks_strangers(&filter, address(family, 3)));
            filter.advance(seconds(2 * 3600));
            assert!(!outranks_strangers(&filter, caller.source));
        }
    }
}

#[test]
fn blind_packets_and_the_answers_that_they_draw_prove_nothing() {
    let filter = filter();
    for family in Family::ALL {
        let caller = Caller::new(address(family, 2), 1);
        let (own, expected) = (Caller::OWN_START, Caller::SERVER_START + 1);
        let from_server =
            |flags| caller.packet(flags).reversed().numbered(expected, own + 1).frame();
        filter.passes(&caller.syn());
        filter.send(&caller.syn_ack());
        // A second SYN draws a bare ACK, and a wrong ACK draws a reset.
        filter.passes(&caller.packet(Packet::SYN).numbered(own + 999, 0).frame());
        filter.send(&from_server(Packet::ACK));
        for guess in [0, expected - 1, expected + 1] {
            filter.passes(&caller.packet(Packet::ACK).numbered(own + 1, guess).frame());
            filter.send(&from_server(Packet::RST));
        }
        // The real owner of the address knows the number, and declines.
        filter.passes(&caller.packet(Packet::RST).numbered(own + 1, expected).frame());
        filter
            .passes(&caller.packet(Packet::RST | Packet::ACK).numbered(own + 1, expected).frame());
        filter.passes(&Caller { port: 2, ..caller }.ack().frame());
        assert!(!outranks_strangers(&filter, caller.source));
    }
}

#[test]
fn data_from_the_server_proves_its_peer_on_any_port() {
    let filter = filter();
    for family in Family::ALL {
        let peer = address(family, 2);
        filter.send(&Packet::tcp(peer, 1, 22, Packet::ACK).reversed().carrying(vec![1]).frame());
        assert!(outranks_strangers(&filter, peer));
    }
}

#[test]
fn a_long_download_keeps_its_connection_known() {
    let filter = Offline::new(&web_rule("per-subnet.packets = \"1/h burst 100\""));
    let caller = Caller::new(address(Family::V4, 2), 1);
    assert!(caller.connect(&filter));
    let stray = Caller { port: 2, ..caller }.ack().frame();
    assert_eq!(filter.admitted(&stray, 200), 99);
    for step in 1..90_u32 {
        let sent = Caller::SERVER_START.wrapping_add(step.wrapping_mul(100_000_000));
        let ack = caller.packet(Packet::ACK).numbered(0, sent).frame();
        assert!(!filter.passes(&ack), "nothing that far has been sent");
        filter.send(
            &caller.packet(Packet::ACK).reversed().numbered(sent, 0).carrying(vec![1]).frame(),
        );
        assert!(filter.passes(&ack));
    }
}
