//! Limits that all sources share, and who is served first when one runs short.

use std::thread;

use rig::{Caller, Family, Offline, Packet, address, rule};

use crate::{millis, seconds, web, web_rule};

mod every_kernel {
    use super::*;

    #[test]
    fn a_total_is_one_bucket_for_both_families_and_never_touches_open_connections() {
        let filter = web("total.connections = \"10/s\"\nchallenge = false");
        let caller = |n| Caller::new(address(Family::ALL[n as usize % 2], n), 1);
        assert_eq!((2..50).filter(|&n| filter.passes(&caller(n).syn())).count(), 10);
        assert_eq!(filter.verdict(&caller(50).syn()), "dropped: total-connections of web");
        assert!(caller(2).finish(&filter));
        assert_eq!(filter.admitted(&caller(3).ack().frame(), 100), 100);
    }
}

#[test]
fn totals_on_packets_and_bytes_hold_their_rate() {
    for (limit, reason) in [("packets = \"1000/s\"", "packets"), ("bytes = \"100KB/s\"", "bytes")] {
        let mut filter = Offline::new(&rule("udp", &format!("total.{limit}")));
        let from = |n| Packet::udp(address(Family::V4, n), 1, 53).sized(100).frame();
        assert_eq!((0..1500).filter(|&n| filter.passes(&from(n))).count(), 1000);
        assert_eq!(filter.verdict(&from(0)), format!("dropped: total-{reason} of udp"));
        let mut admitted = 0;
        for tick in 0..1250 {
            filter.advance(millis(4));
            admitted += filter.admitted(&from(tick), 10);
        }
        assert!((4900..=5000).contains(&admitted), "{limit}: {admitted}");
    }
}

#[test]
fn a_total_is_exact_across_cpus_and_refunds_what_it_refuses() {
    let limits = "per-source.packets = \"100/h burst 30000\"\ntotal.packets = \"100/h burst 700\"";
    let mut filter = Offline::new(&rule("udp", limits));
    let frame = Packet::udp(address(Family::V4, 2), 1, 53).frame();
    let admitted: usize = thread::scope(|scope| {
        let (filter, frame) = (&filter, &frame);
        let flood = |cpu| {
            scope.spawn(move || {
                rig::pin_to_cpu(cpu);
                filter.admitted(frame, 5000)
            })
        };
        [flood(0), flood(1)].map(|it| it.join().unwrap()).iter().sum()
    });
    assert_eq!(admitted, 700);
    filter.reload(&rule("udp", &limits.replace("100/h burst 700", "1000000/s")));
    assert_eq!(filter.admitted(&frame, 30_000), 29_300);
}

#[test]
fn a_total_keeps_its_debt_through_a_reload_unless_it_changes() {
    let total = |burst| web_rule(&format!("total.connections = \"1/h burst {burst}\""));
    let mut filter = Offline::new(&total(5));
    let syn = Caller::new(address(Family::V4, 2), 1).syn();
    assert_eq!(filter.admitted(&syn, 9), 5);
    filter.reload(&(rule("first", "ports = 22\naction = \"pass\"") + &total(5)));
    assert_eq!(filter.admitted(&syn, 9), 0);
    filter.reload(&total(6));
    assert_eq!(filter.admitted(&syn, 9), 6);
}

/// Makes `count` sources from number 1000 on proven, and lets the total refill.
fn prove(filter: &mut Offline, family: Family, count: u32) {
    for n in 0..count {
        filter.advance(millis(20));
        assert!(Caller::new(address(family, 1000 + n), 1).connect(filter));
    }
    filter.advance(seconds(5));
}

#[test]
fn a_floods_first_moment_leaves_room_for_clients_that_have_come_only_once() {
    for family in Family::ALL {
        let mut filter = web("total.connections = \"300/s\"");
        prove(&mut filter, family, 20);
        for step in 0..20 {
            for n in 0..500 {
                filter.passes(&Caller::new(address(family, 10_000 + step * 500 + n), 1).syn());
            }
            assert!(filter.passes(&Caller::new(address(family, 1000 + step), 2).syn()), "{step}");
            filter.advance(millis(7));
        }
    }
}

#[test]
fn in_a_crowd_returning_clients_and_a_proxy_are_all_served_at_the_ceiling() {
    for family in Family::ALL {
        let proxy = address(family, 9);
        let limits = "per-source.connections = \"5/s\"\ntotal.connections = \"100/s\"\n\
                      ban = { after = 3, within = \"10s\", for = \"1m\" }";
        let mut filter = Offline::new(&format!("proxies = \"{proxy}\"\n{}", web_rule(limits)));
        prove(&mut filter, family, 200);
        let (mut admitted, mut is_served) = (0, false);
        for ms in 0..10_000 {
            filter.advance(millis(1));
            // Each newcomer tries up to five times.
            if ms % 5 == 0 || !is_served {
                is_served = Caller::new(address(family, 5000 + ms / 5), ms as u16).connect(&filter);
                admitted += u32::from(is_served);
            }
            if ms % 50 == 0 {
                assert!(
                    filter.passes(&Caller::new(address(family, 1000 + ms / 50), 2).syn()),
                    "{ms}"
                );
                assert!(filter.passes(&Caller::new(proxy, 2).syn()), "{ms}");
                admitted += 2;
            }
        }
        assert!((1000..=1100).contains(&admitted), "{admitted}");
        assert_eq!(filter.filter.bans(&filter.policy).unwrap(), []);
    }
}

#[test]
fn newcomers_get_a_fifth_when_proven_sources_alone_exceed_the_ceiling() {
    for family in Family::ALL {
        for (newcomers_every, expected) in [(100, 90..=90), (5, 170..=200)] {
            let mut filter = web("total.connections = \"100/s\"");
            prove(&mut filter, family, 100);
            let (mut proven, mut new) = (0, 0);
            for ms in 0..10_000 {
                filter.advance(millis(1));
                proven += u32::from(
                    filter.passes(&Caller::new(address(family, 1000 + ms % 100), 2).syn()),
                );
                if ms >= 1000 && ms % newcomers_every == 0 {
                    new += u32::from(Caller::new(address(family, 5000 + ms), 1).connect(&filter));
                }
            }
            assert!(expected.contains(&new), "{new}");
            assert!((1050..=1100).contains(&(proven + new)), "{proven} + {new}");
        }
    }
}

#[test]
fn open_connections_and_new_ones_outrank_a_flood_of_acks_and_resets() {
    for family in Family::ALL {
        let mut filter = web("total.packets = \"500/s\"");
        let open = Caller::new(address(family, 2), 1);
        assert!(open.connect(&filter));
        let mut flood = 0;
        for ms in 0..4000 {
            filter.advance(millis(1));
            for n in 0..5 {
                // Some of it claims the open connection's own address and ports.
                let forged = if n == 0 { open } else { Caller::new(address(family, 9000 + ms), 1) };
                let flags = [Packet::ACK, Packet::RST, Packet::RST | Packet::ACK][ms as usize % 3];
                flood += u32::from(filter.passes(&forged.packet(flags).numbered(ms, ms).frame()));
            }
            if ms % 100 == 0 {
                assert_eq!(filter.admitted(&open.ack().frame(), 10), 10, "{ms}");
                assert!(
                    ms < 200 || Caller::new(address(family, 100 + ms), 1).connect(&filter),
                    "{ms}"
                );
            }
        }
        assert!((1500..=2020).contains(&flood), "{flood}");
    }
}

#[test]
fn in_a_retry_storm_each_device_is_held_to_its_share_and_another_is_served_at_once() {
    for family in Family::ALL {
        let mut filter =
            web("per-source.connections = \"2/s burst 4\"\ntotal.connections = \"200/s\"");
        let mut admitted = [0; 25];
        for round in 0..200 {
            filter.advance(millis(25));
            for (device, n) in admitted.iter_mut().zip(10..) {
                *device += u32::from(Caller::new(address(family, n), round).connect(&filter));
            }
        }
        assert_eq!(admitted, [13; 25]);
        assert!(filter.passes(&Caller::new(address(family, 99), 1).syn()));
    }
}

/// The model is one plain token bucket: whatever the mix of ranks, no stretch of time may admit
/// more than it would.
#[test]
fn no_mix_of_ranks_lifts_the_ceiling() {
    const RATE: u64 = 50;
    let mut random = fastrand::Rng::with_seed(1);
    for burst in [1, 7, 50] {
        let proxy = address(Family::V4, 9);
        let limit = format!("total.connections = \"{RATE}/s burst {burst}\"");
        let mut filter = Offline::new(&format!("proxies = \"{proxy}\"\n{}", web_rule(&limit)));
        let (mut thousandths, mut admitted) = (burst * 1000, 0);
        for step in 0..6000 {
            let pause = if random.u16(..500) == 0 { 900 } else { random.u64(..3) };
            filter.advance(millis(pause));
            thousandths = (thousandths + pause * RATE).min(burst * 1000);
            let caller = |n| Caller::new(address(Family::V4, n), step);
            let passed = match random.u8(..8) {
                0 => filter.passes(&caller(9).syn()),
                1..4 => caller(random.u32(100..400)).connect(&filter),
                _ => filter.passes(&caller(random.u32(100..100_000)).syn()),
            };
            if passed {
                thousandths = thousandths.checked_sub(1000).expect("the ceiling was lifted");
                admitted += 1;
            }
        }
        assert!(admitted > 200, "{admitted}");
    }
}
