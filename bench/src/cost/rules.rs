//! The rows for a policy's own limits.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use floodwall::stats::Verdicts;
use rig::{Packet, rule};

use super::{Row, Table};
use crate::{
    contenders::Floodwall,
    policies::{LOW, NO_CAP, PORT, one_each, rules},
    rotor::{PACKETS, Rotor},
};

fn counted(ours: &Floodwall, pick: impl Fn(&Verdicts) -> u64) -> Result<u64> {
    Ok(pick(&ours.filter.stats(&ours.policy)?.all.total))
}

fn dropped(ours: &Floodwall) -> Result<u64> {
    counted(ours, |it| it.dropped.packets)
}

fn challenged(ours: &Floodwall) -> Result<u64> {
    let reasons = ours.filter.stats(&ours.policy)?.all.reasons;
    Ok(reasons.get("challenged").map_or(0, |it| it.dropped.packets))
}

fn with_known_sources(table: &Table, policy: &str) -> Result<Floodwall> {
    let mut ours = Floodwall::new(policy, table.listed)?;
    ours.filter.note_proven(&ours.policy, table.known)?;
    Ok(ours)
}

pub fn one_limit(table: &mut Table) -> Result<()> {
    let frame = Packet::udp(table.forged[0], 40_000, PORT).sized(64).frame();
    for (name, count, target) in [
        ("One limit, one flooder", 1, 4.0),
        ("One limit, 1,024 flooders", 1024, 7.0),
        ("One limit, 65,536 flooders", 65_536, 8.0),
        ("One limit, a million forged sources", table.forged.len(), 24.0),
    ] {
        if table.wants(name) {
            let ours = Floodwall::new(&rules(1), table.listed)?;
            let row = Row { name, target, sources: &table.forged[..count], frame: frame.clone() };
            let judged = || counted(&ours, |it| it.passed.packets + it.dropped.packets);
            table.measure(&row, &ours.ingress()?, judged, |_| Ok(()))?;
        }
    }
    Ok(())
}

pub fn forged_at_total(table: &mut Table) -> Result<()> {
    let sources = table.forged;
    let tcp = |flags| Packet::tcp(sources[0], 40_000, PORT, flags);
    let udp = Packet::udp(sources[0], 40_000, PORT);
    let refused: fn(&Floodwall) -> Result<u64> = dropped;
    for (name, packet, measure, budget, count, target) in [
        ("UDP that a total refuses", udp, "packets", "", refused, 15.0),
        ("ACKs that a total refuses", tcp(Packet::ACK), "packets", "", refused, 15.0),
        ("SYNs that a total refuses", tcp(Packet::SYN), "connections", "", refused, 15.0),
        ("SYNs, each one challenged", tcp(Packet::SYN), "connections", NO_CAP, challenged, 6.0),
    ] {
        if table.wants(name) {
            let ours = with_known_sources(table, &(budget.to_owned() + &one_each(measure, LOW)))?;
            let row = Row { name, target, sources, frame: packet.sized(64).frame() };
            table.measure(&row, &ours.ingress()?.restoring(), || count(&ours), |_| Ok(()))?;
        }
    }
    Ok(())
}

/// One CPU sends the flood and the sessions' packets at about the same pace. So the total is on bytes, and
/// the flood's packets are large: it overfills the total, and the sessions alone do not.
pub fn sessions_under_attack(table: &mut Table) -> Result<()> {
    const LIMITS: &str = "per-source.packets = \"1000/s\"\ntotal.bytes = \"4Gbit/s burst 500MB\"";
    /// The ranks take a moment to settle after a flood's onset.
    const FLOOD_LASTS: Duration = Duration::from_secs(2);
    let name = "65,536 sessions, admitted under attack";
    if !table.wants(name) {
        return Ok(());
    }
    let ours = with_known_sources(table, &rule("game", &format!("ports = {PORT}\n{LIMITS}")))?;
    let (sources, forged, ingress) = (&table.known[..65_536], table.forged, ours.ingress()?);
    let datagram = Packet::udp(sources[0], 40_000, PORT).sized(64);
    let egress = ours.egress()?;
    let earlier = table.rotor.make_sessions([&ingress, &egress], sources, &datagram)?;
    thread::sleep(Duration::from_secs(2));

    let others = std::cell::Cell::new(earlier);
    let flood = |rotor: &mut Rotor| {
        let before = counted(&ours, |it| it.passed.packets)?;
        let refused = dropped(&ours)?;
        rotor.set_addresses(forged)?;
        let (start, junk) = (Instant::now(), datagram.clone().sized(1400).frame());
        while start.elapsed() < FLOOD_LASTS {
            rotor.send(PACKETS / 4, &ingress, &junk)?;
        }
        let is_full = dropped(&ours)? > refused;
        ensure!(is_full, "this machine cannot fill the total");
        others.set(others.get() + counted(&ours, |it| it.passed.packets)? - before);
        rotor.set_addresses(sources)?;
        let answer = datagram.clone().reversed().frame();
        rotor.send(sources.len() as u32, &egress, &answer).map(drop)
    };
    let admitted = || Ok(counted(&ours, |it| it.passed.packets)? - others.get());
    table.measure(
        &Row { name, target: 6.0, sources, frame: datagram.frame() },
        &ingress,
        admitted,
        flood,
    )
}
