//! Step 1: every way of wrapping a packet gets the same verdict, and broken ones are dropped.

use floodwall::host::Framing;
use rig::{Family, Offline, Packet, address, rule, tagged};

const ALLOWED: u32 = 3;
const BLOCKED: u32 = 4;

fn filter() -> Offline {
    let list = |n| Family::ALL.map(|family| address(family, n).to_string());
    let rules = rule("closed", "ports = 23\naction = \"drop\"")
        + &rule("esp", "protocol = 50\naction = \"drop\"");
    Offline::new(&format!("allow = {:?}\nblock = {:?}\n{rules}", list(ALLOWED), list(BLOCKED)))
}

/// Where the source address ends in an untagged frame's IP header, rounded up to that header.
fn ip_header_end(family: Family) -> usize {
    if family == Family::V4 { 34 } else { 54 }
}

mod every_kernel {
    use super::*;

    #[test]
    fn tags_options_and_extension_headers_change_no_verdict() {
        let filter = filter();
        for family in Family::ALL {
            let from = |n| address(family, n);
            for (packet, verdict) in [
                (Packet::tcp(from(2), 1000, 23, Packet::SYN), "dropped: rule-drop of closed"),
                (Packet::udp(from(2), 1000, 23), "dropped: rule-drop of closed"),
                (Packet::udp(from(2), 23, 1000), "passed: no-rule"),
                (Packet::raw(from(2), 50), "dropped: rule-drop of esp"),
                (Packet::raw(from(2), 112), "passed: no-rule"),
                (Packet::udp(from(ALLOWED), 1000, 23), "passed: allow-list"),
                (Packet::ping(from(BLOCKED), 1), "dropped: block-list"),
            ] {
                for (tags, extras) in
                    (0..=2).flat_map(|tags| [0, 1, 2, 8].map(|extras| (tags, extras)))
                {
                    let frame = tagged(&packet.clone().extras(extras).frame(), tags);
                    assert_eq!(
                        filter.verdict(&frame),
                        verdict,
                        "{tags} tags, {extras} extras, {packet:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_jumbo_frame_counts_whole_from_its_ip_header() {
        let filter = filter();
        for family in Family::ALL {
            assert_eq!(
                filter.verdict(&Packet::udp(address(family, 2), 1, 23).sized(9000).frame()),
                "dropped: rule-drop of closed"
            );
        }
        assert_eq!(filter.stats().all.total.dropped.bytes, 18_000);
    }
}

#[test]
fn too_many_headers_drop_unless_the_source_is_allowed() {
    let filter = filter();
    for (n, verdict) in [(2, "dropped: too-many-headers"), (ALLOWED, "passed: allow-list")] {
        let packet = |family| Packet::udp(address(family, n), 1, 2);
        assert_eq!(filter.verdict(&packet(Family::V6).extras(9).frame()), verdict);
        for family in Family::ALL {
            assert_eq!(filter.verdict(&tagged(&packet(family).frame(), 3)), verdict);
            assert_eq!(
                filter.verdict(&tagged(&packet(family).frame(), 40)),
                "dropped: too-many-headers"
            );
        }
    }
}

#[test]
fn frames_that_are_not_ip_pass_and_padding_is_not_counted() {
    let filter = filter();
    let mut frame = Packet::udp(address(Family::V4, 2), 1, 23).frame();
    frame.resize(60, 0);
    assert!(!filter.passes(&frame));
    assert_eq!(filter.stats().all.total.dropped.bytes, 28);

    frame[12..14].copy_from_slice(&[0x08, 0x06]);
    for tags in 0..=2 {
        assert_eq!(filter.verdict(&tagged(&frame, tags)), "passed: not-ip");
    }
}

fn samples(source: std::net::IpAddr) -> impl Iterator<Item = Packet> {
    let packets = [
        Packet::tcp(source, 1, 2, Packet::ACK),
        Packet::udp(source, 1, 2),
        Packet::ping(source, 1),
    ];
    packets.into_iter().flat_map(|packet| [0, 3].map(|extras| packet.clone().extras(extras)))
}

#[test]
fn a_frame_cut_at_any_length_is_malformed() {
    let filter = filter();
    for (family, tags) in Family::ALL.into_iter().flat_map(|family| [(family, 0), (family, 2)]) {
        for n in [2, ALLOWED] {
            for frame in
                samples(address(family, n)).map(|it| tagged(&it.carrying(vec![0; 9]).frame(), tags))
            {
                // The kernel runs no frame shorter than an Ethernet header.
                for length in 14..frame.len() {
                    let known = n == ALLOWED && length >= ip_header_end(family) + 4 * tags;
                    let expected = if known { "passed: allow-list" } else { "dropped: malformed" };
                    assert_eq!(
                        filter.verdict(&frame[..length]),
                        expected,
                        "{length} of {frame:02x?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_length_field_that_cuts_any_header_is_malformed() {
    let filter = filter();
    for family in Family::ALL {
        for mut frame in samples(address(family, 2)).map(|it| it.frame()) {
            let field = if family == Family::V4 { 16 } else { 18 };
            for length in 0..u16::from_be_bytes([frame[field], frame[field + 1]]) {
                frame[field..field + 2].copy_from_slice(&length.to_be_bytes());
                assert_eq!(filter.verdict(&frame), "dropped: malformed", "{frame:02x?}");
            }
        }
    }
}

#[test]
fn inconsistent_fields_are_malformed() {
    let filter = filter();
    let tcp = |family| Packet::tcp(address(family, 2), 1, 2, Packet::SYN).frame();
    let udp = Packet::udp(address(Family::V4, 2), 1, 2).frame();
    for (what, mut frame, at, bytes) in [
        ("version 5", tcp(Family::V4), 14, &[0x55][..]),
        ("version 4 in IPv6", tcp(Family::V6), 14, &[0x40]),
        ("a 16-byte IPv4 header", tcp(Family::V4), 14, &[0x44]),
        ("an IPv4 header past the end", tcp(Family::V4), 14, &[0x4f]),
        ("a 16-byte TCP header", tcp(Family::V4), 46, &[0x40]),
        ("TCP options past the end", tcp(Family::V6), 66, &[0x60]),
        ("a TCP fragment over the flags", tcp(Family::V4), 20, &[0x00, 0x01]),
        ("a fragment past 64 KB", udp.clone(), 20, &[0x1f, 0xff]),
        ("a UDP length under 8", udp.clone(), 38, &[0, 7]),
        ("a UDP length past the end", udp, 38, &[0, 9]),
    ] {
        frame[at..at + bytes.len()].copy_from_slice(bytes);
        assert_eq!(filter.verdict(&frame), "dropped: malformed", "{what}");
    }
}

#[test]
fn a_lone_ipv6_fragment_header_hides_nothing() {
    let frames = Packet::udp(address(Family::V6, 2), 1, 23).fragments(1, 1000);
    assert_eq!(filter().verdict(&frames[0]), "dropped: rule-drop of closed");
}

#[test]
fn no_mutation_lets_a_blocked_source_in_and_both_framings_agree() {
    let mut filter = filter();
    filter.filter.load(Framing::Ip).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut sent = 0;
    for (family, n) in Family::ALL.into_iter().flat_map(|family| [(family, 2), (family, BLOCKED)]) {
        let source = if family == Family::V4 { 26..30 } else { 22..38 };
        for frame in
            samples(address(family, n)).flat_map(|it| vec![it.carrying(vec![0; 24]).frame(); 500])
        {
            let mut frame = frame;
            for at in [(); 3]
                .map(|()| random.usize(15..frame.len()))
                .into_iter()
                .filter(|at| !source.contains(at))
            {
                frame[at] = random.u8(..);
            }
            let before = filter.filter.passes(Framing::Ip, &frame[14..]).unwrap();
            // Refills whatever budget the first run spent.
            filter.advance(crate::seconds(60));
            let verdict = filter.verdict(&frame);
            assert_eq!(before, verdict.starts_with("passed"), "{frame:02x?}");
            assert!(
                n != BLOCKED || !before || verdict == "passed: upkeep",
                "{verdict}: {frame:02x?}"
            );
            sent += 2;
        }
    }
    let total = filter.stats().all.total;
    assert_eq!(total.passed.packets + total.dropped.packets, sent);
}
