//! Step 3.

use rig::{Family, Host, Offline, Packet, address, traffic};

use crate::seconds;

const BLOCK_ALL: &str = "block = [\"0.0.0.0/0\", \"::/0\"]\n";
const UPKEEP: &str = "passed: upkeep";
const BLOCKED: &str = "dropped: block-list";

/// One packet of each kind that has a budget.
fn kinds() -> [(&'static str, Packet); 4] {
    let (v4, v6) = (address(Family::V4, 2), address(Family::V6, 2));
    [
        ("neighbour-discovery", Packet::icmp(v6, 135, [0; 4]).hop_limit(255)),
        ("multicast", Packet::icmp(v6, 130, [0; 4]).hop_limit(1).extras(1)),
        ("dhcp", Packet::udp(v4, 67, 68)),
        ("icmp-errors", Packet::too_big(v4, &Packet::udp(v4, 1, 2).reversed())),
    ]
}

#[test]
fn only_real_upkeep_passes_a_block() {
    let filter = Offline::new(BLOCK_ALL);
    let (v4, v6) = (address(Family::V4, 2), address(Family::V6, 2));
    let more = [
        Packet::raw(v4, 2).hop_limit(1),
        Packet::udp(v6, 547, 546),
        Packet::udp(v6, 38_211, 546),
        Packet::udp(v4, 38_211, 68),
        Packet::icmp(v6, 2, [0; 4]),
        Packet::icmp(v4, 11, [0; 4]),
    ];
    for packet in kinds().map(|kind| kind.1).iter().chain(&more) {
        assert_eq!(filter.verdict(&packet.frame()), UPKEEP, "{packet:?}");
    }
    for packet in [
        Packet::icmp(v6, 135, [0; 4]).hop_limit(254),
        Packet::icmp(v6, 130, [0; 4]).hop_limit(2),
        Packet::raw(v4, 2).hop_limit(2),
        Packet::icmp(v4, 135, [0; 4]).hop_limit(255),
        Packet::udp(v4, 68, 67),
        Packet::udp(v6, 67, 68),
        Packet::tcp(v4, 67, 68, Packet::SYN),
        Packet::ping(v4, 1),
    ] {
        assert_eq!(filter.verdict(&packet.frame()), BLOCKED, "{packet:?}");
    }
}

#[test]
fn a_flood_of_one_kind_starves_no_other() {
    let budgets = kinds().map(|(key, _)| format!("{key} = \"10/s\"\n")).concat();
    let mut filter = Offline::new(&format!("{BLOCK_ALL}[budgets]\n{budgets}"));
    for _ in 0..2 {
        for (key, packet) in kinds() {
            assert_eq!(filter.admitted(&packet.frame(), 100), 10, "{key}");
            assert_eq!(filter.verdict(&packet.frame()), BLOCKED, "{key}");
        }
        filter.advance(seconds(1));
    }
}

mod every_kernel {
    use super::*;

    #[test]
    fn errors_about_known_flows_outlast_a_flood_of_others() {
        let host = Host::default();
        host.add_addresses("lo", &[1, 2]);
        let _server = traffic::file_server(&host, 80);
        for family in Family::ALL {
            let (own, peer, router) = (address(family, 1), address(family, 2), address(family, 9));
            let accepted =
                traffic::connect(&host, peer, (own, 80).into(), traffic::PATIENCE).unwrap();
            let port = accepted.local_addr().unwrap().port();

            host.run(|| {
                let filter = Offline::new(&format!("{BLOCK_ALL}[budgets]\nicmp-errors = \"5/s\""));
                let error = |quoted: Packet| Packet::too_big(router, &quoted.to(peer)).frame();
                filter.send(&Packet::udp(own, 5000, 53).to(peer).frame());
                filter.send(&Packet::ping(own, 7).to(peer).frame());

                assert_eq!(filter.admitted(&error(Packet::udp(own, 5001, 53)), 100), 5);
                assert_eq!(filter.verdict(&error(Packet::udp(own, 5000, 53))), UPKEEP);
                assert_eq!(filter.verdict(&error(Packet::ping(own, 7))), UPKEEP);
                assert_eq!(filter.verdict(&error(Packet::tcp(own, 80, port, Packet::ACK))), UPKEEP);
                assert_eq!(filter.verdict(&error(Packet::tcp(own, 80, 1, Packet::ACK))), BLOCKED);
            });
        }
    }
}
