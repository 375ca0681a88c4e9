//! The policies that `replay --suggest` prints.

use rig::{Family, Home, Host, Packet, address};

use crate::replay_files::{Frames, counts, mixed, paced, pcap, query, replay, report};

const HOSTS: &str = "--host 198.18.0.1,2001:db8:0:1::1";

fn web(source: u32, port: u32, flags: u8) -> Packet {
    Packet::tcp(address(Family::V6, source), 32_768 + port as u16, 443, flags)
}

/// Ten seconds of a web server in IPv6 and a name server in IPv4, with a scan, a look-up of the
/// server's own, and more pings than the built-in rule allows.
fn normal() -> Frames {
    let look_up = Packet::udp(address(Family::V4, 99), 53, 45_000);
    let scan = |n| Packet::tcp(address(Family::V4, 98), 50_000, 23 + n as u16 % 2, Packet::SYN);
    let visit = |n: u32| {
        let packet = |flags| web(2 + n / 4 % 3, n / 4, flags);
        match n % 4 {
            0 => packet(Packet::SYN),
            1 => packet(Packet::SYN | Packet::ACK).reversed().numbered(7, 2),
            2 => packet(Packet::ACK).numbered(2, 8),
            _ => packet(Packet::ACK).numbered(2, 8).sized(30_000),
        }
    };
    mixed([
        paced(3600, 360, |n| visit(n).frame()),
        paced(2000, 200, |n| query(2 + n % 4).frame()),
        paced(2000, 200, |n| query(2 + n % 4).reversed().frame()),
        paced(20, 2, |_| look_up.clone().reversed().frame()),
        paced(20, 2, |_| look_up.frame()),
        paced(20, 2, |n| scan(n).frame()),
        paced(3000, 300, |_| Packet::ping(address(Family::V4, 2), 1).frame()),
    ])
}

fn suggested(frames: &Frames) -> String {
    replay(&pcap(frames), &[], "--suggest").ok().stdout
}

#[test]
fn a_suggestion_names_the_services_and_passes_check_without_warnings() {
    let policy = suggested(&normal());
    let names: Vec<_> = policy.lines().filter_map(|it| it.strip_prefix("name = ")).collect();
    assert_eq!(names, ["\"tcp-443\"", "\"udp-53\""], "{policy}");
    assert!(policy.contains(HOSTS) && policy.contains("\"200/s burst 200\""), "{policy}");
    let host = Host::default();
    assert_eq!(Home::new(&host, &policy).cli("check policy.toml").stderr, "");
}

#[test]
fn a_suggestion_drops_nothing_of_its_capture_even_at_twice_the_pace() {
    let mut frames = normal();
    let orphan = query(7).sized(3000).fragments(1, 1480).remove(1);
    frames = mixed([frames, paced(500, 100, |_| orphan.clone())]);
    let policy = suggested(&frames);
    assert_eq!(report(&pcap(&frames), &policy, "")["dropped"], 0);
    frames.iter_mut().for_each(|it| it.0 /= 2);
    assert_eq!(report(&pcap(&frames), &policy, HOSTS)["dropped"], 0);
}

#[test]
fn a_suggestion_holds_floods_that_are_mixed_into_its_capture() {
    let policy = suggested(&normal());
    let floods = mixed([
        normal(),
        paced(50_000, 5000, |_| query(66).frame()),
        paced(50_000, 5000, |n| web(66, n % 9999, Packet::SYN).frame()),
    ]);
    let found = report(&pcap(&floods), &policy, HOSTS);
    let lost = [0, 1].map(|rank| counts(&found["sources"]["top"][rank])[2]);
    assert!(lost.iter().all(|&it| it > 47_500), "{lost:?}");
    assert_eq!(found["dropped"], lost[0] + lost[1]);

    let forged =
        mixed([normal(), paced(100_000, 20_000, |n| web(100 + n, 0, Packet::SYN).frame())]);
    assert!(counts(&report(&pcap(&forged), &policy, HOSTS))[2] > 90_000);
}

#[test]
fn a_capture_without_an_evident_server_asks_for_one() {
    let strangers = pcap(&paced(9, 9, |n| query(10 + n).to(address(Family::V4, 20 + n)).frame()));
    replay(&strangers, &[], "--suggest").fails_with("name it with --host");
    replay(&strangers, &[], "--suggest --host 192.0.2.1").fails_with("no packet has a --host");
}
