//! Attacks on a set clock.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, SystemTime},
};

use filter_common::{
    protocol::{TCP, UDP},
    verdict::{Reason, Verdict},
};

use super::*;
use crate::{
    capture::{Frame, Link},
    home::Home,
    insight::Interval,
    policy::{Incidents, Policy, Source},
    samples::{Cause, Decider, SampledPacket},
    stats::Traffic,
};

struct Clock {
    now: SystemTime,
    tracker: Tracker,
    policy: Policy,
}

fn address(n: u32) -> IpAddr {
    (0x0a00_0000 + n).to_be_bytes().into()
}

/// It passes, and stands for `weight` packets.
fn packet(source: u32, source_port: u16, port: u16, length: u32, weight: u32) -> SampledPacket {
    SampledPacket {
        time: Duration::ZERO,
        weight,
        cause: Arc::new(Cause {
            verdict: Verdict::Passed,
            reason: Reason::NoRule,
            by: Decider::Nobody,
        }),
        source: SocketAddr::new(address(source), source_port),
        destination: SocketAddr::new(address(1), port),
        protocol: UDP,
        length,
        ttl: 50,
        tcp_flags: None,
        icmp_type: None,
        is_later_fragment: false,
        opens_connection: false,
    }
}

fn segment(source: u32, flags: u8, weight: u32) -> SampledPacket {
    let packet = packet(source, fastrand::u16(..), 443, 60, weight);
    SampledPacket { protocol: TCP, tcp_flags: Some(flags), opens_connection: flags == 2, ..packet }
}

fn dropped(mut packet: SampledPacket) -> SampledPacket {
    let cause =
        Cause { verdict: Verdict::Dropped, reason: Reason::TotalPackets, by: Decider::Nobody };
    packet.cause = Arc::new(cause);
    packet
}

fn forged() -> u32 {
    fastrand::u32(1000..1_001_000)
}

/// 20 players, of whom the first is 20 times as busy as the others.
fn players() -> Vec<SampledPacket> {
    (0..39)
        .map(|n| packet(100 + n.max(19) - 19, 40_000, 8303, fastrand::u32(60..200), 10))
        .collect()
}

impl Clock {
    fn after_peace(usual: fn() -> Vec<SampledPacket>) -> Self {
        fastrand::seed(1);
        let policy = Policy::parse(&Source::built_in(), Duration::from_millis(4)).unwrap().policy;
        let now = humantime::parse_rfc3339("2027-01-31T08:00:00Z").unwrap();
        let mut clock = Self { now, tracker: Tracker::new(), policy };
        assert!(clock.run(60, usual).is_empty());
        clock
    }

    fn run(&mut self, seconds: u32, mut packets: impl FnMut() -> Vec<SampledPacket>) -> Vec<Event> {
        let mut second = |_| {
            self.now += Duration::from_secs(1);
            let packets = packets();
            let traffic = |it: &SampledPacket| Traffic {
                packets: it.weight.into(),
                bytes: (it.weight * it.length).into(),
            };
            let moved = packets.iter().map(|it| (it.cause.clone(), traffic(it))).collect();
            let second = Second {
                end: self.now,
                interval: Interval { seconds: 1.0, moved },
                packets,
                hellos: Vec::new(),
            };
            self.tracker.record(second, &self.policy.alerts)
        };
        (0..seconds).flat_map(&mut second).collect()
    }

    /// Ten seconds of 1,000 samples each beside the `usual` traffic, and then peace.
    fn attacked(
        usual: fn() -> Vec<SampledPacket>,
        sample: impl Fn(u32) -> SampledPacket,
    ) -> Incident {
        let mut clock = Self::after_peace(usual);
        clock.run(10, || (0..1000).map(&sample).chain(usual()).collect());
        match clock.run(40, usual).pop() {
            Some(Event::Ended(incident, _)) => *incident,
            _ => panic!("no incident has ended"),
        }
    }
}

#[test]
fn heavy_sources_are_named_among_forged_ones_and_a_busy_client_is_not() {
    for treat in [dropped, |it| it] {
        let incident = Clock::attacked(players, |n| {
            treat(packet(
                if n < 100 { 10 + n % 5 } else { forged() },
                fastrand::u16(..),
                8303,
                100,
                10,
            ))
        });
        let mut named: Vec<_> =
            incident.summary.sources.iter().map(|it| it.address.first()).collect();
        named.sort();
        assert_eq!(named, (10..15).map(address).collect::<Vec<_>>());
        let Summary { started_at, ended_at, targets, peak, .. } = &incident.summary;
        assert_eq!(
            (&**started_at, ended_at.as_deref()),
            ("2027-01-31T08:01:00Z", Some("2027-01-31T08:01:10Z"))
        );
        assert_eq!(
            (&targets[..], peak.packets_per_second),
            (&["10.0.0.1:udp/8303".to_owned()][..], 10_000.0)
        );
        assert_eq!(incident.rates.points.len(), 10);
        assert!(incident.summary.senders(3).ends_with("many or forged sources"));
        assert_eq!(incident.known_clients.map(|it| (it.count, it.passed_share)), Some((20, 1.0)));
    }
}

#[test]
fn only_an_attack_that_is_refused_raises_an_alert() {
    let flood = |_| packet(forged(), 1, 9, 100, 10);
    assert!(!Clock::attacked(players, flood).alerted);
    assert!(Clock::attacked(players, |n| dropped(flood(n))).alerted);
}

#[test]
fn a_flood_across_ports_or_addresses_has_a_wider_target() {
    let spread = |addresses| {
        let incident = Clock::attacked(players, |_| {
            let destination =
                SocketAddr::new(address(fastrand::u32(1..=addresses)), fastrand::u16(..));
            SampledPacket { destination, ..packet(forged(), 123, 0, 468, 10) }
        });
        incident.summary.targets
    };
    assert_eq!([spread(1), spread(200)], [["10.0.0.1"], ["10.0.0.0/24"]]);
}

#[test]
fn the_signature_takes_every_reflector_and_spares_the_players() {
    let incident = Clock::attacked(players, |n| {
        let (port, length) = [(123, 468), (1900, fastrand::u32(300..400))][n as usize % 2];
        packet(forged(), port, 8303, length, 10)
    });
    let signature = incident.signature.unwrap();
    assert_eq!(
        (signature.attack_share, signature.real_share, signature.separates),
        (1.0, Some(0.0), true)
    );
    assert_eq!(
        signature.rule("r"),
        "[[rule]]\nname = \"r\"\nprotocol = \"udp\"\nto = [\"10.0.0.1\"]\nsource-ports = [123, 1900]\nports = [8303]\n\
         length = [\"300-468\"]\naction = \"drop\"\n"
    );
}

#[test]
fn no_rule_separates_what_looks_like_the_clients_unless_its_ttl_does() {
    let like_players = |ttl| {
        let copy = |_| SampledPacket {
            ttl,
            ..packet(forged(), fastrand::u16(..), 8303, fastrand::u32(60..200), 10)
        };
        Clock::attacked(players, copy).signature.unwrap()
    };
    assert!(!like_players(50).separates);
    assert!(like_players(240).separates && !like_players(240).suits_flowspec());

    // SYNs are few among a server's packets, and it cannot do without them.
    let uploads = || vec![segment(100, 2, 1), segment(100, 16, 5000)];
    let signature =
        Clock::attacked(uploads, |_| dropped(segment(forged(), 2, 10))).signature.unwrap();
    assert!(signature.real_share < Some(0.01) && !signature.separates);
}

#[test]
fn a_lasting_rise_that_passes_becomes_the_usual() {
    let mut clock = Clock::after_peace(players);
    let events = clock.run(9000, || vec![packet(7, 1, 9, 100, 9000)]);
    assert!(matches!(events[..], [Event::Began, Event::Ended(..)]));
}

#[test]
fn a_week_of_pulses_stays_within_the_size_and_then_the_age() {
    let (folder, mut clock) = (tempfile::tempdir().unwrap(), Clock::after_peace(Vec::new));
    let archive = Archive::of(&Home::new(Some(folder.path())).unwrap());
    let mut limits = Incidents { max_size: 500_000, ..Incidents::default() };
    let size = || {
        let files = fs::read_dir(folder.path().join("incidents")).unwrap();
        files.map(|it| it.unwrap().metadata().unwrap().len()).sum::<u64>()
    };
    let link = Link { interface: "eth0".to_owned(), is_bare_ip: false };
    let frames =
        vec![Frame { time: 0, link, length: 60, bytes: vec![0; 42], comment: String::new() }; 100];
    let mut last = String::new();
    for n in 0..7 * 24 * 6 {
        clock.run(5, || vec![dropped(packet(forged(), 1, 9, 100, 9000))]);
        let [Event::Ended(incident, _)] = &clock.run(595, Vec::new)[..] else {
            panic!("pulse {n} has not ended")
        };
        archive.save(incident, &frames, &limits, clock.now).unwrap();
        let (address, rule, start) = (address(n).into(), "r".to_owned(), Some(clock.now));
        let ban = LoggedBan {
            address,
            rule,
            offence: 1,
            new_connections_only: false,
            start,
            end: clock.now,
        };
        archive.log_bans(&[ban], &limits, clock.now).unwrap();
        assert!(size() <= limits.max_size);
        last.clone_from(&incident.summary.id);
    }
    assert_eq!(archive.incidents().unwrap().next_back().unwrap().summary.id, last);
    assert!(archive.incidents().unwrap().count() > 12);

    limits.keep_for.0 = Duration::from_hours(1);
    archive.prune(&limits, clock.now, "").unwrap();
    assert_eq!(archive.incidents().unwrap().count(), 6);
    limits.max_size = 0;
    archive.prune(&limits, clock.now, "").unwrap();
    archive.save(&Incident::default(), &frames, &limits, clock.now).unwrap();
    assert_eq!(size(), 0);
}

#[test]
fn a_month_long_attack_has_no_more_points_than_a_short_one() {
    let mut incident = Incident::default();
    (0..2_600_000).for_each(|second| incident.rates.record(second, Point::default()));
    assert!((120..=240).contains(&incident.rates.points.len()));
}
