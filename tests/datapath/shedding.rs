//! Once a total refuses strangers within one tick, a shorter path refuses the rest, and nobody else.

use rig::{Caller, Family, Offline, Packet, address, rule};

use crate::{
    millis, seconds,
    sessions::{PORT, Peer, service},
    web,
};

/// Leaves the clock in a tick in which the last of many forged frames were refused.
fn flood(filter: &mut Offline, frame: impl Fn(u32) -> Vec<u8>) {
    // What a CPU has last refused is its own.
    rig::pin_to_cpu(0);
    for tick in 0..3 {
        filter.advance(millis(400));
        let passed = (0..300).filter(|n| filter.passes(&frame(10_000 + 300 * tick + n))).count();
        assert!(passed < 200, "{passed}");
    }
}

mod every_kernel {
    use super::*;

    #[test]
    fn sessions_and_proven_sources_pass_right_after_a_refused_datagram() {
        for family in Family::ALL {
            let mut filter = service("total.packets = \"100/s\"");
            let (player, proven) = (Peer::new(family, 1), Peer::new(family, 2));
            filter.filter.note_proven(&filter.policy, &[proven.0]).unwrap();
            for _ in 0..8 {
                assert!(player.exchange(&filter));
                filter.advance(millis(1100));
            }
            let forged = |n| Packet::udp(Peer::new(family, n).0, 1, PORT).frame();
            flood(&mut filter, forged);
            for peer in [player, proven] {
                (0..3).for_each(|n| assert!(!filter.passes(&forged(100 + n))));
                assert!(peer.sends(&filter, vec![1; 20]));
            }
            assert_eq!(filter.verdict(&forged(200)), "dropped: total-packets of udp");
        }
    }
}

#[test]
fn open_connections_and_answered_challenges_pass_right_after_a_refused_segment() {
    for family in Family::ALL {
        let caller = |n| Caller::new(address(family, n), 1);
        let mut filter = web("total.packets = \"100/s\"");
        assert!(caller(2).connect(&filter));
        filter.advance(seconds(5));
        flood(&mut filter, |n| caller(n).ack().frame());
        assert!(filter.passes(&caller(2).ack().frame()));

        let mut filter = web("total.connections = \"100/s\"");
        flood(&mut filter, |n| caller(n).syn());
        assert_eq!(filter.verdict(&caller(4).syn()), "dropped: challenged of web");
        assert!(caller(3).connect(&filter));
    }
}

#[test]
fn a_refusal_says_nothing_of_a_shorter_packet_another_destination_or_a_new_policy() {
    let forged = |n, size| Packet::udp(Peer::new(Family::V4, n).0, 1, PORT).sized(size);
    let mut filter = service("total.bytes = \"100KB/s\"");
    flood(&mut filter, |n| forged(n, 1400).frame());
    assert!(filter.passes(&forged(1, 64).frame()));

    let mut filter = service("per-destination.packets = \"100/s\"");
    flood(&mut filter, |n| forged(n, 64).frame());
    assert!(filter.passes(&forged(1, 64).to(address(Family::V4, 9)).frame()));
    assert!(!filter.passes(&forged(2, 64).frame()));
    for rate in [200, 300] {
        filter.reload(&rule("udp", &format!("per-destination.packets = \"{rate}/s\"")));
    }
    assert!(filter.passes(&forged(3, 64).frame()));
}

/// The flood has by then written every word of the summaries, which rule these senders out.
#[test]
fn whoever_becomes_known_in_mid_flood_is_no_stranger_from_then_on() {
    const SMALL: &str = "tables = { proven-sources = 256, sessions = 256, accepted-flows = 256 }";
    for family in Family::ALL {
        let policy = format!("{SMALL}\n{}", rule("all", "total.packets = \"100/s\""));
        let mut filter = Offline::new(&policy);
        let forged = |n| Peer::new(family, n).0;
        let datagram = |n| Packet::udp(forged(n), 1, PORT);
        flood(&mut filter, |n| datagram(n).frame());
        filter.filter.note_proven(&filter.policy, &[forged(1)]).unwrap();
        let answered = datagram(2);
        while !filter.passes(&answered.frame()) {
            filter.advance(millis(10));
        }
        filter.send(&answered.clone().reversed().frame());
        for known in [datagram(1), answered] {
            flood(&mut filter, |n| datagram(n).frame());
            assert!(filter.passes(&known.frame()));
        }

        let caller = |n| Caller::new(forged(n), 1);
        flood(&mut filter, |n| caller(n).ack().frame());
        assert!(caller(3).finish(&filter));
        flood(&mut filter, |n| caller(n).ack().frame());
        assert!(filter.passes(&caller(3).ack().frame()));
    }
}
