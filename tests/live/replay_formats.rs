//! The captures that `replay` reads, sound and damaged.

use std::{fs, io::Write, process::Stdio, time::Duration};

use rig::{Family, Home, Host, Packet, Ran, address, real_data, rule, tagged};
use serde_json::Value;

use crate::replay_files::{
    ETHERNET, Frames, assert_notes, counts, paced, pcap, pcap_with, pcapng, query, replay, report,
};

fn limit(limit: &str) -> String {
    rule("limited", &format!("ports = 53\nper-source.{limit}"))
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs shared/data beside the checkout")]
fn every_real_capture_replays_with_its_packet_count_and_passes_its_own_suggestion() {
    let manifest = rig::captures::manifest();
    let captures: Vec<_> = manifest.iter().filter(|it| it["kind"] == "capture").collect();
    assert!(captures.len() >= 14);
    for entry in captures {
        let capture = fs::read(real_data(entry["file"].as_str().unwrap())).unwrap();
        let suggested = replay(&capture, &[], "--suggest");
        if suggested.code != Some(0) {
            assert!(suggested.stderr.contains("--host") && suggested.stdout.is_empty());
        }
        let (packets, found) = (&entry["packets"], report(&capture, &suggested.stdout, ""));
        assert_eq!([&found["packets"], &found["passed"]], [packets; 2], "{entry}");
        assert_eq!([&found["cut_off"], &found["unjudged"]], [&Value::from(false), &0.into()]);
    }
}

#[test]
fn every_link_type_is_read_in_both_families_and_both_formats() {
    let link_header = |link_type: u16, family: Family| {
        let is_v4 = family == Family::V4;
        let ether_type: &[u8] = if is_v4 { &[0x08, 0] } else { &[0x86, 0xdd] };
        match link_type {
            ETHERNET => tagged(&[&[0; 12], ether_type].concat(), 1),
            113 => [&[0; 14], ether_type].concat(),
            276 => [ether_type, &[0; 18]].concat(),
            0 => vec![if is_v4 { 2 } else { 30 }, 0, 0, 0],
            108 => vec![0, 0, 0, if is_v4 { 2 } else { 24 }],
            _ => Vec::new(),
        }
    };
    let mut joined = Vec::new();
    for link_type in [ETHERNET, 113, 276, 0, 108, 101] {
        let frames = paced(4, 100, |n| {
            let (family, port) = (Family::ALL[n as usize % 2], [53, 54][n as usize / 2]);
            [link_header(link_type, family), Packet::udp(address(family, 2), 9, port).ip()].concat()
        });
        joined.extend([pcap_with(link_type, 9999, &frames), pcapng(link_type, &frames)].concat());
    }
    let found = report(&joined, &rule("dns", "ports = 53\naction = \"drop\""), "");
    assert_eq!(counts(&found), [48, 24, 24]);
    assert_eq!(found["stats"]["reasons"]["rule-drop"]["dropped"]["packets"], 24);
    assert_eq!(found["stats"]["reasons"]["within-limits"]["passed"]["packets"], 24);
}

#[test]
fn a_pipe_is_read_on_the_captures_own_clock_however_it_is_chopped() {
    let host = Host::default();
    let home = Home::new(&host, &limit("packets = \"1/s burst 10\""));
    let mut command = home.command("--json replay - --policy policy.toml");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = host.spawn(&mut command);
    let mut pipe = child.stdin.take().unwrap();
    let capture = pcapng(ETHERNET, &paced(2401, 4, |_| query(2).frame()));
    capture.chunks(7).for_each(|chunk| pipe.write_all(chunk).unwrap());
    drop(pipe);
    let found = Ran::from(child.wait_with_output().unwrap()).ok().json();
    assert_eq!(counts(&found), [2401, 610, 1791]);
}

#[test]
fn a_snapped_packet_is_charged_its_whole_length_unless_its_headers_are_cut() {
    let frames = paced(100, 1_000_000, |_| query(2).sized(1000).frame());
    let policy = limit("bytes = \"64KB/s\"");
    assert_eq!(counts(&report(&pcap_with(ETHERNET, 42, &frames), &policy, "")), [100, 64, 36]);

    let found = report(&pcap_with(ETHERNET, 36, &frames), &policy, "");
    assert_eq!(counts(&found), [100, 100, 0]);
    assert_notes(&found, "100 packets cut inside the headers");
}

#[test]
fn timestamps_that_jump_neither_starve_a_client_nor_free_a_flooder() {
    let mut frames = paced(2000, 200, |n| query(if n % 20 == 0 { 3 } else { 2 }).frame());
    frames[..1000].iter_mut().for_each(|it| it.0 += Duration::from_hours(1));
    frames[1501].0 += Duration::from_hours(99_999);
    let found = report(&pcap(&frames), &limit("packets = \"20/s\""), "");
    let [flooder, client] = [0, 1].map(|rank| counts(&found["sources"]["top"][rank]));
    assert_eq!(client, [100, 100, 0]);
    assert!((218..=220).contains(&flooder[1]), "{flooder:?}");
    assert_notes(&found, "2 packets with a timestamp out of line");
}

#[test]
fn a_merged_frame_spends_the_tokens_of_its_segments() {
    let segment = |family, port| Packet::tcp(address(family, 2), port, 53, Packet::ACK);
    // A SYN whose first four bytes after the fixed header announce segments of 8,960 bytes.
    let mut jumbo_syn = Packet::tcp(address(Family::V4, 3), 7, 53, Packet::SYN)
        .carrying(vec![2, 4, 0x23, 0x00])
        .frame();
    jumbo_syn[14 + 20 + 12] = 6 << 4;
    let jumbo = Packet::tcp(address(Family::V4, 3), 7, 53, Packet::ACK).sized(9000).frame();
    let mut frames: Frames = vec![(Duration::ZERO, jumbo_syn), (Duration::ZERO, jumbo)];
    for (family, payload) in [(Family::V4, 14_600), (Family::V6, 14_400)] {
        frames
            .extend(paced(5, 1_000_000, |_| segment(family, 9).carrying(vec![0; payload]).frame()));
    }
    let found = report(&pcap_with(ETHERNET, 96, &frames), &limit("packets = \"30/s\""), "");
    assert_eq!((counts(&found), &found["merged"]), ([12, 8, 4], &10.into()));
    assert_eq!(found["stats"]["passed"]["packets"], 2 + 30 + 30);
}

#[test]
fn a_capture_is_replayed_up_to_a_cut_or_damage_and_says_so() {
    let frames = paced(10, 10, |_| query(2).frame());
    let whole = pcapng(ETHERNET, &frames);
    replay(&whole[..whole.len() - 5], &[], "").ok().says("cut off; read 9 packets");

    let whole = pcap(&frames);
    let found = report(&whole[..whole.len() - 5], "", "");
    assert_eq!((counts(&found), &found["cut_off"]), ([9, 9, 0], &true.into()));
    let found = report(&[&whole[..], &vec![0xee; 3 << 20]].concat(), "", "");
    assert_notes(&found, &format!("damaged at byte {}; read 10 packets", whole.len()));
}

#[test]
fn what_cannot_be_read_is_named() {
    let frames = paced(1, 1, |_| query(2).frame());
    for (capture, cause) in [
        (pcap_with(127, 99, &frames), "link type 127 (IEEE 802.11 with radiotap)"),
        (pcapng(4321, &frames), "link type 4321"),
        (Vec::new(), "it is empty"),
        (vec![0x1f, 0x8b, 8, 0, 0], "zcat"),
        (b"12:00:00 IP 192.0.2.1 > 192.0.2.2".to_vec(), "neither pcap nor pcapng"),
    ] {
        replay(&capture, &[], "").fails_with(cause).says("cannot replay capture:");
    }
}

/// Sound packets of many kinds with some bytes changed, and some cut short.
fn mangled(random: &mut fastrand::Rng, count: u32) -> Frames {
    let mut seeds = Vec::new();
    for family in Family::ALL {
        let client = address(family, 2);
        for packet in [
            Packet::tcp(client, 9, 80, Packet::SYN).extras(2),
            Packet::tcp(client, 9, 80, Packet::ACK).sized(4000),
            Packet::udp(client, 9, 53).sized(4000),
            Packet::ping(client, 1),
        ] {
            seeds.extend([packet.frame(), packet.clone().reversed().frame()]);
            seeds.extend(packet.fragments(1, 2000).iter().map(|it| tagged(it, 1)));
        }
    }
    let mut frames = paced(count, 1000, |n| seeds[n as usize % seeds.len()].clone());
    for (_, frame) in &mut frames {
        for _ in 0..random.usize(..4) {
            let at = random.usize(12..frame.len().min(80));
            frame[at] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        if random.u8(..5) == 0 {
            frame.truncate(random.usize(1..80));
        }
    }
    frames
}

#[test]
fn mangled_packets_are_each_counted_once() {
    let capture = pcap_with(ETHERNET, 90, &mangled(&mut fastrand::Rng::with_seed(1), 100_000));
    let hosts = "--host 198.18.0.1,2001:db8:0:1::1";
    let [packets, passed, dropped] = counts(&report(&capture, "", hosts));
    assert!(packets == 100_000 && passed + dropped == packets && dropped > 1000);
    replay(&capture, &[], &format!("--suggest {hosts}")).ok().says("tcp-80");
}

#[test]
fn mangled_files_end_in_a_result_or_an_error() {
    let random = &mut fastrand::Rng::with_seed(2);
    let frames = paced(6, 10, |_| query(2).frame());
    let files = [pcap(&frames), pcapng(ETHERNET, &frames)];
    let outcomes = (0..2000).map(|round| {
        let mut file = files[round % 2].clone();
        for _ in 0..3 {
            let at = random.usize(..file.len());
            file[at] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        floodwall::replay::suggest(&file[..], &[]).is_ok()
    });
    assert!((1000..2000).contains(&outcomes.filter(|&is_read| is_read).count()));
}
