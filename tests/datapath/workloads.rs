//! Ordinary workloads lose nothing under the built-in policy.

use std::{net::IpAddr, time::Duration};

use rig::{Family, Offline, Packet, address};

const GIGABIT: f64 = 1e9;
/// The preamble, the checksum and the gap, which a frame takes on the wire besides itself.
const OVERHEAD: usize = 24;
const TICK: Duration = Duration::from_millis(4);

struct Workload {
    name: &'static str,
    /// Sent in turn, again and again.
    frames: Vec<Vec<u8>>,
    bits_per_second: f64,
}

fn workloads(peer: IpAddr) -> Vec<Workload> {
    let udp = |port, length| Packet::udp(peer, 40_000, port).sized(length);
    let segment = |length| Packet::tcp(peer, 40_000, 443, Packet::ACK).sized(length).frame();
    let nfs = |id| udp(2049, 32_900).fragments(id, 1432);
    let calls = (0..200).map(|call| udp(10_000 + 2 * call, 200).frame()).collect();
    // At the rate below, that is about 70 connections a second.
    let page = |n: u16| {
        let syn = Packet::tcp(peer, 20_000 + n, 443, Packet::SYN).frame();
        [vec![syn], vec![segment(500); 20], vec![segment(72); 100], vec![udp(53, 90).frame(); 2]]
            .concat()
    };
    let at = |bits_per_second, name, frames| Workload { name, frames, bits_per_second };
    vec![
        at(GIGABIT, "bulk TCP", vec![segment(1500)]),
        at(GIGABIT, "a WireGuard VPN", vec![udp(51_820, 1480).frame(), udp(51_820, 140).frame()]),
        at(GIGABIT, "an IPsec VPN", vec![Packet::raw(peer, 50).sized(600).frame()]),
        at(GIGABIT, "a VXLAN overlay of small packets", vec![udp(4789, 114).frame()]),
        at(GIGABIT, "an HTTP/3 upload", vec![udp(443, 1280).frame()]),
        at(GIGABIT, "NFS over UDP", (0..50).flat_map(nfs).collect()),
        at(GIGABIT, "the same, last fragments first", (0..50).flat_map(nfs).rev().collect()),
        at(GIGABIT, "large pings", vec![Packet::ping(peer, 1).sized(1500).frame()]),
        at(2e7, "200 calls through one trunk", calls),
        at(1.4e7, "an office behind one address", (0..100).flat_map(page).collect()),
    ]
}

#[test]
fn none_loses_a_packet() {
    for family in Family::ALL {
        let mut filter = Offline::new("builtin-rules = true");
        for Workload { name, frames, bits_per_second } in workloads(address(family, 2)) {
            // A gigabit's second is long enough to use up the burst of any limit that touches it.
            let seconds = if bits_per_second < GIGABIT { 20 } else { 1 };
            let (mut frames, mut bits) = (frames.iter().cycle(), 0.0);
            for _ in 0..seconds * 250 {
                filter.advance(TICK);
                bits += bits_per_second * TICK.as_secs_f64();
                while bits > 0.0 {
                    let frame = frames.next().unwrap();
                    bits -= ((frame.len() + OVERHEAD) * 8) as f64;
                    assert!(filter.passes(frame), "{name}, {family:?}: {}", filter.verdict(frame));
                }
            }
        }
    }
}
