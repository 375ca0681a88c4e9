//! Limits that the sources of a subnet share.

use rig::{Caller, Family, Offline, Packet, address, in_subnet, rule};

use crate::{millis, seconds, web};

mod every_kernel {
    use super::*;

    #[test]
    fn a_subnet_shares_one_bucket_and_a_refusal_spends_nothing() {
        let limits = "per-source.packets = \"1/h burst 3\"\nper-subnet.packets = \"5/s\"";
        let mut filter = Offline::new(&rule("udp", limits));
        for family in Family::ALL {
            let from = |subnet, n| Packet::udp(in_subnet(family, subnet, n), 1, 53).frame();
            assert_eq!(filter.admitted(&from(1, 1), 50), 3);
            assert_eq!(filter.verdict(&from(1, 1)), "dropped: per-source-packets of udp");
            assert_eq!(filter.admitted(&from(1, 255), 50), 2);
            assert_eq!(filter.verdict(&from(1, 7)), "dropped: per-subnet-packets of udp");
            assert_eq!(filter.admitted(&from(2, 0), 50), 3);
            filter.advance(seconds(1));
            assert_eq!(filter.admitted(&from(1, 255), 50), 1);
        }
    }
}

#[test]
fn a_rule_can_change_the_subnets_length_and_limit_its_bytes() {
    let keys = "per-subnet.bytes = \"100KB/s\"\nsubnet-prefix = { ipv4 = 23, ipv6 = 47 }";
    let filter = Offline::new(&rule("udp", keys));
    for family in Family::ALL {
        let from = |subnet| Packet::udp(in_subnet(family, subnet, 9), 1, 53).sized(1000).frame();
        assert_eq!(filter.admitted(&from(2), 60), 60);
        assert_eq!(filter.admitted(&from(3), 60), 40);
        assert_eq!(filter.verdict(&from(2)), "dropped: per-subnet-bytes of udp");
        assert_eq!(filter.admitted(&from(4), 60), 60);
    }
}

#[test]
fn an_attacker_who_rotates_gets_its_subnets_budgets_and_others_are_served() {
    let mut filter = web("per-source.connections = \"10/s\"\nper-subnet.connections = \"50/s\"");
    for family in Family::ALL {
        let mut admitted = 0;
        for n in 0..10_000 {
            filter.advance(millis(1));
            let attacker = Caller::new(in_subnet(family, 1 + n % 4, n / 4 % 256), n as u16);
            admitted += u32::from(attacker.connect(&filter));
            if n % 50 == 0 {
                assert!(Caller::new(in_subnet(family, 10 + n / 50, 1), 1).connect(&filter));
            }
        }
        // Four subnets, each with a burst and ten seconds of its rate.
        assert!((2090..=2200).contains(&admitted), "{admitted}");
    }
}

#[test]
fn forging_a_subnets_addresses_does_not_lock_its_real_clients_out() {
    let mut filter = web("per-subnet.connections = \"50/s\"");
    for family in Family::ALL {
        for n in 0..5000 {
            filter.advance(millis(1));
            filter.passes(&Caller::new(address(family, 256 + n % 100), n as u16).syn());
            if n > 500 && n % 50 == 0 {
                assert!(Caller::new(address(family, 400 + n / 50), 1).connect(&filter), "{n}");
            }
        }
    }
}

#[test]
fn a_datagram_is_admitted_only_if_its_subnet_has_room_for_all_its_fragments() {
    let filter =
        Offline::new(&rule("udp", "per-subnet.packets = \"10/s\"\ntotal.packets = \"100/s\""));
    for family in Family::ALL {
        let datagram = |id| Packet::udp(address(family, 2), 1, 53).sized(4000).fragments(id, 1000);
        assert!([1, 2].map(datagram).concat().iter().all(|fragment| filter.passes(fragment)));
        for fragment in datagram(3) {
            assert_eq!(filter.verdict(&fragment), "dropped: per-subnet-packets of udp");
        }
    }
}
