//! What sampling costs, and how well `top` sees through a spoofed flood.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use floodwall::{insight::Top, kernel::Options};
use rig::{
    Family, Home, Network, Packet, address, rule,
    traffic::{Background, Wire},
};

use crate::{
    contenders::Floodwall,
    footprint,
    report::{self, Targets, alternate},
    rotor::Rotor,
    workloads::{self, SPOOFED},
};

/// Of each hundred packets, for each real source.
const SHARES: [u64; 5] = [10, 8, 6, 4, 3];
const WATCHED: Duration = Duration::from_secs(8);

pub fn cost(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    let (listed, others) = workloads::addresses(Family::V4);
    let policy = rule("all", "ports = 9\nper-source.packets = \"10/s burst 10\"");
    let without = || {
        Floodwall::with(Options { skips_samples: true, ..Options::default() }, &policy, &listed)?
            .into_ingress()
    };
    let contenders = [Floodwall::new(&policy, &listed)?.into_ingress()?, without()?, without()?];
    let (mut rotor, frame) =
        (Rotor::load(object)?, Packet::udp(others[0], 40_000, 9).sized(64).frame());
    report::heading("IPv4, ns per packet that sampling adds", &["Sources", "Added", "Spread"]);
    for (name, count) in [("1", 1), ("1,024", 1024), ("1,048,576", SPOOFED)] {
        rotor.set_addresses(&others[..count])?;
        let [with, without, control] =
            alternate(rounds, |which| rotor.time(&contenders[which], &frame))?;
        let (added, spread) =
            (with.minus(&without).median(), control.minus(&without).largest_magnitude());
        report::row(name, &[format!("{added:.0}"), format!("{spread:.0}")]);
        targets.at_most(&format!("ns that sampling adds, {name} sources"), added, spread);
    }
    Ok(())
}

pub fn top(targets: &mut Targets) -> Result<()> {
    report::heading(
        "`top`, two seconds into a flood from a million forged sources and five real ones",
        &[
            "Rule",
            "Packets a second",
            "Named first",
            "Largest error",
            "Agent",
            "Agent, with `top` open",
        ],
    );
    for (name, keys) in [
        ("Drops all", "action = \"drop\""),
        ("Limits each source", "per-source.packets = \"10/s\""),
    ] {
        let network = Network::default();
        let home = Home::new(&network.server, &rule("flooded", &format!("ports = 9\n{keys}")));
        let agent = home.start();
        let (flood, start) = (flood(&network), Instant::now());
        let seen = || (start.elapsed(), home.packets("passed") + home.packets("dropped"));

        thread::sleep(Duration::from_millis(450));
        let before = seen();
        thread::sleep(Duration::from_millis(1900).saturating_sub(start.elapsed()));
        let (after, top) = (seen(), serde_json::from_value::<Top>(home.json("top"))?);
        let rate = (after.1 - before.1) as f64 / after.0.saturating_sub(before.0).as_secs_f64();
        let first =
            top.heaviest.sources.get(..SHARES.len()).context("top named too few sources")?;
        let errors: Vec<_> = (2..)
            .zip(SHARES)
            .filter_map(|(n, share)| {
                let found =
                    first.iter().find(|it| it.name == address(Family::V4, n).to_string())?;
                Some((found.packets_per_second / (rate * share as f64 / 100.0) - 1.0).abs() * 100.0)
            })
            .collect();
        let error = errors.iter().copied().fold(0.0, f64::max);

        let alone = footprint::percent_of_a_core(agent.pid(), || thread::sleep(WATCHED))?;
        let watched = footprint::percent_of_a_core(agent.pid(), || {
            for _ in 0..WATCHED.as_secs() {
                home.json("top");
                thread::sleep(Duration::from_secs(1));
            }
        })?;
        flood.finish();
        let cells = [
            format!("{rate:.0}"),
            format!("{} of 5", errors.len()),
            format!("{error:.0}%"),
            format!("{alone:.1}%"),
            format!("{watched:.1}%"),
        ];
        report::row(name, &cells);
        targets.at_least(&format!("{name}: heavy hitters named"), errors.len() as f64, 5.0);
        targets.at_most(&format!("{name}: % error in their rates"), error, 20.0);
        targets.at_most(&format!("{name}: the agent's % of a core"), watched, 5.0);
    }
    Ok(())
}

/// As fast as one thread can send.
fn flood(network: &Network) -> Background {
    let (wire, mut frame) =
        (Wire::new(&network.clients), Packet::udp(address(Family::V4, 2), 1, 9).frame());
    let real =
        (2_u32..).zip(SHARES).flat_map(|(n, share)| (0..share).map(move |_| 0xc612_0000 + n));
    let real: Vec<_> = real.collect();
    Background::repeat(move |n| {
        let forged = (32 << 24) + ((n as u32).wrapping_mul(0x9e37_79b1) % SPOOFED as u32) * 512;
        frame[26..30].copy_from_slice(&real.get(n as usize % 100).unwrap_or(&forged).to_be_bytes());
        wire.send(&frame);
    })
}
