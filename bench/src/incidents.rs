//! How well an incident describes five kinds of flood beside real clients.

use std::{
    net::IpAddr,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use fastrand::Rng;
use rig::{
    Family, Home, Network, Packet, address,
    crowd::{Flooding, client, forged},
    eventually, rule,
    traffic::{Background, Wire},
};

use crate::{
    report::{self, Targets},
    workloads,
};

const HEAVY: u32 = 5;

struct Flood {
    name: &'static str,
    /// A rule's keys. Without them, it passes.
    limits: &'static str,
    /// What follows the address in its target, with the port as `{}`.
    service: &'static str,
    packet: fn(IpAddr, u16, &mut Rng) -> Packet,
}

const FLOODS: [Flood; 5] = [
    Flood {
        name: "Forged SYNs, challenged",
        limits: "protocol = \"tcp\"\ntotal.connections = \"500/s\"",
        service: ":tcp/{}",
        packet: |from, port, random| {
            Packet::tcp(from, random.u16(1024..), port, Packet::SYN).numbered(random.u32(..), 0)
        },
    },
    Flood {
        name: "Forged ACKs, at a total",
        limits: "protocol = \"tcp\"\ntotal.packets = \"2000/s\"",
        service: ":tcp/{}",
        packet: |from, port, random| Packet::tcp(from, random.u16(1024..), port, Packet::ACK),
    },
    Flood {
        name: "Junk at the clients' port, at a total",
        limits: "protocol = \"udp\"\ntotal.packets = \"2000/s\"",
        service: ":udp/{}",
        packet: |from, port, random| {
            Packet::udp(from, random.u16(1024..), port).sized(random.usize(60..600))
        },
    },
    Flood {
        name: "Reflection at any port, which passes",
        limits: "",
        service: "",
        packet: |from, _, random| Packet::udp(from, 123, random.u16(1024..)).sized(468),
    },
    Flood {
        name: "Pings, dropped",
        limits: "protocol = \"icmp\"\naction = \"drop\"",
        service: "",
        packet: |from, _, _| Packet::ping(from, 1),
    },
];

pub fn run(seed: u64, targets: &mut Targets) -> Result<()> {
    let mut random = Rng::with_seed(seed);
    let columns =
        ["Flood", "Target", "Start", "End", "Peak", "Heavy sources named", "Others named"];
    report::heading(&format!("Incidents beside the truth, with seed {seed}"), &columns);
    for family in Family::ALL {
        FLOODS.iter().try_for_each(|flood| measure(flood, family, &mut random, targets))?;
    }
    Ok(())
}

fn measure(flood: &Flood, family: Family, random: &mut Rng, targets: &mut Targets) -> Result<()> {
    let (network, port, rate) =
        (Network::default(), random.u16(1024..30_000), random.u32(15_000..30_000));
    let limits =
        if flood.limits.is_empty() { String::new() } else { rule("service", flood.limits) };
    let home = Home::new(
        &network.server,
        &format!("alerts.quiet-after = \"2s\"\nauto.mode = \"off\"\n{limits}"),
    );
    let (_agent, wire, mut gaps) = (home.start(), Wire::new(&network.clients), random.fork());
    // One of them sends as much as all the others.
    let _clients = Background::repeat(move |_| {
        let source = client(family, 0, gaps.u32(..40).saturating_sub(20));
        wire.send(&Packet::udp(source, 40_000, port).sized(gaps.usize(60..600)).frame());
        thread::sleep(Duration::from_micros(gaps.u64(..4000)));
    });
    thread::sleep(Duration::from_millis(random.u64(4000..5000)));

    let heavy: Vec<_> = (0..HEAVY).map(|_| address(family, random.u32(10..60_000))).collect();
    let (sources, packet, mut own) = (heavy.clone(), flood.packet, random.fork());
    let start = SystemTime::now();
    // Each heavy source has 2%.
    let flooding = Flooding::start(&network.clients, rate, move |_| {
        let source = sources
            .get(own.usize(..50))
            .copied()
            .unwrap_or_else(|| forged(family, own.u32(..1 << 20)));
        packet(source, port, &mut own)
    });
    thread::sleep(Duration::from_millis(random.u64(6000..7000)));
    let (sent, end) = (flooding.finish() * f64::from(rate), SystemTime::now());
    let incident = || home.json("incident list")["incidents"][0].clone();
    eventually("the incident has ended", || incident()["ended_at"].is_string());

    let incident = incident();
    let off = |key: &str, truth: SystemTime| {
        let told = humantime::parse_rfc3339(incident[key].as_str().context("no time")?)?;
        anyhow::Ok(
            told.duration_since(truth)
                .map_or_else(|it| -it.duration().as_secs_f64(), |it| it.as_secs_f64()),
        )
    };
    let (start, end) = (off("started_at", start)?, off("ended_at", end)?);
    let peak =
        100.0 * (incident["peak"]["packets_per_second"].as_f64().context("no peak")? / sent - 1.0);
    let target = incident["targets"].to_string().replace(['[', ']', '"'], "");
    let is_right = target
        == format!("{}{}", address(family, 1), flood.service.replace("{}", &port.to_string()));
    let named = incident["sources"].as_array().context("no sources")?;
    let named: Vec<floodwall::range::AddressRange> =
        named.iter().filter_map(|it| it["address"].as_str()?.parse().ok()).collect();
    let found = heavy.iter().filter(|&&it| named.iter().any(|range| range.contains(it))).count();

    let name = format!("{}, {}", flood.name, workloads::name(family));
    let target = if is_right { "right".to_owned() } else { target };
    let cells = [
        target,
        format!("{start:+.1} s"),
        format!("{end:+.1} s"),
        format!("{peak:+.1}%"),
        found.to_string(),
        (named.len() - found).to_string(),
    ];
    report::row(&name, &cells);
    targets.at_least(&format!("{name}: right targets"), u8::from(is_right).into(), 1.0);
    targets.at_most(&format!("{name}: seconds off"), start.abs().max(end.abs()), 2.0);
    targets.at_most(&format!("{name}: % off the peak"), peak.abs(), 10.0);
    targets.at_least(&format!("{name}: heavy sources named"), found as f64, HEAVY.into());
    targets.at_most(&format!("{name}: other sources named"), (named.len() - found) as f64, 0.0);
    Ok(())
}
