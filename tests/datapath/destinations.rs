//! `per-destination`: a total for each guest, under the rule's own.

use std::net::{IpAddr, Ipv6Addr};

use fastrand::Rng;
use floodwall::kernel::Fate;
use rig::{Caller, Family, Offline, Packet, address, rule};

use crate::{millis, seconds, web};

/// In IPv6 they all share one /64.
fn guest(family: Family, n: u32) -> IpAddr {
    match address(family, 9) {
        IpAddr::V4(_) => address(family, 0x1_0000 + n),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() + u128::from(n)).into(),
    }
}

fn datagram(family: Family, source: u32, to: u32) -> Packet {
    Packet::udp(address(family, source), 5000, 8303).to(guest(family, to))
}

mod every_kernel {
    use super::*;

    #[test]
    fn each_destination_has_its_own_limit_and_what_that_refuses_spends_no_total() {
        for family in Family::ALL {
            let limits = "per-destination.packets = \"10/s\"\ntotal.packets = \"25/s\"";
            let filter = Offline::new(&rule("guests", limits));
            let admitted = |to| {
                (100..150).filter(|&n| filter.passes(&datagram(family, n, to).frame())).count()
            };
            assert_eq!([0, 1, 2].map(admitted), [10, 10, 5]);
            let verdict = |to| filter.verdict(&datagram(family, 99, to).frame());
            assert_eq!(verdict(0), "dropped: per-destination-packets of guests");
            assert_eq!(verdict(3), "dropped: total-packets of guests");
        }
    }
}

#[test]
fn destination_prefix_makes_one_destination_of_several_addresses() {
    let limits =
        "per-destination.bytes = \"100KB/s\"\ndestination-prefix = { ipv4 = 24, ipv6 = 64 }";
    let filter = Offline::new(&rule("guests", limits));
    for family in Family::ALL {
        let passes = |&n: &u32| filter.passes(&datagram(family, 100, n).sized(1000).frame());
        assert_eq!((0..200).filter(passes).count(), 100);
    }
}

#[test]
fn while_one_of_1000_guests_is_flooded_its_neighbours_and_its_own_sessions_lose_nothing() {
    for family in Family::ALL {
        let limits = "protocol = \"udp\"\nports = 8303\nper-destination.packets = \"1000/s\"\ntotal.packets = \"3000/s\"";
        let (mut filter, mut random) = (Offline::new(&rule("guests", limits)), Rng::with_seed(1));
        let victim = random.u32(..1000);
        let exchange = |filter: &Offline, packet: Packet| {
            let passes = filter.passes(&packet.frame());
            if passes {
                filter.send(&packet.reversed().frame());
            }
            passes
        };
        for _ in 0..20 {
            filter.advance(millis(500));
            assert!((100..120).all(|player| exchange(&filter, datagram(family, player, victim))));
        }
        let mut forged = 0;
        for _ in 0..4000 {
            filter.advance(millis(1));
            forged += (0..10)
                .filter(|_| {
                    filter.passes(&datagram(family, random.u32(1 << 20..1 << 24), victim).frame())
                })
                .count();
            let neighbour = (victim + random.u32(1..1000)) % 1000;
            assert!(exchange(&filter, datagram(family, random.u32(200..9000), neighbour)));
            if random.u8(..3) == 0 {
                assert!(exchange(&filter, datagram(family, random.u32(100..120), victim)));
            }
        }
        assert!((2000..5000).contains(&forged), "{forged}");
    }
}

#[test]
fn a_flood_across_more_destinations_than_fit_does_not_free_one_that_is_held() {
    let mut filter = Offline::new(&format!(
        "tables.destinations = 64\n{}",
        rule("guests", "per-destination.packets = \"10/h burst 10\"")
    ));
    let held = datagram(Family::V6, 100, 0).frame();
    assert_eq!(filter.admitted(&held, 20), 10);
    for n in 1..2000 {
        filter.advance(millis(5));
        assert!(filter.passes(&datagram(Family::V6, 100, n).frame()));
    }
    assert!(!filter.passes(&held));
}

#[test]
fn only_the_flooded_destination_challenges_and_a_real_client_gets_in_there() {
    for family in Family::ALL {
        let mut filter = web("per-destination.connections = \"100/s\"");
        filter.advance(seconds(5));
        let stranger = |n| Caller::new(address(family, n), 1);
        let mut served = 0;
        for ms in 0..2000 {
            filter.advance(millis(1));
            filter.passes(&stranger(10_000 + ms).syn());
            if ms >= 1000 && ms % 100 == 0 {
                served += u32::from(stranger(100 + ms).connect(&filter));
            }
        }
        assert_eq!(served, 10);
        let is_challenged = |n| matches!(filter.judge(&stranger(n).syn()), Fate::Returned(_));
        assert!((50..60).any(is_challenged));
        let elsewhere = |n| stranger(n).packet(Packet::SYN).to(guest(family, 1)).frame();
        assert!((60..90).all(|n| filter.passes(&elsewhere(n))));
    }
}
