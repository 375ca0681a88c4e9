//! Step 6: which rule applies.

use std::net::SocketAddr;

use floodwall::policy::Inbound;
use rig::{Family, Offline, Packet, address, rule};

/// A rule over a few ports and addresses, so that many overlap.
fn random_rule(random: &mut fastrand::Rng, name: usize, narrowness: u8) -> String {
    let protocol = ["", "\"tcp\"", "\"udp\"", "\"icmp\"", "47"][random.usize(..5)];
    let mut keys = vec!["action = \"drop\"".to_owned()];
    if !protocol.is_empty() {
        keys.push(format!("protocol = {protocol}"));
    }
    for key in ["ports", "source-ports", "from", "to"] {
        let is_port = key.ends_with("ports");
        if random.u8(..10) >= narrowness || (is_port && ["\"icmp\"", "47"].contains(&protocol)) {
            continue;
        }
        let items: Vec<_> = (0..random.usize(1..3))
            .map(|_| {
                let (family, first) = (Family::ALL[random.usize(..2)], random.u32(..12));
                let last = first + random.u32(..4);
                if is_port {
                    format!("{first}-{last}")
                } else {
                    format!("{}-{}", address(family, first), address(family, last))
                }
            })
            .collect();
        keys.push(format!("{key} = {items:?}"));
    }
    rule(&format!("r{name}"), &keys.join("\n"))
}

fn check_against_the_model(filter: &mut Offline, seed: u64, rules: usize, narrowness: u8) {
    let mut random = fastrand::Rng::with_seed(seed);
    filter.reload(
        &(0..rules).map(|name| random_rule(&mut random, name, narrowness)).collect::<String>(),
    );
    for _ in 0..150 {
        let family = Family::ALL[random.usize(..2)];
        let [source, destination] =
            [(); 2].map(|()| SocketAddr::new(address(family, random.u32(..16)), random.u16(..16)));
        let (protocol, packet) = match random.u8(..6) {
            0 | 1 => (6, Packet::tcp(source.ip(), source.port(), destination.port(), Packet::SYN)),
            2 | 3 => (17, Packet::udp(source.ip(), source.port(), destination.port())),
            4 => (if family == Family::V4 { 1 } else { 58 }, Packet::ping(source.ip(), 3)),
            _ => (47, Packet::raw(source.ip(), 47)),
        };
        let expected = match filter.policy.rule_for(&Inbound { protocol, source, destination }) {
            Some(rule) => format!("dropped: rule-drop of {}", rule.name),
            None => "passed: no-rule".to_owned(),
        };
        assert_eq!(
            filter.verdict(&packet.to(destination.ip()).frame()),
            expected,
            "seed {seed}: {source} to {destination}"
        );
    }
}

#[test]
fn the_first_match_agrees_with_a_linear_scan() {
    let mut filter = Offline::new("");
    for seed in 0..30 {
        check_against_the_model(&mut filter, seed, 1 + seed as usize, 3 + seed as u8 % 6);
    }
}

mod every_kernel {
    use super::*;

    #[test]
    fn ttl_matches_what_the_packet_arrives_with() {
        let low = rule("low", "ttl = [\"0-30\", 200]\naction = \"drop\"");
        let link = rule("link", "ttl = 255\nports = 179\naction = \"pass\"");
        let filter = Offline::new(&(low + &link + &rule("bgp", "ports = 179\naction = \"drop\"")));
        for source in Family::ALL.map(|family| address(family, 2)) {
            for (packet, ttl, verdict) in [
                (Packet::udp(source, 1, 2), 0, "dropped: rule-drop of low"),
                (Packet::ping(source, 1), 30, "dropped: rule-drop of low"),
                (Packet::raw(source, 47).extras(2), 200, "dropped: rule-drop of low"),
                (Packet::udp(source, 1, 2), 31, "passed: no-rule"),
                (Packet::udp(source, 1, 2), 255, "passed: no-rule"),
                (Packet::tcp(source, 1, 179, Packet::SYN), 255, "passed: rule-pass of link"),
                (Packet::tcp(source, 1, 179, Packet::SYN), 254, "dropped: rule-drop of bgp"),
            ] {
                assert_eq!(
                    filter.verdict(&packet.hop_limit(ttl).frame()),
                    verdict,
                    "{source} {ttl}"
                );
            }
        }
    }

    #[test]
    fn it_does_so_with_several_words_of_narrow_rules() {
        check_against_the_model(&mut Offline::new(""), 1, 300, 10);
    }
}

#[test]
fn the_most_rules_that_a_policy_may_have_all_apply() {
    let keys = |i: u32| match i % 2 {
        0 => format!("ports = {i}\naction = \"drop\""),
        _ => format!("ports = {i}\nfrom = \"{}\"\naction = \"drop\"", address(Family::V4, i)),
    };
    let filter =
        Offline::new(&(0..2000).map(|i| rule(&format!("r{i}"), &keys(i))).collect::<String>());
    let syn = |n, port| Packet::tcp(address(Family::V4, n), 1, port, Packet::SYN).frame();
    for i in 0..2000 {
        assert!(!filter.passes(&syn(i, i as u16)));
        assert_eq!(filter.passes(&syn(i + 2, i as u16)), i % 2 == 1);
    }
    for (i, rule) in filter.stats().rules.iter().enumerate() {
        assert_eq!(rule.tally.total.dropped.packets, 2 - i as u64 % 2, "{}", rule.name);
    }
}

#[test]
fn observing_counts_everything_and_drops_nothing() {
    let from = |n| address(Family::V4, n);
    let rules = rule("closed", "ports = 1\naction = \"drop\"")
        + &rule("watched", "ports = 2\nmode = \"observe\"\nper-source.packets = \"1/s\"");
    let mut filter = Offline::new("");
    for (mode, verdict) in [("observe", "would drop"), ("enforce", "dropped")] {
        filter.reload(&format!("mode = \"{mode}\"\nblock = \"{}\"\n{rules}", from(4)));
        filter.advance(crate::seconds(1));
        assert_eq!(
            filter.verdict(&Packet::udp(from(2), 9, 1).frame()),
            format!("{verdict}: rule-drop of closed")
        );
        assert_eq!(
            filter.verdict(&Packet::udp(from(4), 9, 9).frame()),
            format!("{verdict}: block-list")
        );
        assert_eq!(
            filter.verdict(&Packet::udp(from(2), 9, 9).frame()[..40]),
            format!("{verdict}: malformed")
        );
        let watched = Packet::udp(from(2), 9, 2).frame();
        assert_eq!(filter.verdict(&watched), "passed: within-limits of watched");
        assert_eq!(filter.verdict(&watched), "would drop: per-source-packets of watched");
    }
}
