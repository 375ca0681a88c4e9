//! The ban ladder.

use std::net::IpAddr;

use floodwall::{bans::Ban, policy::PrefixLengths};
use rig::{Caller, Family, Offline, Packet, address, rule};

use crate::{millis, seconds, web, web_rule};

const LADDER: &str = "ban = { after = 20, within = \"10s\", for = [\"1m\", \"10m\", \"1h\"] }";
const CONNECTIONS: &str = "per-source.connections = \"5/s burst 10\"";
const BANNED: &str = "dropped: banned of web";

fn ladder() -> Offline {
    web(&format!("{CONNECTIONS}\n{LADDER}"))
}

/// Real connections, as fast as they can be made.
fn hammer(filter: &Offline, source: IpAddr, attempts: u16) {
    (0..attempts).for_each(|port| _ = Caller::new(source, 1000 + port).connect(filter));
}

fn bans(filter: &Offline) -> Vec<Ban> {
    filter.filter.bans(&filter.policy).unwrap()
}

/// Checks that an offence leads to a ban of this many seconds, and waits it out.
#[track_caller]
fn offend(filter: &mut Offline, source: IpAddr, length: u64) {
    let syn = Caller::new(source, 1).syn();
    hammer(filter, source, 29);
    assert_eq!(filter.verdict(&syn), "dropped: per-source-connections of web");
    assert_eq!(filter.verdict(&syn), BANNED);
    filter.advance(millis(length * 1000 - 1));
    assert_eq!(filter.verdict(&syn), BANNED);
    filter.advance(millis(1));
    assert!(filter.passes(&syn));
    filter.advance(seconds(1));
}

mod every_kernel {
    use super::*;

    #[test]
    fn each_offence_gives_a_longer_ban_until_it_is_forgiven() {
        let mut filter = ladder();
        for family in Family::ALL {
            for length in [60, 600, 3600, 3600] {
                offend(&mut filter, address(family, 2), length);
            }
            filter.advance(seconds(23 * 3600));
            offend(&mut filter, address(family, 2), 3600);
            filter.advance(seconds(24 * 3600));
            assert_eq!(bans(&filter), []);
            offend(&mut filter, address(family, 2), 60);
        }
    }
}

#[test]
fn a_ban_earned_by_syns_covers_only_that_sources_syns_to_that_rule() {
    let other = rule("other", &format!("{CONNECTIONS}\n{LADDER}"));
    let filter = Offline::new(&(web_rule(&format!("{CONNECTIONS}\n{LADDER}")) + &other));
    for family in Family::ALL {
        let source = address(family, 2);
        hammer(&filter, source, 30);
        assert_eq!(filter.verdict(&Caller::new(source, 1).syn()), BANNED);
        assert!(filter.passes(&Caller::new(source, 1000).ack().frame()));
        assert!(filter.passes(&Packet::tcp(source, 1, 22, Packet::SYN).frame()));
        assert!(Caller::new(address(family, 3), 1).connect(&filter));
    }
    let mut listed: Vec<_> =
        bans(&filter).iter().map(|it| format!("{} {}", it.rule, it.source)).collect();
    listed.sort();
    assert_eq!(listed, ["web 198.18.0.2", "web 2001:db8:0:2::/64"]);
}

#[test]
fn refusals_that_are_spread_over_longer_than_the_window_ban_nobody() {
    let mut filter = ladder();
    for _ in 0..10 {
        hammer(&filter, address(Family::V4, 2), 29);
        filter.advance(seconds(10) + millis(1));
    }
    assert_eq!(bans(&filter), []);
}

#[test]
fn forged_syns_do_not_get_a_busy_customer_banned() {
    let mut filter = web(&format!("{CONNECTIONS}\nper-source.packets = \"100/s\"\n{LADDER}"));
    for family in Family::ALL {
        let customer = |port| Caller::new(address(family, 2), port);
        assert!((0..7).all(|port| customer(port).connect(&filter)));
        for step in 0..1000 {
            filter.advance(millis(20));
            if step % 20 == 0 {
                customer(100 + step).connect(&filter);
            }
            let forged = customer(10_000 + step);
            if filter.admitted(&forged.syn(), 10) > 0 {
                filter.send(&forged.syn_ack());
            }
            filter.admitted(&forged.packet(Packet::ACK).frame(), 10);
            assert!(filter.passes(&customer(0).ack().frame()), "the open connection suffered");
        }
    }
    assert_eq!(bans(&filter), []);
}

#[test]
fn on_a_packet_limit_only_a_connections_own_packets_earn_a_ban() {
    let filter = web(&format!("per-source.packets = \"50/s\"\n{LADDER}"));
    for family in Family::ALL {
        let caller = Caller::new(address(family, 2), 1);
        assert!(caller.connect(&filter));
        for forged in [
            caller.syn(),
            caller.packet(Packet::ACK).frame(),
            Caller { port: 2, ..caller }.ack().frame(),
        ] {
            filter.admitted(&forged, 200);
        }
        assert_eq!(filter.admitted(&caller.ack().frame(), 68), 49);
        assert_eq!(filter.verdict(&caller.ack().frame()), "dropped: per-source-packets of web");
        assert_eq!(filter.verdict(&caller.ack().frame()), BANNED);
        assert_eq!(filter.verdict(&caller.syn()), BANNED);
    }
}

#[test]
fn udp_is_banned_where_the_rule_accepts_spoofing() {
    let keys = "protocol = \"udp\"\nper-source.packets = \"5/s\"\n\
                ban = { after = 3, within = \"1s\", for = \"1m\", spoofable = true }";
    let filter = Offline::new(&rule("dns", keys));
    for family in Family::ALL {
        let query = Packet::udp(address(family, 2), 1, 53).frame();
        assert_eq!(filter.admitted(&query, 8), 5);
        assert_eq!(filter.verdict(&query), "dropped: banned of dns");
    }
}

#[test]
fn bytes_wider_limits_allowed_sources_and_observe_mode_ban_nobody() {
    let source = address(Family::V6, 2);
    let generous =
        "per-source = { connections = \"1000/s\", packets = \"100/s\", bytes = \"64KB/s\" }";
    for policy in [
        web_rule(&format!("{generous}\nper-subnet.connections = \"5/s\"\n{LADDER}")),
        web_rule(&format!("{generous}\ntotal.connections = \"5/s\"\n{LADDER}")),
        web_rule(&format!("per-source = {{ packets = \"1000/s\", bytes = \"64KB/s\" }}\n{LADDER}")),
        format!("allow = \"{source}\"\n{}", web_rule(&format!("{CONNECTIONS}\n{LADDER}"))),
        web_rule(&format!("{CONNECTIONS}\n{LADDER}\nmode = \"observe\"")),
    ] {
        let filter = Offline::new(&policy);
        hammer(&filter, source, 100);
        filter.admitted(&Caller::new(source, 1000).ack().sized(1400).frame(), 300);
        assert_eq!(bans(&filter), [], "{policy}");
    }
}

#[test]
fn bans_outlive_a_changed_limit_and_can_be_lifted_and_restored() {
    let mut filter = ladder();
    let sources = Family::ALL.map(|family| address(family, 2));
    for source in sources {
        offend(&mut filter, source, 60);
    }
    sources.iter().for_each(|&source| hammer(&filter, source, 30));
    filter.reload(&web_rule(&format!("per-source.connections = \"9/s\"\n{LADDER}")));
    let saved = bans(&filter);

    let lifted = PrefixLengths::SOURCE.around(sources[1]);
    assert_eq!(
        filter.filter.remove_bans(&filter.policy, |it| it.source == lifted).unwrap().len(),
        1
    );
    assert_eq!(sources.map(|it| filter.passes(&Caller::new(it, 1).syn())), [false, true]);

    let mut rebooted = ladder();
    rebooted.filter.restore_bans(&rebooted.policy, &saved).unwrap();
    rebooted.advance(seconds(500));
    assert_eq!(sources.map(|it| rebooted.passes(&Caller::new(it, 1).syn())), [false, false]);
    rebooted.advance(seconds(101));
    sources.iter().for_each(|&source| offend(&mut rebooted, source, 3600));
}

#[test]
fn a_ban_storm_keeps_the_latest_bans_in_a_table_that_does_not_grow() {
    let keys = "per-source.packets = \"1/h burst 1\"\n\
                ban = { after = 1, within = \"1s\", for = \"1h\", spoofable = true }";
    let mut filter = Offline::new(&format!("tables.bans = 64\n{}", rule("all", keys)));
    for n in 0..2000 {
        filter.advance(millis(1));
        let frame = Packet::udp(address(Family::V4, n), 1, 53).frame();
        assert_eq!(filter.admitted(&frame, 2), 1);
    }
    let kept = bans(&filter);
    assert_eq!(kept.len(), 64);
    assert!(kept.iter().all(|ban| ban.source.first() > address(Family::V4, 1000)));
}
