//! What `replay` predicts, and how it reports that.

use std::{
    io::IoSliceMut,
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, recvmsg, setsockopt,
    sockopt::{RcvBufForce, ReceiveTimestampns},
};
use rig::{
    Family, Home, Host, Network, Packet, address, eventually, rule,
    traffic::{Echo, Wire},
};
use socket2::{Domain, Socket, Type};

use crate::{
    ECHO,
    replay_files::{Frames, assert_notes, counts, mixed, paced, pcap, query, replay, report},
};

const HOST: &str = "--host 198.18.0.1";

/// Holds all of a host's traffic, with the kernel's timestamps, until it is read.
struct Recorder(Socket);

impl Recorder {
    fn new(host: &Host) -> Self {
        let every_protocol = i32::from((nix::libc::ETH_P_ALL as u16).to_be());
        let socket = host
            .run(|| Socket::new(Domain::PACKET, Type::RAW, Some(every_protocol.into())).unwrap());
        setsockopt(&socket, RcvBufForce, &(128 << 20)).unwrap();
        setsockopt(&socket, ReceiveTimestampns, &true).unwrap();
        Self(socket)
    }

    fn next(&self) -> Option<(Duration, Vec<u8>)> {
        let (mut frame, mut control) = (vec![0; 1514], vec![0; 64]);
        let mut parts = [IoSliceMut::new(&mut frame)];
        let (socket, flags) = (self.0.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
        let message = recvmsg::<()>(socket, &mut parts, Some(&mut control), flags).ok()?;
        let Some(ControlMessageOwned::ScmTimestampns(time)) = message.cmsgs().unwrap().next()
        else {
            panic!("a frame has no timestamp");
        };
        let length = message.bytes;
        Some((time.into(), frame[..length].to_vec()))
    }

    fn finish(self) -> Frames {
        let frames: Frames = std::iter::from_fn(|| self.next()).collect();
        // Until the kernel has switched timestamps on, a frame gets the time at which it is read.
        let start = frames.iter().map(|it| it.0).min().unwrap();
        frames.into_iter().map(|(time, frame)| (time.saturating_sub(start), frame)).collect()
    }
}

#[test]
fn a_recording_of_a_live_flood_predicts_the_live_drops_and_leaves_the_agent_alone() {
    const SENT: u64 = 20_000;
    // The rule names no port, so the server's answers must not make replies of the flood.
    let policy = rule("udp", "protocol = \"udp\"\nper-source.packets = \"2000/s burst 500\"");
    let network = Network::default();
    let home = Home::new(&network.server, &policy);
    let (_agent, echo) = (home.start(), Echo::new(&network.server, ECHO));
    let (recorder, wire) = (Recorder::new(&network.clients), Wire::new(&network.clients));
    let [flooder, client] = [2, 3].map(|n| address(Family::V4, n));
    let start = Instant::now();
    for n in 0..SENT as u32 {
        std::thread::sleep((Duration::from_micros(100) * n).saturating_sub(start.elapsed()));
        wire.send(&Packet::udp(if n % 100 == 0 { client } else { flooder }, 999, ECHO).frame());
    }
    eventually("every packet has met its fate", || {
        echo.received(flooder) + echo.received(client) + home.packets("dropped") == SENT
    });
    let live = home.packets("dropped");

    std::fs::write(home.path().join("capture"), pcap(&recorder.finish())).unwrap();
    let found = home.json(&format!("replay capture --policy policy.toml {HOST}"));
    let predicted = counts(&found)[2];
    println!("{live} dropped live, and {predicted} in the replay");
    assert!(live > 1000 && predicted.abs_diff(live) * 50 <= live, "{predicted} for {live}");
    assert_eq!(found["sources"]["top"][0]["address"], flooder.to_string());
    assert_eq!(found["sources"]["top"][0]["dropped"], predicted);
    assert_eq!(home.packets("dropped"), live);
}

#[test]
fn replies_pass_once_the_host_is_named() {
    let answer = Packet::udp(address(Family::V4, 2), 53, 40_000);
    let stranger = Packet::udp(address(Family::V4, 3), 53, 40_000);
    // The question is larger than a test run of the egress program can be.
    let packets = [answer.clone().reversed().sized(9000), answer, stranger];
    let capture = pcap(&paced(3, 10, |n| packets[n as usize].frame()));
    let policy = rule("reflection", "source-ports = 53\naction = \"drop\"");

    let found = report(&capture, &policy, HOST);
    assert_eq!((counts(&found), &found["sent"]), ([3, 2, 1], &1.into()));
    assert_eq!(found["stats"]["reasons"]["reply"]["passed"]["packets"], 1);
    let found = report(&capture, &policy, "");
    assert_eq!(counts(&found), [3, 1, 2]);
    assert_notes(&found, "--host");
}

#[test]
fn a_recorded_handshake_proves_its_source_and_challenges_are_noted() {
    let tcp = |n, port, flags| Packet::tcp(address(Family::V4, n), port, 80, flags);
    let handshake = [
        tcp(2, 9, Packet::SYN).numbered(10, 0),
        tcp(2, 9, Packet::SYN | Packet::ACK).reversed().numbered(500, 11),
        tcp(2, 9, Packet::ACK).numbered(11, 501),
    ];
    let mut frames = paced(3, 1_000_000, |n| handshake[n as usize].frame());
    frames.extend(mixed([
        paced(10_000, 5000, |n| tcp(100 + n, 9, Packet::SYN).frame()),
        paced(20, 10, |n| tcp(2, 100 + n as u16, Packet::SYN).frame()),
    ]));
    let policy = rule("web", "protocol = \"tcp\"\ntotal.connections = \"100/s\"");
    let found = report(&pcap(&frames), &policy, HOST);
    assert!(counts(&found)[2] > 9500);
    assert_notes(&found, "a recorded client cannot answer");
    // The report starts with the sources that lost something, and has room for 1,000.
    let losers = found["sources"]["top"].as_array().unwrap();
    assert!(losers.iter().all(|it| it["address"] != "198.18.0.2"));
}

fn flooder_and_client() -> Vec<u8> {
    pcap(&mixed([paced(1000, 1000, |_| query(2).frame()), paced(10, 10, |_| query(3).frame())]))
}

#[test]
fn against_names_who_is_treated_differently() {
    let policies = [("old", "block = \"198.18.0.2\""), ("new", "block = \"198.18.0.3\"")];
    let run = |flags| {
        replay(&flooder_and_client(), &policies, &format!("--policy old --against new {flags}"))
            .ok()
    };
    let found = run("--json").json();
    assert_eq!(counts(&found), [1010, 10, 1000]);
    assert_eq!([&found["changed"], &found["against"]["dropped"]], [1010, 10]);
    let text = run("").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in ["dropped block-list 1000", "198.18.0.3 10 10 passed 10 dropped"] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn observe_mode_drops_nothing_and_shows_who_would_lose() {
    let policy = rule("dns", "from = \"198.18.0.2\"\naction = \"drop\"\nmode = \"observe\"");
    let found = report(&flooder_and_client(), &format!("block = \"198.18.0.3\"\n{policy}"), "");
    assert_eq!((counts(&found), &found["would_drop"]), ([1010, 0, 10], &1000.into()));
    assert_eq!(found["sources"]["top"][0]["would_drop"], 1000);
}

#[test]
fn the_heavy_source_stands_out_among_more_sources_than_are_tracked() {
    let frames = paced(300_000, 100_000, |n| query(if n % 100 == 0 { 2 } else { 9 + n }).frame());
    let sources = &report(&pcap(&frames), "", "")["sources"];
    assert_eq!(sources["estimated"], true);
    assert_eq!(sources["top"][0]["address"], "198.18.0.2");
    assert_eq!(sources["top"][0]["packets"], 3000);
}
