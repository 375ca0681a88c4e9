//! Step 6, last part: TLS hellos, by their server names.

use std::{cell::Cell, sync::Arc};

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use floodwall::{
    host::Framing,
    kernel::Fate,
    policy::{Action, canonical},
};
use rig::{
    Caller, Family, Offline, Packet, address,
    hello::{hello, record},
    tagged,
};

use crate::{seconds, web, web_rule};

const ONLY_GOOD: &str = "hostname = [{ match = \"good.example\", action = \"pass\" }, { match = \"*\", action = \"drop\" }]";
const SEGMENT: usize = 1400;

/// An open connection from a port that no other has had.
fn connect(filter: &Offline, family: Family, source: u32) -> Caller {
    thread_local!(static PORT: Cell<u16> = const { Cell::new(0) });
    let caller = Caller::new(address(family, source), PORT.replace(PORT.get().wrapping_add(1)));
    assert!(caller.connect(filter));
    caller
}

fn segment(caller: Caller, at: usize, data: &[u8]) -> Packet {
    caller
        .ack()
        .numbered(Caller::OWN_START + 1 + at as u32, Caller::SERVER_START + 1)
        .carrying(data.to_vec())
}

/// Sends the data in segments that end at the cuts. Returns whether the server got all of it.
fn arrives(filter: &Offline, caller: Caller, data: &[u8], cuts: &[usize]) -> bool {
    let edges: Vec<_> = [&[0], cuts, &[data.len()]].concat();
    let pieces = edges.windows(2).map(|it| segment(caller, it[0], &data[it[0]..it[1]]).frame());
    pieces.filter(|frame| !filter.passes(frame)).count() == 0
}

fn is_served(filter: &Offline, source: u32, name: &str) -> bool {
    arrives(
        filter,
        connect(filter, Family::V4, source),
        &hello(Some(name.as_bytes()), 1),
        &[SEGMENT],
    )
}

/// The verdict on a hello in one large segment.
fn verdict(filter: &Offline, caller: Caller, name: &str) -> String {
    filter.verdict(&segment(caller, 0, &hello(Some(name.as_bytes()), 1)).frame())
}

fn served(filter: &Offline, count: u32, visit: impl Fn(u32) -> (u32, String)) -> usize {
    (0..count).map(visit).filter(|(source, name)| is_served(filter, *source, name)).count()
}

fn packets(filter: &Offline, reason: &str) -> u64 {
    let verdicts = filter.stats().all.reasons.get(reason).copied().unwrap_or_default();
    verdicts.named().iter().map(|it| it.1.packets).sum()
}

/// The flags and the sequence number of the bare segment that the server gets for a frame.
#[track_caller]
fn stand_in(filter: &Offline, frame: &[u8]) -> (&'static str, u32) {
    let Fate::Replaced(new) = filter.judge(frame) else { panic!("the frame was not replaced") };
    let (old, new) =
        (SlicedPacket::from_ethernet(frame).unwrap(), SlicedPacket::from_ethernet(&new).unwrap());
    let (Some(TransportSlice::Tcp(before)), Some(TransportSlice::Tcp(tcp))) =
        (&old.transport, &new.transport)
    else {
        panic!("no TCP in {new:?}")
    };
    let checksum = match (&old.net, &new.net) {
        (Some(NetSlice::Ipv4(old)), Some(NetSlice::Ipv4(ip))) => {
            assert_eq!(
                ip.header().to_header().calc_header_checksum(),
                ip.header().header_checksum()
            );
            tcp.calc_checksum_ipv4(old.header().source(), old.header().destination())
        }
        (Some(NetSlice::Ipv6(old)), _) => {
            tcp.calc_checksum_ipv6(old.header().source(), old.header().destination())
        }
        _ => panic!("no IP in {new:?}"),
    };
    assert_eq!(
        (tcp.checksum(), tcp.payload(), new.vlan_ids()),
        (checksum.unwrap(), &[][..], old.vlan_ids())
    );
    assert_eq!(
        (tcp.source_port(), tcp.destination_port()),
        (before.source_port(), before.destination_port())
    );
    (
        if tcp.rst() { "reset" } else { "ack" },
        tcp.sequence_number().wrapping_sub(Caller::OWN_START + 1),
    )
}

#[test]
fn hellos_with_shuffled_extensions_are_read_wherever_they_are_cut() {
    let filter = web(ONLY_GOOD);
    let mut expected = 0;
    for seed in 0..6 {
        for (name, is_good) in
            [(Some(&b"GOOD.example"[..]), true), (Some(b"good.exampl3"), false), (None, false)]
        {
            let (data, family) = (hello(name, seed), Family::ALL[seed as usize % 2]);
            for cut in 1..data.len() {
                let arrived = arrives(&filter, connect(&filter, family, 2), &data, &[cut]);
                assert_eq!(arrived, is_good, "seed {seed}, {name:?}, cut at {cut}");
                expected += 1;
            }
        }
    }
    // Each was decided once, and by its name.
    assert_eq!(packets(&filter, "hello") + packets(&filter, "hostname-drop"), expected);
}

#[test]
fn so_are_hellos_in_tiny_pieces_that_overlap_and_repeat() {
    let (filter, mut random) = (web(ONLY_GOOD), fastrand::Rng::with_seed(1));
    for seed in 0..60 {
        let is_good = seed % 2 == 0;
        let data = hello(Some(if is_good { b"good.example" } else { b"evil.example" }), seed);
        let (caller, mut sent, mut is_whole) = (connect(&filter, Family::V4, 2), 0, true);
        while sent < data.len() {
            let start = sent - random.usize(..=sent.min(20));
            let end = (start + 1 + random.usize(..30)).min(data.len());
            is_whole &= filter.passes(&segment(caller, start, &data[start..end]).frame());
            sent = sent.max(end);
        }
        assert_eq!(is_whole, is_good, "seed {seed}");
    }
    assert_eq!((packets(&filter, "hello"), packets(&filter, "hostname-drop")), (30, 30));
}

#[test]
fn the_first_section_that_matches_agrees_with_a_linear_scan() {
    let (mut filter, mut random) = (web(ONLY_GOOD), fastrand::Rng::with_seed(1));
    let name = |random: &mut fastrand::Rng, labels: &[&str]| {
        (0..random.usize(1..5))
            .map(|_| labels[random.usize(..labels.len())])
            .collect::<Vec<_>>()
            .join(".")
    };
    for round in 0..12 {
        let sections = (0..random.usize(1..12)).map(|_| {
            let pattern = |_| match random.u8(..30) {
                0 => "*".to_owned(),
                1..12 => format!("*.{}", name(&mut random, &["a", "b", "AB"])),
                _ => name(&mut random, &["a", "b", "AB"]),
            };
            let patterns: Vec<_> = (0..3).map(pattern).collect();
            format!(
                "[[rule.hostname]]\nmatch = {patterns:?}\naction = \"{}\"\n",
                ["pass", "drop"][random.usize(..2)]
            )
        });
        filter.reload(&web_rule(&sections.collect::<String>()));
        for _ in 0..100 {
            let sent = name(&mut random, &["a", "B", "ab", "aB", "ba", ""])
                + ["", "", "a", "."][random.usize(..4)];
            if sent.is_empty() {
                continue;
            }
            let expected =
                match filter.policy.rules[0].limiting().unwrap().section_for(&canonical(&sent)) {
                    None => "passed: hello of web".to_owned(),
                    Some((_, it)) if it.action == Some(Action::Pass) => {
                        format!("passed: hello of web: {}", it.label)
                    }
                    Some((_, it)) => format!("dropped: hostname-drop of web: {}", it.label),
                };
            assert_eq!(
                verdict(&filter, connect(&filter, Family::V4, 2), &sent),
                expected,
                "round {round}: {sent}"
            );
        }
    }
}

#[test]
fn every_one_of_a_hundred_thousand_names_is_found() {
    let mut filter = web(
        "hostname = [{ match-file = \"unread\", action = \"pass\" }, { match = \"*\", action = \"drop\" }]",
    );
    let names = (0..100_000).map(|n| format!("shop{n}.example").parse().unwrap());
    filter.policy.hostnames_mut().next().unwrap().listed = names.collect::<Arc<_>>();
    filter.filter.publish(&filter.policy, &[]).unwrap();
    let passed = (0..110_000).filter(|n| {
        let (caller, name) = (
            Caller::new(address(Family::V4, 2 + (n >> 16)), *n as u16),
            format!("shop{n}.example"),
        );
        filter.passes(&caller.syn())
            && filter.passes(&segment(caller, 0, &rig::hello::short(&name)).frame())
    });
    assert!(passed.eq(0..100_000));
}

#[test]
fn a_flooded_name_starves_no_other_and_cannot_drain_the_total() {
    let mut filter = web(
        "total.handshakes = \"20/s\"\nhostname = [{ match = \"*.example\", each.handshakes = \"5/s\" }]",
    );
    assert_eq!(
        served(&filter, 200, |n| (
            2 + n,
            ["victim.example", "VICTIM.example."][n as usize % 2].to_owned()
        )),
        5
    );
    assert_eq!(served(&filter, 7, |_| (2, "other.example".to_owned())), 5);
    assert_eq!(served(&filter, 100, |n| (2, format!("random{n}.example"))), 10);
    assert_eq!(
        verdict(&filter, connect(&filter, Family::V6, 2), "new.example"),
        "dropped: total-handshakes of web"
    );
    // What the total refused spent nothing of its own bucket.
    assert_eq!(served(&filter, 20, |_| (2, "patient.example".to_owned())), 0);
    filter.advance(crate::millis(600));
    assert_eq!(served(&filter, 20, |_| (2, "patient.example".to_owned())), 5);
}

#[test]
fn a_section_limits_each_source_and_all_together_and_a_proxy_only_by_the_total() {
    let limits = "hostname = [{ match = \"*\", per-source.handshakes = \"3/s\", total.handshakes = \"12/s\" }]";
    let filter = Offline::new(&format!("proxies = \"198.18.0.9\"\n{}", web_rule(limits)));
    assert_eq!(served(&filter, 9, |n| (2, format!("n{n}.example"))), 3);
    assert_eq!(
        verdict(&filter, connect(&filter, Family::V4, 2), "a"),
        "dropped: per-source-handshakes of web: *"
    );
    assert_eq!(served(&filter, 20, |_| (9, "a.example".to_owned())), 9);
    assert_eq!(
        verdict(&filter, connect(&filter, Family::V4, 3), "a"),
        "dropped: total-handshakes of web: *"
    );
}

#[test]
fn a_retransmission_is_not_charged_and_later_data_is_no_hello() {
    let filter = web(&format!("total.handshakes = \"4/s\"\nunfollowed = \"drop\"\n{ONLY_GOOD}"));
    let (good, evil) = (hello(Some(b"good.example"), 1), hello(Some(b"evil.example"), 1));
    for first in [&good[..], b"GET / HTTP/1.1\r\n\r\n", b"CONNECT a:443 HTTP/1.1\r\n\r\n"] {
        let caller = connect(&filter, Family::V4, 2);
        assert!((0..3).all(|_| arrives(&filter, caller, first, &[9])));
        for _ in 0..2 {
            assert_eq!(
                filter.verdict(&segment(caller, first.len(), &evil).frame()),
                "passed: within-limits of web"
            );
            filter.send(&caller.ack().reversed().carrying(vec![1]).frame());
        }
    }
    assert_eq!(served(&filter, 9, |_| (2, "good.example".to_owned())), 3);
}

#[test]
fn data_that_the_server_never_took_hides_no_hello() {
    let filter = web(ONLY_GOOD);
    let caller = connect(&filter, Family::V4, 2);
    assert!(filter.passes(&segment(caller, 0, b"G").frame()));
    assert_eq!(verdict(&filter, caller, "evil.example"), "dropped: hostname-drop of web: *");

    // Good hellos with the wrong acknowledgement, far outside the window, and in a second SYN.
    for (flags, offset, acknowledgement) in
        [(Packet::ACK, 1, 7), (Packet::ACK, 1 << 20, Caller::SERVER_START + 1), (Packet::SYN, 0, 0)]
    {
        let caller = connect(&filter, Family::V4, 2);
        let decoy = caller.packet(flags).numbered(Caller::OWN_START + offset, acknowledgement);
        let decoy = decoy.carrying(hello(Some(b"good.example"), 1)).frame();
        assert_eq!(filter.verdict(&decoy), "passed: hello-unfollowed of web");
        assert_eq!(verdict(&filter, caller, "evil.example"), "dropped: hostname-drop of web: *");
    }

    // A good hello, sent before the SYN-ACK could have come.
    let caller = Caller::new(address(Family::V4, 3), 1);
    assert!(
        caller.knock(&filter) && arrives(&filter, caller, &hello(Some(b"good.example"), 1), &[])
    );
    assert!(caller.finish(&filter));
    assert_eq!(verdict(&filter, caller, "evil.example"), "dropped: hostname-drop of web: *");
}

#[test]
fn forged_hellos_take_no_tokens_from_real_clients() {
    let filter = web("total.handshakes = \"5/s\"\nunfollowed = \"5/s\"");
    for n in 100..200 {
        let caller = Caller::new(address(Family::V4, n), 1);
        caller.knock(&filter);
        if n % 2 == 0 {
            filter.send(&caller.syn_ack());
        }
        let guess = caller.ack().numbered(Caller::OWN_START + 1, 77).carrying(hello(Some(b"a"), 1));
        assert_eq!(filter.passes(&guess.frame()), n < 105);
    }
    assert_eq!(served(&filter, 9, |_| (2, "a".to_owned())), 5);
}

#[test]
fn a_hello_that_comes_with_its_syn_is_read() {
    let filter = web(ONLY_GOOD);
    for (port, name, expected) in [(1, "good.example", true), (2, "evil.example", false)] {
        let (caller, data) =
            (Caller::new(address(Family::V6, 2), port), hello(Some(name.as_bytes()), 2));
        let syn =
            caller.packet(Packet::SYN).numbered(Caller::OWN_START, 0).carrying(data[..50].to_vec());
        assert!(filter.passes(&syn.frame()));
        let taken = caller.packet(Packet::SYN | Packet::ACK).reversed();
        filter.send(&taken.numbered(Caller::SERVER_START, Caller::OWN_START + 51).frame());
        assert_eq!(filter.passes(&segment(caller, 50, &data[50..]).frame()), expected);
    }
    assert_eq!((packets(&filter, "hello"), packets(&filter, "hostname-drop")), (1, 1));
}

#[test]
fn hellos_that_cannot_be_followed_share_a_budget() {
    let mut filter = web(&format!("unfollowed = \"2/s\"\n{ONLY_GOOD}"));
    let whole = hello(Some(b"good.example"), 1);
    let records = [record(&whole[5..60]), record(&whole[60..])].concat();
    let after_alert = [&[0x15, 3, 1, 0, 2, 1, 90], &whole[..]].concat();
    let ways: [(&dyn Fn(Caller) -> _, _); 5] = [
        (&|it| segment(it, 0, &records).frame(), "hello-unfollowed-budget"),
        (&|it| segment(it, 0, &after_alert).frame(), "hello-unfollowed-budget"),
        (&|it| segment(it, SEGMENT, &whole[SEGMENT..]).frame(), "hello-deferred"),
        (&|it| segment(it, 0, &whole).fragments(it.port, 1000).swap_remove(0), "hello-deferred"),
        // Its SYN is not known.
        (
            &|it| segment(Caller::new(address(Family::V4, 3), it.port), 0, &whole).frame(),
            "hello-unfollowed-budget",
        ),
    ];
    for (way, refusal) in ways {
        filter.advance(seconds(1));
        let verdicts = [(); 3].map(|()| filter.verdict(&way(connect(&filter, Family::V4, 2))));
        let within = "passed: hello-unfollowed of web".to_owned();
        assert_eq!(verdicts, [within.clone(), within, format!("dropped: {refusal} of web")]);
    }
}

#[test]
fn beyond_the_budget_a_reordered_hello_gets_in_once_tcp_has_sent_it_again() {
    let filter = web(&format!("unfollowed = \"drop\"\n{ONLY_GOOD}"));
    let (caller, data) = (connect(&filter, Family::V4, 2), hello(Some(b"good.example"), 1));
    assert_eq!(filter.judge(&segment(caller, SEGMENT, &data[SEGMENT..]).frame()), Fate::Dropped);
    assert!(arrives(&filter, caller, &data, &[SEGMENT]));
}

#[test]
fn a_syn_flood_pushes_out_awaited_hellos_and_never_a_half_read_one() {
    let filter = Offline::new(&format!("tables.hellos = 64\n{}", web_rule(ONLY_GOOD)));
    let [awaited, half_read] = [(); 2].map(|()| connect(&filter, Family::V4, 2));
    let data = hello(Some(b"evil.example"), 1);
    assert!(filter.passes(&segment(half_read, 0, &data[..50]).frame()));
    let mut filter = filter;
    filter.advance(seconds(2));
    assert!((100..2000).all(|n| filter.passes(&Caller::new(address(Family::V4, n), 1).syn())));
    assert_eq!(
        filter.verdict(&segment(half_read, 50, &data[50..]).frame()),
        "dropped: hostname-drop of web: *"
    );
    assert_eq!(verdict(&filter, awaited, "evil.example"), "passed: hello-unfollowed of web");
}

/// The table has eight sets, so each note meets about two newcomers before its hello comes.
#[test]
fn a_flood_that_fills_the_table_within_a_second_leaves_most_new_connections_followed() {
    let filter = Offline::new(&format!("tables.hellos = 64\n{}", web_rule(ONLY_GOOD)));
    let mut sources = 100..;
    let mut flood = |count| {
        let mut syns = sources.by_ref().take(count).map(|n| Caller::new(address(Family::V4, n), 1));
        assert!(syns.all(|caller| filter.passes(&caller.syn())));
    };
    flood(500);
    let followed = (0..300).filter(|_| {
        let caller = connect(&filter, Family::V4, 2);
        flood(16);
        verdict(&filter, caller, "evil.example") == "dropped: hostname-drop of web: *"
    });
    // 77% are expected, and 14% if the newest note always made room.
    let followed = followed.count();
    assert!(followed > 170, "{followed}");
}

#[test]
fn observing_counts_a_refusal_once_and_changes_nothing() {
    let filter = web(&format!("mode = \"observe\"\n{ONLY_GOOD}"));
    let caller = connect(&filter, Family::V4, 2);
    assert_eq!(verdict(&filter, caller, "evil.example"), "would drop: hostname-drop of web: *");
    assert_eq!(verdict(&filter, caller, "evil.example"), "passed: within-limits of web");
}

mod every_kernel {
    use super::*;

    #[test]
    fn the_deciding_segment_becomes_a_reset_where_the_server_expects_data() {
        let mut filter = web(&format!("total.connections = \"1000/s\"\n{ONLY_GOOD}"));
        for (family, tags, extras) in [(Family::V4, 0, 0), (Family::V4, 2, 3), (Family::V6, 1, 2)] {
            let data = hello(Some(b"evil.example"), 1);
            let cut = data.windows(4).position(|it| it == b"evil").unwrap() + 2;
            let caller = connect(&filter, family, 2);
            let frame = |at: usize, end: usize| {
                tagged(&segment(caller, at, &data[at..end]).extras(extras).frame(), tags)
            };
            assert!(filter.passes(&frame(0, cut)));
            assert_eq!(stand_in(&filter, &frame(cut - 9, data.len())), ("reset", cut as u32));
            // No retransmission gets through, and the ACK has the server tell the client.
            assert_eq!(
                [(); 2].map(|()| stand_in(&filter, &frame(cut, data.len())).0),
                ["ack", "reset"]
            );
            assert!(arrives(
                &filter,
                connect(&filter, family, 2),
                &hello(Some(b"good.example"), 1),
                &[cut]
            ));
        }

        filter.filter.load(Framing::Ip).unwrap();
        let bare = segment(connect(&filter, Family::V6, 2), 0, &hello(None, 1)).ip();
        assert!(
            matches!(filter.filter.judge(Framing::Ip, &bare).unwrap(), Fate::Replaced(reset) if reset.len() == 60)
        );
    }
}
