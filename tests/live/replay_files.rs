//! Writes captures, and runs `floodwall replay` on them.

use std::{fs, time::Duration};

use rig::{Family, Home, Host, Packet, Ran, address};
use serde_json::Value;

pub const ETHERNET: u16 = 1;
const START: Duration = Duration::from_hours(55 * 365 * 24);

/// Frames and their times since the start.
pub type Frames = Vec<(Duration, Vec<u8>)>;

/// `count` frames at `rate` a second.
pub fn paced(count: u32, rate: u32, frame: impl Fn(u32) -> Vec<u8>) -> Frames {
    (0..count).map(|n| (Duration::from_secs(n.into()) / rate, frame(n))).collect()
}

pub fn mixed(parts: impl IntoIterator<Item = Frames>) -> Frames {
    let mut frames: Frames = parts.into_iter().flatten().collect();
    frames.sort_by_key(|it| it.0);
    frames
}

/// A query to the server's port 53 from IPv4 client `n`.
pub fn query(n: u32) -> Packet {
    Packet::udp(address(Family::V4, n), 40_000, 53)
}

pub fn pcap(frames: &Frames) -> Vec<u8> {
    pcap_with(ETHERNET, u32::MAX, frames)
}

pub fn pcap_with(link_type: u16, snap_length: u32, frames: &Frames) -> Vec<u8> {
    let header = [0xa1b2_c3d4, 0x0004_0002, 0, 0, snap_length, link_type.into()];
    let mut file = header.map(u32::to_le_bytes).concat();
    for (time, frame) in frames {
        let (time, length) = (START + *time, frame.len() as u32);
        let kept = length.min(snap_length);
        let header = [time.as_secs() as u32, time.subsec_micros(), kept, length];
        file.extend(header.map(u32::to_le_bytes).concat());
        file.extend(&frame[..kept as usize]);
    }
    file
}

/// A big-endian section with one interface, whose clock ticks 1,024 times a second.
pub fn pcapng(link_type: u16, frames: &Frames) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], data: &[u8]| {
        let mut body: Vec<_> = words.iter().flat_map(|it| it.to_be_bytes()).collect();
        body.extend(data);
        body.resize(body.len().next_multiple_of(4), 0);
        let length = (body.len() as u32 + 12).to_be_bytes();
        [&kind.to_be_bytes()[..], &length, &body, &length].concat()
    };
    let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1 << 16, u32::MAX, u32::MAX], &[]);
    file.extend(block(1, &[u32::from(link_type) << 16, 0, 0x0009_0001, 0x8a << 24, 0], &[]));
    file.extend(block(0x7777, &[1, 2, 3], &[]));
    for (time, frame) in frames {
        let (ticks, length) = (((START + *time) * 1024).as_secs(), frame.len() as u32);
        file.extend(block(6, &[0, (ticks >> 32) as u32, ticks as u32, length, length], frame));
    }
    file
}

/// Runs `replay capture` in a folder that holds `capture` and these policies.
pub fn replay(capture: &[u8], policies: &[(&str, &str)], arguments: &str) -> Ran {
    let host = Host::default();
    let home = Home::new(&host, "");
    fs::write(home.path().join("capture"), capture).unwrap();
    policies.iter().for_each(|(name, text)| home.write(name, text));
    home.try_cli(&format!("replay capture {arguments}"))
}

#[track_caller]
pub fn report(capture: &[u8], policy: &str, arguments: &str) -> Value {
    replay(capture, &[("policy", policy)], &format!("--json --policy policy {arguments}"))
        .ok()
        .json()
}

/// A report's `packets`, `passed` and `dropped`.
pub fn counts(report: &Value) -> [u64; 3] {
    ["packets", "passed", "dropped"].map(|key| report[key].as_u64().unwrap())
}

#[track_caller]
pub fn assert_notes(report: &Value, text: &str) {
    assert!(report["notes"].to_string().contains(text), "no {text:?} in {}", report["notes"]);
}
