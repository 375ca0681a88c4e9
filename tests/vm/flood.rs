//! The highest rate of a live flood into the virtio card at which real requests are still answered.
//! It is a measurement, which `cargo xtask bench virtio` runs.

use std::{
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use rig::{
    Family, Packet,
    crowd::{self, Flooding, client, forged},
};

use crate::server::{ON_UPLINK, POLICY, Server};

const GOAL: f64 = 0.99;
const STEP: Duration = Duration::from_secs(6);
const REQUESTS_PER_SECOND: u32 = 40;
/// Less than TCP waits before it repeats a packet, so that a lost SYN counts.
const PATIENCE: Duration = Duration::from_millis(900);
const LOWEST: u32 = 1000;
/// Each halves the distance between the last rate that was borne and the first that was not.
const REFINEMENTS: u32 = 2;

/// Both filters get the same rule. That of nftables is in its earliest hook.
struct Flood {
    name: &'static str,
    nftables: &'static str,
    floodwall: &'static str,
    packet: fn(u32, &mut Rng) -> Packet,
}

const FLOODS: [Flood; 2] = [
    Flood {
        name: "Forged UDP, which a rule drops",
        nftables: "meta l4proto udp drop",
        floodwall: "protocol = \"udp\"\naction = \"drop\"",
        packet: |n, random| Packet::udp(forged(Family::V4, n), random.u16(1024..), 4000),
    },
    Flood {
        name: "SYNs from 16 addresses, each limited to 10 a second",
        nftables: "tcp flags & (syn | ack) == syn update @seen { ip saddr limit rate over 10/second } drop",
        floodwall: "protocol = \"tcp\"\nper-source.connections = \"10/s burst 5\"",
        packet: |n, random| {
            Packet::tcp(forged(Family::V4, n % 16), random.u16(1024..), 80, Packet::SYN)
        },
    },
];

pub fn highest_rates(server: &Server) {
    let _web = server.serve_the_crowd();
    println!("\nPackets a second at which 99% of requests are answered\n");
    println!("| Flood | No filter | nftables | floodwall |\n|---|--:|--:|--:|");
    for flood in &FLOODS {
        server.sh("systemctl stop floodwall");
        let unfiltered = highest_rate(server, flood);

        let undo = server.undo("nft delete table netdev flood");
        server.sh(&format!(
            "nft 'add table netdev flood
                  add set netdev flood seen {{ type ipv4_addr; flags dynamic; timeout 1m; }}
                  add chain netdev flood in {{ type filter hook ingress device eth0 priority 0; }}
                  add rule netdev flood in {}'",
            flood.nftables
        ));
        let nftables = highest_rate(server, flood);
        drop(undo);

        server.write(POLICY, &format!("{ON_UPLINK}\n{}", rig::rule("flood", flood.floodwall)));
        server.sh("systemctl start floodwall");
        let ours = highest_rate(server, flood);
        println!("| {} | {unfiltered} | {nftables} | {ours} |", flood.name);
    }
}

fn highest_rate(server: &Server, flood: &Flood) -> String {
    let (mut borne, mut failed, mut refinements) = (0, None, 0);
    while refinements <= REFINEMENTS {
        let rate = failed.map_or(LOWEST.max(2 * borne), |it: u32| it.midpoint(borne));
        let (kept_up, answered) = play(server, flood, rate);
        if answered < GOAL {
            failed = Some(rate);
        } else if kept_up < 0.9 {
            return format!("over {:.0}, the sender's limit", kept_up * f64::from(rate));
        } else {
            borne = rate;
        }
        refinements += u32::from(failed.is_some());
    }
    borne.to_string()
}

/// Returns the share of its rate that the flood kept up, and that of the requests which were answered.
fn play(server: &Server, flood: &Flood, rate: u32) -> (f64, f64) {
    let (mut random, packet) = (Rng::new(), flood.packet);
    let flooding = Flooding::start(&server.outside, rate, move |n| packet(n, &mut random));
    thread::sleep(Duration::from_millis(500));
    let (start, source) = (Instant::now(), || -> IpAddr {
        client(Family::V4, fastrand::u32(..4096), fastrand::u32(..4000))
    });
    let answers: Vec<_> = thread::scope(|scope| {
        let visit = |due: Duration| {
            thread::sleep(due.saturating_sub(start.elapsed()));
            scope.spawn(|| server.answers(source(), PATIENCE))
        };
        let times = crowd::random_times(&mut Rng::new(), REQUESTS_PER_SECOND, STEP);
        let visits: Vec<_> = times.into_iter().map(visit).collect();
        visits.into_iter().map(|it| it.join().unwrap()).collect()
    });
    let answered = answers.iter().filter(|&&it| it).count();
    (flooding.finish(), answered as f64 / answers.len() as f64)
}
