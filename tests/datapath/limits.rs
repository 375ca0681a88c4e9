//! Step 6: the buckets.

use std::{net::IpAddr, sync::Barrier, thread, time::Duration};

use rig::{Family, Offline, Packet, address, rule};

use crate::seconds;

fn limited(limits: &str) -> Offline {
    Offline::new(&rule("r", &format!("per-source = {{ {limits} }}")))
}

/// Each of two CPUs sends `count` frames at the same moment. Returns how many pass.
fn from_both_cpus(filter: &Offline, frames: &[Vec<u8>], count: usize) -> usize {
    let start = Barrier::new(2);
    thread::scope(|scope| {
        let senders = [0, 1].map(|cpu| {
            let start = &start;
            scope.spawn(move || {
                rig::pin_to_cpu(cpu);
                start.wait();
                frames.iter().cycle().take(count).filter(|frame| filter.passes(frame)).count()
            })
        });
        senders.map(|sender| sender.join().unwrap()).iter().sum()
    })
}

#[test]
fn admitted_is_burst_plus_rate_times_time_from_both_cpus() {
    const STEPS: u32 = 20;
    let micros = Duration::from_micros;
    let mut filter = Offline::new("");
    let mut random = fastrand::Rng::with_seed(1);
    // The rate and the burst are in packets of the given length.
    for (limit, length, rate, burst, step) in [
        ("packets = \"1/min burst 5\"", 100, 1.0 / 60.0, 5.0, seconds(150)),
        ("connections = \"600/min burst 100\"", 100, 10.0, 100.0, seconds(3)),
        ("packets = \"777/s\"", 100, 777.0, 777.0, micros(300_000)),
        ("packets = \"1000000/s burst 20000\"", 100, 1e6, 20_000.0, micros(4000)),
        ("bytes = \"1Mbit/s\"", 125, 1000.0, 1000.0, micros(400_000)),
        ("bytes = \"1Gbit/s burst 2.5MB\"", 100, 1.25e6, 25_000.0, micros(4000)),
        ("bytes = \"100Gbit/s burst 250MB\"", 2500, 5e6, 100_000.0, micros(2000)),
    ] {
        filter.reload(&rule("r", &format!("per-source = {{ {limit} }}")));
        for family in Family::ALL {
            let syn = |_| {
                Packet::tcp(address(family, 2), random.u16(..), 80, Packet::SYN)
                    .sized(length)
                    .frame()
            };
            let frames: Vec<_> = (0..64).map(syn).collect();
            #[expect(clippy::cast_sign_loss, reason = "the table's numbers are positive")]
            let more_than = |packets: f64| packets as usize * 2 / 3 + 2;
            let per_step = rate * step.as_secs_f64();

            let mut admitted = from_both_cpus(&filter, &frames, more_than(burst));
            for _ in 0..STEPS {
                filter.advance(step);
                admitted += from_both_cpus(&filter, &frames, more_than(per_step));
            }
            let expected = burst + per_step * f64::from(STEPS);
            assert!(
                (admitted as f64 / expected - 1.0).abs() < 0.002,
                "{limit}: {admitted}, not {expected}"
            );
        }
    }
}

#[test]
fn two_cpus_that_meet_a_new_source_together_share_one_bucket() {
    let filter = limited("packets = \"1/min burst 1\"");
    let frames: Vec<_> =
        (0..5000).map(|n| Packet::udp(address(Family::V4, n), 1, 2).frame()).collect();
    assert_eq!(from_both_cpus(&filter, &frames, frames.len()), frames.len());
}

#[test]
fn a_packet_that_loses_the_race_for_its_last_bucket_spends_nothing() {
    let filter = limited("packets = \"1/min burst 4\", connections = \"1/min burst 2\"");
    let frames = |flags, each| {
        (0..3000)
            .flat_map(|n| vec![Packet::tcp(address(Family::V4, n), 1, 2, flags).frame(); each])
            .collect::<Vec<_>>()
    };
    assert_eq!(from_both_cpus(&filter, &frames(Packet::SYN, 3), 9000), 6000);
    assert_eq!(frames(Packet::ACK, 4).iter().filter(|frame| filter.passes(frame)).count(), 6000);
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_refused_packet_spends_nothing() {
        let filter = limited("packets = \"10/s\", bytes = \"64KB/s\", connections = \"2/s\"");
        for family in Family::ALL {
            let packet =
                |flags, length| Packet::tcp(address(family, 2), 1, 2, flags).sized(length).frame();
            assert_eq!(filter.admitted(&packet(Packet::SYN, 100), 50), 2);
            assert_eq!(
                filter.verdict(&packet(Packet::SYN, 100)),
                "dropped: per-source-connections of r"
            );
            assert_eq!(filter.admitted(&packet(Packet::ACK, 30_000), 50), 2);
            assert_eq!(
                filter.verdict(&packet(Packet::ACK, 30_000)),
                "dropped: per-source-bytes of r"
            );
            assert_eq!(filter.admitted(&packet(Packet::ACK, 100), 50), 6);
            assert_eq!(
                filter.verdict(&packet(Packet::ACK, 100)),
                "dropped: per-source-packets of r"
            );
        }
    }
}

#[test]
fn verdicts_match_a_naive_token_bucket() {
    let mut filter = limited(
        "packets = \"50/s burst 20\", bytes = \"100KB/s burst 64KB\", connections = \"10/s burst 5\"",
    );
    // In thousandths, so that a millisecond adds a whole number.
    let (rates, bursts) = ([50, 100_000, 10], [20_000, 64_000_000, 5000]);
    let mut tokens = [bursts; 6];
    let mut random = fastrand::Rng::with_seed(1);
    for step in 0..20_000 {
        let millis = if random.u8(..) == 0 { 2000 } else { random.u64(..4) };
        filter.advance(Duration::from_millis(millis));
        for own in &mut tokens {
            *own = std::array::from_fn(|i| bursts[i].min(own[i] + rates[i] * millis));
        }

        let (source, length, is_syn) = (random.usize(..6), random.u64(60..9000), random.bool());
        let costs = [1000, length * 1000, u64::from(is_syn) * 1000];
        let admitted = tokens[source].iter().zip(costs).all(|(&held, cost)| held >= cost);
        if admitted {
            tokens[source] = std::array::from_fn(|i| tokens[source][i] - costs[i]);
        }
        let flags = if is_syn { Packet::SYN } else { Packet::ACK };
        let packet = Packet::tcp(address(Family::ALL[source % 2], source as u32), 1, 2, flags);
        assert_eq!(filter.passes(&packet.sized(length as usize).frame()), admitted, "step {step}");
    }
}

#[test]
fn a_connection_is_a_syn_without_an_ack_whatever_the_other_flags() {
    let filter = limited("connections = \"1/min burst 1\"");
    let packet = |flags| Packet::tcp(address(Family::V4, 2), 1, 2, flags).frame();
    assert!(filter.passes(&packet(Packet::SYN)));
    for flags in 0..32 {
        assert_eq!(
            filter.passes(&packet(flags)),
            flags & (Packet::SYN | Packet::ACK) != Packet::SYN,
            "{flags:05b}"
        );
    }
}

#[test]
fn a_source_is_an_address_or_a_64_unless_the_rule_says_otherwise() {
    let shares = |keys: &str, pairs: &[(&str, &str, bool)]| {
        let mut filter = Offline::new(&rule("r", &format!("per-source.packets = \"1/s\"\n{keys}")));
        for &(first, second, shared) in pairs {
            filter.advance(seconds(1));
            let frame = |source: &str| Packet::udp(source.parse::<IpAddr>().unwrap(), 1, 2).frame();
            assert!(filter.passes(&frame(first)));
            assert_eq!(
                filter.passes(&frame(second)),
                !shared,
                "{first} and {second} with {keys:?}"
            );
        }
    };
    shares(
        "",
        &[
            ("198.18.0.2", "198.18.0.3", false),
            ("2001:db8::1", "2001:db8::ffff:0:0:1", true),
            ("2001:db8::1", "2001:db8:0:1::1", false),
            ("198.18.0.2", "c612:2::", false),
        ],
    );
    shares(
        "source-prefix = { ipv4 = 24, ipv6 = 128 }",
        &[
            ("198.18.0.2", "198.18.0.255", true),
            ("198.18.0.2", "198.18.1.2", false),
            ("2001:db8::1", "2001:db8::2", false),
        ],
    );
}

#[test]
fn a_packet_larger_than_the_burst_passes_a_full_bucket() {
    let filter = limited("bytes = \"1KB/s\"");
    assert_eq!(
        filter.admitted(
            &Packet::tcp(address(Family::V4, 2), 1, 2, Packet::ACK).sized(65_000).frame(),
            3
        ),
        1
    );
}

#[test]
fn a_flooder_stays_limited_while_ten_tables_of_spoofed_sources_arrive() {
    const TABLE: u32 = 4096;
    let mut filter = Offline::new(&format!("tables.buckets = {TABLE}"));
    let mut fresh = 100..;
    // The flooder's limit with its rate and burst, the spoofed sources' limit, and their packets.
    for (limit, rate, burst, other, each) in [
        ("1000/s burst 100", 1000, 100, None, 1),
        ("1000/s burst 100", 1000, 100, Some("1/min burst 1"), 1),
        ("1000/s burst 100", 1000, 100, Some("1/h burst 3"), 5),
        ("10/s burst 1", 10, 1, Some("1/h burst 1"), 1),
    ] {
        for family in Family::ALL {
            // New names give new buckets, and the wait empties the table.
            let name = fresh.start.to_string();
            let other = other.map_or(String::new(), |it| {
                rule("slow", &format!("ports = 2\nper-source.packets = \"{it}\""))
            });
            filter.reload(&(other + &rule(&name, &format!("per-source.packets = \"{limit}\""))));
            filter.advance(Duration::from_hours(4));

            let flood = Packet::udp(address(family, 2), 1, 1).frame();
            let mut admitted = filter.admitted(&flood, 2 * burst);
            for _ in 0..1000 {
                for n in fresh.by_ref().take(TABLE as usize / 100 + 1) {
                    assert!(
                        filter.admitted(&Packet::udp(address(family, n), 1, 2).frame(), each) > 0,
                        "a newcomer inherited a debt"
                    );
                }
                filter.advance(Duration::from_millis(1));
                admitted += filter.admitted(&flood, 10);
            }
            assert_eq!(admitted, burst + rate, "{limit}, {family:?}");
        }
    }
}
