//! The challenge to unknown sources' SYNs.

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use floodwall::{host::Framing, kernel::Fate};
use rig::{Caller, Family, Offline, Packet, address, tagged};

use crate::{millis, seconds, web, web_rule};

const TOTAL: &str = "total.connections = \"100/s\"";

/// Forged SYNs at 3,000 a second, for long enough that the total has room again.
fn flood(filter: &mut Offline, milliseconds: u32) {
    for n in 0..milliseconds * 3 / 10 {
        filter.advance(std::time::Duration::from_micros(3333));
        filter.admitted(&Caller::new(address(Family::V4, 500_000 + n), 1).syn(), 10);
    }
}

#[track_caller]
fn challenge(filter: &Offline, frame: &[u8]) -> Vec<u8> {
    match filter.judge(frame) {
        Fate::Returned(challenge) => challenge,
        fate => panic!("{fate:?}"),
    }
}

mod every_kernel {
    use super::*;

    #[test]
    fn an_answered_challenge_admits_one_repeat_of_that_very_syn() {
        let mut filter = web(TOTAL);
        flood(&mut filter, 400);
        for family in Family::ALL {
            let caller = Caller::new(address(family, 2), 1);
            let answer = caller.answer(&challenge(&filter, &caller.syn()));
            assert_eq!(filter.verdict(&caller.syn()), "dropped: challenged of web");
            assert_eq!(filter.verdict(&answer), "dropped: challenge-answer of web");

            assert!(
                !filter
                    .passes(&caller.packet(Packet::SYN).numbered(Caller::OWN_START + 1, 0).frame())
            );
            // A NAT may give the repeat another port.
            assert_eq!(filter.admitted(&Caller { port: 2, ..caller }.syn(), 5), 1);
            assert!(!filter.passes(&caller.syn()));
            filter.passes(&answer);
            assert!(!filter.passes(&caller.syn()), "a replayed answer counted");
        }
    }

    #[test]
    fn a_challenge_is_a_sound_ack_and_no_longer_than_its_syn() {
        let mut filter = web(TOTAL);
        flood(&mut filter, 100);
        for family in Family::ALL {
            for (tags, extras, payload) in [(0, 0, 0), (2, 0, 1), (1, 3, 1200)] {
                let syn = Packet::tcp(address(family, 2), 4321, 80, Packet::SYN);
                let syn = tagged(&syn.extras(extras).carrying(vec![7; payload]).frame(), tags);
                let frame = challenge(&filter, &syn);
                assert!(frame.len() <= syn.len());
                assert_eq!((&frame[..6], &frame[6..12]), (&syn[6..12], &syn[..6]));
                assert_eq!(frame[12..14 + 4 * tags], syn[12..14 + 4 * tags]);
                check_ack(&frame, family);
            }
        }
    }
}

fn check_ack(frame: &[u8], family: Family) {
    let packet = SlicedPacket::from_ethernet(frame).unwrap();
    let Some(TransportSlice::Tcp(tcp)) = packet.transport else { panic!("{packet:?}") };
    let (from, to, checksum) = match packet.net.unwrap() {
        NetSlice::Ipv4(ip) => {
            let ip = ip.header().to_header();
            assert_eq!(ip.header_checksum, ip.calc_header_checksum());
            let checksum = tcp.calc_checksum_ipv4(ip.source, ip.destination);
            (std::net::IpAddr::from(ip.source), std::net::IpAddr::from(ip.destination), checksum)
        }
        NetSlice::Ipv6(ip) => {
            let (from, to) = (ip.header().source(), ip.header().destination());
            (from.into(), to.into(), tcp.calc_checksum_ipv6(from, to))
        }
        NetSlice::Arp(arp) => panic!("{arp:?}"),
    };
    assert_eq!((from, to), (address(family, 1), address(family, 2)));
    assert_eq!((tcp.source_port(), tcp.destination_port()), (80, 4321));
    assert_eq!(tcp.checksum(), checksum.unwrap());
    // This is what a device does that has been asked to finish the checksum.
    let finished =
        etherparse::checksum::Sum16BitWords::new().add_slice(tcp.slice()).ones_complement();
    assert_eq!(finished.to_be(), tcp.checksum());
    assert!(
        tcp.ack()
            && tcp.window_size() == 0
            && !tcp.syn()
            && !tcp.rst()
            && frame.ends_with(tcp.header_slice())
    );
}

#[test]
fn a_guessed_borrowed_or_old_cookie_is_no_answer() {
    let mut filter = web(TOTAL);
    flood(&mut filter, 400);
    let caller = Caller::new(address(Family::V6, 2), 1);
    let frame = challenge(&filter, &caller.syn());
    for other in [Caller { port: 2, ..caller }, Caller::new(address(Family::V6, 3), 1)] {
        assert_eq!(filter.verdict(&other.answer(&frame)), "passed: within-limits of web");
    }
    let guess =
        |n: u32| caller.packet(Packet::RST).numbered(n.wrapping_mul(0x9e37_79b1), 0).frame();
    assert!((0..1000).filter(|&n| filter.passes(&guess(n))).count() >= 999);
    filter.advance(seconds(2));
    assert_eq!(filter.verdict(&caller.answer(&frame)), "dropped: challenge-answer of web");
    filter.advance(millis(2300));
    assert_eq!(filter.verdict(&caller.answer(&frame)), "passed: within-limits of web");
}

#[test]
fn challenges_come_only_under_pressure_and_spare_proven_sources() {
    let mut filter = web(TOTAL);
    let newcomer = |n| Caller::new(address(Family::V4, n), 1);
    for n in 0..500 {
        filter.advance(millis(11));
        assert!(filter.passes(&newcomer(100 + n).syn()));
    }
    assert!(newcomer(2).connect(&filter));
    flood(&mut filter, 1000);
    assert!(filter.passes(&newcomer(2).syn()));
    assert_eq!(filter.verdict(&newcomer(3).syn()), "dropped: challenged of web");
    filter.advance(millis(2100));
    assert_eq!((10..40).filter(|&n| filter.passes(&newcomer(n).syn())).count(), 30);
}

#[test]
fn under_a_spoofed_flood_real_clients_get_in_and_the_server_sees_little_of_it() {
    for family in Family::ALL {
        let mut filter = web(&format!("per-subnet.connections = \"20/s\"\n{TOTAL}"));
        let mut forged = 0;
        for ms in 0..3000 {
            filter.advance(millis(1));
            let spoofed = |n| Caller::new(address(family, (10_000 + ms * 10 + n) << 8), 1).syn();
            forged +=
                (0..10).filter(|&n| filter.passes(&spoofed(n))).count() * usize::from(ms >= 1000);
            if ms >= 500 && ms % 100 == 0 {
                assert!(Caller::new(address(family, ms << 8), 1).connect(&filter), "{ms}");
            }
        }
        // A sixteenth of the ceiling for two seconds, and one for each real newcomer.
        assert!(forged <= 35, "{forged}");
    }
}

#[test]
fn a_syn_that_is_repeated_on_time_gets_in_though_the_challenge_was_lost() {
    for budget in ["250000/s", "1/h burst 1"] {
        let mut filter =
            Offline::new(&format!("budgets.challenges = \"{budget}\"\n{}", web_rule(TOTAL)));
        flood(&mut filter, 400);
        let syn = Caller::new(address(Family::V4, 2), 1).syn();
        assert!(!filter.passes(&syn));
        flood(&mut filter, 300);
        assert!(!filter.passes(&syn), "a hasty copy counted");
        flood(&mut filter, 700);
        assert_eq!(filter.admitted(&syn, 3), 1);
    }
}

#[test]
fn an_honest_crowd_whose_challenges_are_lost_still_fills_the_ceiling() {
    let mut filter = web(TOTAL);
    let mut admitted = 0;
    for ms in 0..5000 {
        filter.advance(millis(1));
        let caller = Caller::new(address(Family::V4, 100 + ms), 1);
        admitted += u32::from(filter.passes(&caller.syn()) && caller.finish(&filter));
    }
    assert!((500..=600).contains(&admitted), "{admitted}");
}

#[test]
fn answers_outrank_a_flood_that_repeats_its_syns() {
    let mut filter = web(TOTAL);
    for ms in 0..4000 {
        filter.advance(millis(1));
        for n in 0..3 {
            filter.passes(&Caller::new(address(Family::V4, 10_000 + ms % 1000 * 3 + n), 1).syn());
        }
        if ms >= 500 && ms % 50 == 0 {
            assert!(Caller::new(address(Family::V4, ms), 1).connect(&filter), "{ms}");
        }
    }
}

#[test]
fn challenges_keep_to_their_budget() {
    let mut filter = Offline::new(&format!("budgets.challenges = \"50/s\"\n{}", web_rule(TOTAL)));
    flood(&mut filter, 2000);
    let sent = filter.stats().all.reasons["challenged"].dropped.packets;
    assert!((145..=150).contains(&sent), "{sent}");
    assert_eq!(
        filter.verdict(&Caller::new(address(Family::V4, 2), 1).syn()),
        "dropped: challenge-budget of web"
    );
}

#[test]
fn nothing_is_sent_in_observe_mode() {
    let mut filter = web(&format!("{TOTAL}\nmode = \"observe\""));
    flood(&mut filter, 100);
    let syn = Caller::new(address(Family::V4, 2), 1).syn();
    assert_eq!(filter.verdict(&syn), "would drop: challenged of web");
}

#[test]
fn nothing_is_sent_to_a_group_for_a_fragment_or_without_ethernet() {
    let mut filter = web(TOTAL);
    filter.filter.load(Framing::Ip).unwrap();
    flood(&mut filter, 100);
    let syn = |source| Packet::tcp(source, 1, 80, Packet::SYN);
    let plain = syn(address(Family::V4, 2));
    for frame in [
        syn("224.0.0.1".parse().unwrap()).frame(),
        syn("ff02::1".parse().unwrap()).frame(),
        plain.clone().to("255.255.255.255".parse().unwrap()).frame(),
        [&[0xff; 6], &plain.frame()[6..]].concat(),
        plain.clone().sized(200).fragments(1, 64).remove(0),
    ] {
        assert_eq!(filter.verdict(&frame), "dropped: total-connections of web");
    }
    assert_eq!(filter.filter.judge(Framing::Ip, &plain.ip()).unwrap(), Fate::Dropped);
}
