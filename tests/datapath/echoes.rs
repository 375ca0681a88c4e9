//! QUIC's connection IDs and WireGuard's indexes prove a client, and follow it.

use rig::{Family, Offline, datagrams::*};

use crate::{
    seconds,
    sessions::{Peer, press, service},
};

const TOTAL: &str = "total.packets = \"100/s\"";
const SERVERS_ID: &[u8] = b"chosen by the server";

/// A client's first packet, the server's answer, and the client's next.
fn handshakes() -> Vec<[Vec<u8>; 3]> {
    let quic = |version, length: usize| {
        let id = &SERVERS_ID[..length];
        [
            quic_initial(version, b"a client's", b"own"),
            quic_initial(version, b"own", id),
            quic_short(id),
        ]
    };
    let wireguard = [wireguard_initiation(7), wireguard_response(9, 7), wireguard_data(9)];
    vec![quic(QUIC_V1, 4), quic(QUIC_V2, 20), wireguard]
}

fn shake_hands(filter: &Offline, peer: Peer, [first, answer, echo]: &[Vec<u8>; 3]) {
    assert!(peer.sends(filter, first.clone()));
    peer.gets(filter, answer.clone());
    assert!(peer.sends(filter, echo.clone()));
}

mod every_kernel {
    use super::*;

    #[test]
    fn an_echo_proves_a_client_at_once_and_follows_it_to_a_new_address() {
        let mut filter = service(TOTAL);
        for (handshake, n) in handshakes().iter().zip((0..).step_by(10)) {
            for family in Family::ALL {
                let [client, moved, forger] = [1, 2, 3].map(|it| Peer::new(family, n + it));
                let mut guess = handshake[2].clone();
                guess[4] ^= 1;
                filter.advance(seconds(200));
                shake_hands(&filter, client, handshake);
                press(&mut filter, &guess);
                assert!(!forger.sends(&filter, guess.clone()));
                assert!(moved.sends(&filter, handshake[2].clone()));
                assert!(!moved.sends(&filter, guess.clone()), "a move proved an address");
                assert_eq!(filter.admitted(&client.packet(guess).frame(), 20), 20);
            }
        }
    }
}

#[test]
fn an_identifier_proves_nothing_unless_the_server_chose_it_and_its_client_returned_it() {
    let mut filter = service(&format!(
        "{TOTAL}\n[[rule]]\nname = \"other\"\nprotocol = \"udp\"\nports = 9\n{TOTAL}"
    ));
    let [client, forger, other] = [1, 2, 3].map(|n| Peer::new(Family::V4, n));
    shake_hands(&filter, client, &handshakes()[1]);
    let (own, unanswered) = (b"chosen by the client", b"nobody echoes this!!");
    forger.sends(&filter, quic_initial(QUIC_V1, own, b""));
    for id in [own, unanswered] {
        forger.gets(&filter, quic_initial(QUIC_V1, b"", id));
    }
    press(&mut filter, &[1]);
    assert!(!forger.sends(&filter, quic_short(own)));
    assert!(!forger.sends(&filter, quic_initial(QUIC_V1, own, b"")));
    assert!(!other.sends(&filter, quic_short(unanswered)));
    assert!(forger.sends(&filter, quic_short(unanswered)));
}

#[test]
fn a_later_connection_id_follows_its_client_too() {
    let mut filter = service(TOTAL);
    let [client, moved] = [1, 2].map(|n| Peer::new(Family::V6, n));
    shake_hands(&filter, client, &handshakes()[0]);
    assert!(client.sends(&filter, quic_short(b"next")));
    client.gets(&filter, quic_short(b"own"));
    filter.advance(seconds(2));
    client.gets(&filter, quic_short(b"own"));
    assert!(client.sends(&filter, quic_short(b"next")));
    press(&mut filter, &[1]);
    assert!(moved.sends(&filter, quic_short(b"next")));
}

#[test]
fn an_identifier_from_many_addresses_is_one_source() {
    let filter = service(&format!("per-source.packets = \"10/s\"\n{TOTAL}"));
    let handshake = &handshakes()[2];
    shake_hands(&filter, Peer::new(Family::V4, 1), handshake);
    let sends = |n| Peer::new(Family::V4, n).sends(&filter, handshake[2].clone());
    assert_eq!((2..50).filter(|&n| sends(n)).count(), 10);
}

#[test]
fn initials_and_initiations_count_as_connections_unless_the_rule_names_another_application() {
    for (scope, family) in [("per-source", Family::V4), ("total", Family::V6)] {
        let limit = format!("{scope}.connections = \"5/s\"");
        for ([first, _, later], other) in
            handshakes().into_iter().zip(["wireguard", "wireguard", "quic"])
        {
            let (filter, peer) = (service(&limit), Peer::new(family, 1));
            assert_eq!(filter.admitted(&peer.packet(first.clone()).frame(), 9), 5);
            assert_eq!(
                filter.verdict(&peer.packet(first.clone()).frame()),
                format!("dropped: {scope}-connections of udp")
            );
            assert_eq!(filter.admitted(&peer.packet(later).frame(), 9), 9);
            let filter = service(&format!("{limit}\napplication = \"{other}\""));
            assert_eq!(filter.admitted(&peer.packet(first).frame(), 9), 9);
        }
    }
}

#[test]
fn with_no_application_an_echo_means_nothing() {
    let mut filter = service(&format!("{TOTAL}\napplication = \"none\""));
    let handshake = &handshakes()[2];
    shake_hands(&filter, Peer::new(Family::V4, 1), handshake);
    press(&mut filter, &[1]);
    assert!(!Peer::new(Family::V4, 2).sends(&filter, handshake[2].clone()));
}

#[test]
fn mangled_packets_get_an_ordinary_verdict_in_both_directions() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut filter = service("total = { packets = \"500/s\", connections = \"50/s\" }");
    let mut samples = handshakes().concat();
    samples.extend([dns_query(b"\x01a\x07example\0", true), dns_answer()]);
    for n in 0..6000 {
        let mut payload = samples[random.usize(..samples.len())].clone();
        payload.truncate(random.usize(..2 * payload.len().min(100)));
        for _ in 0..random.usize(..3).min(payload.len()) {
            let at = random.usize(..payload.len().min(30));
            payload[at] = random.u8(..);
        }
        let peer = Peer::new(Family::ALL[n % 2], random.u32(..300));
        filter.advance(crate::millis(random.u64(..2)));
        if n % 4 == 0 {
            peer.gets(&filter, payload);
        } else {
            peer.sends(&filter, payload);
        }
    }
    let reasons = filter.stats().all.reasons;
    let counted =
        reasons.iter().map(|(name, it)| (name.as_str(), it.passed.packets + it.dropped.packets));
    let ordinary = ["within-limits", "total-packets", "total-connections", "challenged", "reply"];
    assert_eq!(counted.filter(|it| ordinary.contains(&it.0)).map(|it| it.1).sum::<u64>(), 4500);
}
