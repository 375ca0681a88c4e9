//! Chooses the limits, and writes them as a policy file that explains them.
//!
//! Peaks are counted in fixed seconds, so a burst across the edge of one can be twice the peak.
//! A bucket that holds and refills twice the peak therefore never runs dry on the same traffic.

use std::fmt::Write;

use anyhow::Result;
use filter_common::{
    limit::bucket_time,
    protocol::{ICMP, TCP},
};

use super::profile::{Class, Findings, Peak, Peaks};
use crate::{
    kernel,
    policy::{Limit, Policy, Protocol, Rule, Source, Unit},
    replay::packets::{Summary, packets},
};

const SOURCE_HEADROOM: u64 = 4;
/// Crowds vary more than one client does, and a total keeps part of its bucket for known sources.
const TOTAL_HEADROOM: u64 = 10;

// The least that is suggested for each second, since a short capture misses the busier clients.
const LEAST_CONNECTIONS: u64 = 20;
const LEAST_TCP_PACKETS: u64 = 1000;
const LEAST_PACKETS: u64 = 100;
const LEAST_TOTAL_CONNECTIONS: u64 = 1000;
const LEAST_TOTAL_PACKETS: u64 = 5000;
/// A few page loads at once.
const LEAST_CONNECTION_BURST: u64 = 100;

pub fn policy(findings: &Findings, capture: &Summary) -> Result<String> {
    let built_in = Policy::parse(&Source::built_in(), kernel::tick()?)?.policy;
    let hosts: Vec<_> = findings.hosts.iter().map(ToString::to_string).collect();
    let mut out = format!(
        "# Suggested by floodwall from {} in {:.1} s, for the server at {}.\n\
         #\n\
         # A source may send at least {SOURCE_HEADROOM} times what the busiest one sent in a \
         second, and all together\n\
         # {TOTAL_HEADROOM} times their busiest second. Check that the sources named below are \
         honest, and list\n\
         # load balancers under `proxies`. Try it on other captures with\n\
         #   floodwall replay CAPTURE --policy FILE --host {}\n\
         # and on the server with `floodwall run --observe`.\n\n\
         # The built-in rules take whatever the rules here do not.\n\
         builtin-rules = true\n",
        packets(capture.packets),
        capture.seconds,
        hosts.join(" and "),
        hosts.join(","),
    );
    for note in &capture.notes {
        writeln!(out, "\n# Note: {note}.")?;
    }
    for (&class, peaks) in &findings.peaks {
        match class {
            Class::Port { protocol, port } => service(&mut out, protocol, port, peaks),
            Class::Protocol(protocol) => leftover(&mut out, &built_in, protocol, peaks),
            Class::OrphanFragments => orphans(&mut out, &built_in, &peaks.packets),
        }?;
    }
    Ok(out)
}

fn service(out: &mut String, protocol: u8, port: u16, peaks: &Peaks) -> std::fmt::Result {
    let name = Protocol::Number(protocol);
    writeln!(out, "\n[[rule]]\nname = \"{name}-{port}\"\nprotocol = \"{name}\"\nports = [{port}]")?;
    per_source(out, protocol, peaks)?;
    let (unit, peak, least, effect) = if protocol == TCP {
        ("connections", peaks.connections, LEAST_TOTAL_CONNECTIONS, "are challenged")
    } else {
        ("packets", peaks.packets, LEAST_TOTAL_PACKETS, "lose packets, and sessions go on")
    };
    writeln!(out, "# Most {unit} in a second from all sources: {}.", peak.total)?;
    writeln!(
        out,
        "# This holds a flood from forged addresses: near it, unknown sources {effect}."
    )?;
    writeln!(out, "total.{unit} = \"{}/s\"", rate(peak.total * TOTAL_HEADROOM, least))
}

fn per_source(out: &mut String, protocol: u8, peaks: &Peaks) -> std::fmt::Result {
    let mut limit = |unit: &str, peak: Peak, least: u64, least_burst: u64| {
        match peak.source {
            Some((most, source)) => {
                writeln!(out, "# Most {unit} in a second from one source: {most}, by {source}.")
            }
            None => writeln!(out, "# The capture shows no new {unit}."),
        }?;
        let rate = rate(peak.per_source() * SOURCE_HEADROOM, least);
        writeln!(out, "per-source.{unit} = \"{rate}/s burst {}\"", rate.max(least_burst))
    };
    if protocol == TCP {
        limit("connections", peaks.connections, LEAST_CONNECTIONS, LEAST_CONNECTION_BURST)?;
    }
    limit(
        "packets",
        peaks.packets,
        if protocol == TCP { LEAST_TCP_PACKETS } else { LEAST_PACKETS },
        0,
    )
}

/// Writes a rule for the rest of a protocol, if the built-in one leaves it too little room.
fn leftover(out: &mut String, built_in: &Policy, protocol: u8, peaks: &Peaks) -> std::fmt::Result {
    let rule = built_in.rules.iter().find(|rule| rule.matches_protocol(protocol));
    let Some(limits) = rule.and_then(Rule::limiting).map(|it| it.per_source) else { return Ok(()) };
    let pairs = [(limits.packets, peaks.packets), (limits.connections, peaks.connections)];
    if pairs.iter().all(|(limit, peak)| limit.is_none_or(|it| suffices(it, peak.per_source()))) {
        return Ok(());
    }
    writeln!(out, "\n# The built-in rule would be too tight for this traffic.\n[[rule]]")?;
    let name = if protocol == ICMP { Protocol::Icmp } else { Protocol::Number(protocol) };
    writeln!(out, "name = \"other-{name}\"\nprotocol = \"{name}\"")?;
    per_source(out, protocol, peaks)
}

fn orphans(out: &mut String, built_in: &Policy, peak: &Peak) -> std::fmt::Result {
    let budgets = [
        ("orphan-fragments", built_in.budgets.orphan_fragments, peak.total),
        (
            "orphan-fragments-per-source",
            built_in.budgets.orphan_fragments_per_source,
            peak.per_source(),
        ),
    ];
    let mut heading = "\n# Fragments came without their first, or ahead of it.\n[budgets]\n";
    for (key, _, most) in budgets.into_iter().filter(|&(_, limit, most)| !suffices(limit, most)) {
        let rate = rate(most * SOURCE_HEADROOM, LEAST_PACKETS);
        writeln!(out, "{}{key} = \"{rate}/s\"", std::mem::take(&mut heading))?;
    }
    Ok(())
}

/// Whether a limit on packets holds and refills twice the peak.
fn suffices(limit: Limit, peak: u64) -> bool {
    let cost = limit.rate().cost(0).saturating_mul(2 * peak);
    cost <= bucket_time(1_000_000_000) && limit.rate().headroom(cost) > 0
}

/// Rounds up to one leading digit.
fn rate(needed: u64, least: u64) -> u64 {
    let rate = needed.clamp(least, Unit::Packets.most_per_second());
    rate.next_multiple_of(10_u64.pow(rate.ilog10()))
}
