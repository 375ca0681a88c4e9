//! Clients behind a NAT64 count as their IPv4 addresses.

use std::net::IpAddr;

use rig::{Caller, Offline, Packet, rule};

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn query(source: &str) -> Vec<u8> {
    Packet::udp(ip(source), 1, 53).frame()
}

const SLOW: &str = "ports = 53\nper-source.packets = \"1/h burst 2\"";

mod every_kernel {
    use super::*;

    #[test]
    fn each_has_the_buckets_and_entries_of_its_ipv4_address() {
        let lists = "block = [\"192.0.2.9\", \"64:ff9b::192.0.2.8\", \"64:ff9b::192.0.2.7\"]\nallow = \"192.0.2.7\"\n";
        let office = rule("office", "from = \"192.0.2.6\"\naction = \"pass\"");
        let filter = Offline::new(&format!("{lists}{office}{}", rule("dns", SLOW)));
        assert_eq!(filter.admitted(&query("64:ff9b::192.0.2.1"), 5), 2);
        assert_eq!(filter.admitted(&query("64:ff9b::192.0.2.2"), 5), 2);
        assert!(!filter.passes(&query("192.0.2.2")));
        for (source, verdict) in [
            ("64:ff9b::192.0.2.9", "dropped: block-list"),
            ("64:ff9b::192.0.2.8", "dropped: block-list"),
            ("64:ff9b::192.0.2.7", "passed: allow-list"),
            ("64:ff9b::192.0.2.6", "passed: rule-pass of office"),
        ] {
            assert_eq!(filter.verdict(&query(source)), verdict, "{source}");
        }
        let server = Packet::udp(ip("64:ff9b::192.0.2.1"), 53, 5000);
        filter.send(&server.clone().reversed().frame());
        assert_eq!(filter.verdict(&server.frame()), "passed: reply");
    }
}

#[test]
fn the_policy_names_the_prefixes() {
    let filter =
        Offline::new(&format!("nat64-prefixes = \"2001:db8:64::/96\"\n{}", rule("dns", SLOW)));
    let admitted =
        |prefix| (1..=5).filter(|n| filter.passes(&query(&format!("{prefix}192.0.2.{n}")))).count();
    assert_eq!(["2001:db8:64::", "64:ff9b::"].map(admitted), [5, 2]);
}

#[test]
fn a_ban_and_a_proof_cover_one_client() {
    let filter = crate::web(
        "per-source.connections = \"1/h burst 2\"\ntotal.connections = \"1/h burst 20\"
         ban = { after = 2, within = \"1m\", for = \"1h\" }",
    );
    let [flooder, known, unknown] = [1, 2, 3].map(|n| ip(&format!("64:ff9b::192.0.2.{n}")));
    assert_eq!((0..10).filter(|&port| Caller::new(flooder, port).connect(&filter)).count(), 2);
    let bans = filter.filter.bans(&filter.policy).unwrap();
    assert_eq!(bans.iter().map(|it| it.source.to_string()).collect::<Vec<_>>(), ["192.0.2.1"]);

    assert!(Caller::new(known, 1).connect(&filter));
    (0..100).for_each(|n| drop(filter.judge(&Caller::new(ip(&format!("203.0.113.{n}")), 1).syn())));
    assert!(!filter.passes(&Caller::new(unknown, 1).syn()));
    assert!(filter.passes(&Caller::new(known, 2).syn()));
}
