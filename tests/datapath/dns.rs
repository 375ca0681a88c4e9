//! Under pressure, an unknown resolver is sent to TCP.

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use floodwall::kernel::Fate;
use rig::{Family, Offline, Packet, datagrams::*, rule};

use crate::{
    millis, seconds,
    sessions::{PORT, Peer, press, service},
};

const TOTAL: &str = "total.packets = \"100/s\"";
const NAME: &[u8] = b"\x03www\x07example\0";

fn pressed(keys: &str) -> Offline {
    let mut filter = service(&format!("application = \"dns\"\n{TOTAL}\n{keys}"));
    press(&mut filter, &[1]);
    filter
}

fn verdict(filter: &Offline, peer: Peer) -> String {
    filter.verdict(&peer.packet(dns_query(NAME, true)).frame())
}

/// Checks the headers of the answer to a query, and returns its payload.
fn answer(filter: &Offline, peer: Peer, query: &[u8]) -> Option<Vec<u8>> {
    let frame = rig::tagged(&peer.packet(query.to_vec()).extras(1).frame(), 1);
    let Fate::Returned(answer) = filter.judge(&frame) else { return None };
    assert!(answer.len() <= frame.len() && answer[..6] == frame[6..12]);
    let packet = SlicedPacket::from_ethernet(&answer).unwrap();
    let (Some(net), Some(TransportSlice::Udp(udp))) = (packet.net, packet.transport) else {
        panic!()
    };
    let (to, checksum) = match net {
        NetSlice::Ipv4(ip) => {
            let ip = ip.header().to_header();
            assert_eq!(ip.header_checksum, ip.calc_header_checksum());
            (
                std::net::IpAddr::from(ip.destination),
                udp.to_header().calc_checksum_ipv4(&ip, udp.payload()),
            )
        }
        NetSlice::Ipv6(ip) => {
            let ip = ip.header().to_header();
            (ip.destination.into(), udp.to_header().calc_checksum_ipv6(&ip, udp.payload()))
        }
        NetSlice::Arp(_) => panic!(),
    };
    assert_eq!((to, udp.source_port(), udp.destination_port()), (peer.0, PORT, peer.1));
    assert_eq!(udp.checksum(), checksum.unwrap());
    if udp.payload()[11] == 1 {
        // This is what a device does that has been asked to finish the checksum.
        let finished = etherparse::checksum::Sum16BitWords::new().add_slice(udp.slice());
        assert_eq!(finished.ones_complement().to_be(), udp.checksum());
    }
    assert!(answer.ends_with(udp.payload()));
    Some(udp.payload().to_vec())
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_refused_query_comes_back_truncated_and_no_longer() {
        let (filter, longest) = (pressed(""), [&b"\x01a".repeat(127)[..], b"\0"].concat());
        for peer in Family::ALL.map(|family| Peer::new(family, 1)) {
            for name in [NAME, b"\0", b"\x02ab\0", &longest] {
                let question = [name, b"\0\x01\0\x01"].concat();
                let header =
                    |opt| [&b"\x12\x34\x83\0\0\x01\0\0\0\0\0"[..], &[opt], &question].concat();
                assert_eq!(answer(&filter, peer, &dns_query(name, false)), Some(header(0)));
                let with_opt = answer(&filter, peer, &dns_query(name, true)).unwrap();
                let opt = with_opt.strip_prefix(&header(1)[..]).unwrap();
                assert!(matches!(opt, [0, 0, 41, _, _, 0, 0, 0, 0, 0, 0]), "{opt:?}");
            }
            assert_eq!(verdict(&filter, peer), "dropped: challenged of udp");
        }
    }
}

#[test]
fn what_is_no_query_is_only_dropped() {
    let (filter, peer, query) = (pressed(""), Peer::new(Family::V4, 1), dns_query(NAME, false));
    let mut malformed: Vec<_> = (0..query.len()).map(|length| query[..length].to_vec()).collect();
    let too_long = [&b"\x01a".repeat(128)[..], b"\0"].concat();
    malformed.extend([dns_answer(), dns_query(b"\xc0\x0c", false), dns_query(&too_long, true)]);
    for payload in malformed {
        assert_eq!(filter.verdict(&peer.packet(payload).frame()), "dropped: total-packets of udp");
    }
}

#[test]
fn dns_is_recognised_by_the_servers_answers_and_never_by_queries() {
    let (mut filter, peer) = (service(TOTAL), Peer::new(Family::V6, 1));
    press(&mut filter, &dns_query(NAME, true));
    assert_eq!(verdict(&filter, peer), "dropped: total-packets of udp");
    peer.gets(&filter, dns_answer());
    assert_eq!(verdict(&filter, peer), "dropped: challenged of udp");
    // A flood of garbage draws these.
    peer.gets(&filter, b"\x12\x34\x80\x01\0\0\0\0\0\0\0\0".to_vec());
    assert_eq!(verdict(&filter, peer), "dropped: challenged of udp");
    Peer::new(Family::V6, 2).gets(&filter, b"another program has the port".to_vec());
    assert_eq!(verdict(&filter, peer), "dropped: total-packets of udp");
}

#[test]
fn nothing_is_sent_beyond_the_budget_or_where_tcp_does_not_answer() {
    let peer = Peer::new(Family::V4, 1);
    let no_tcp = rule("tcp", "protocol = \"tcp\"\naction = \"drop\"");
    for keys in ["challenge = false", &no_tcp] {
        assert_eq!(verdict(&pressed(keys), peer), "dropped: total-packets of udp");
    }
    let filter = pressed("[budgets]\nchallenges = \"3/s\"");
    let from_tcp = |flags| Packet::tcp(peer.0, 1, PORT, flags).reversed().numbered(0, 1).frame();
    filter.send(&from_tcp(Packet::RST | Packet::ACK));
    assert_eq!(verdict(&filter, peer), "dropped: total-packets of udp");
    filter.send(&from_tcp(Packet::SYN | Packet::ACK));
    let answered = (0..9).filter_map(|_| answer(&filter, peer, &dns_query(NAME, true)));
    assert_eq!(answered.count(), 3);
    assert_eq!(verdict(&filter, peer), "dropped: challenge-budget of udp");
}

#[test]
fn regulars_stay_known_and_a_forger_that_repeats_itself_becomes_none() {
    for family in Family::ALL {
        let mut filter = service(TOTAL);
        let [regular, once, forger] = [1, 2, 3].map(|n| Peer::new(family, n));
        let asks = |filter: &Offline, Peer(address, _), port| {
            let peer = Peer(address, port);
            peer.sends(filter, dns_query(NAME, true))
                .then(|| peer.gets(filter, dns_answer()))
                .is_some()
        };
        asks(&filter, once, 1);
        for port in 1..=3 {
            assert!(asks(&filter, regular, port));
            filter.advance(seconds(1200));
        }
        press(&mut filter, &[1]);
        for _ in 0..8 {
            filter.advance(millis(1100));
            assert!(asks(&filter, forger, 1));
            press(&mut filter, &[1]);
        }
        assert!(!asks(&filter, forger, 1) && !asks(&filter, once, 2));
        assert!(asks(&filter, regular, 9));
        press(&mut filter, &[1]);
        assert!((10..30).all(|port| asks(&filter, regular, port)));
    }
}
