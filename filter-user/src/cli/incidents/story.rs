//! An incident in words and charts.

use std::fmt::Write;

use super::rule_name;
use crate::{
    cli::{output::labelled, reasons, times},
    control::ShownBan,
    home::Home,
    incidents::{Incident, Point, Share, Signature},
    text::{abridged, counted, joined, quoted},
};

const FIRST_LABEL: &str = "incident";
const CHART_WIDTH: usize = 60;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const NAMED: usize = 10;

/// Lets all that `incident show` prints be piped into `rule add`. Its lines keep their numbers.
pub fn without_story(text: String) -> String {
    if !text.starts_with(&format!("{FIRST_LABEL} ")) {
        return text;
    }
    let (story, rule) = text.split_at(text.rfind("\n[[rule]]").unwrap_or(text.len()));
    "\n".repeat(story.matches('\n').count()) + rule
}

/// Never 0% or 100% for a share that is not quite that.
pub fn percent(share: f64) -> String {
    let digits = usize::from(share > 0.0 && share < 1.0 && !(0.095..0.99).contains(&share));
    format!("{:.digits$}%", 100.0 * share.min(1.0))
}

pub fn verdict_on(signature: Option<&Signature>) -> String {
    let Some(signature) = signature else {
        return "no rule separates the attack from real traffic: it has no main protocol"
            .to_owned();
    };
    let attack = percent(signature.attack_share);
    let mut verdict = match signature.real_share.map(percent) {
        None => format!(
            "the rule hits {attack} of the attack; no real traffic was seen before it, so check that it spares yours"
        ),
        Some(real) if signature.separates => {
            format!("the rule hits {attack} of the attack and {real} of the real traffic")
        }
        Some(real) => format!(
            "no rule separates the attack from real traffic: the narrowest hits {attack} of the attack, but {real} of the real traffic, and much of one service's"
        ),
    };
    if signature.separates && signature.reply_share > 0.0 {
        let _ = write!(
            verdict,
            "; at a provider it also hits {} of the replies to this host",
            percent(signature.reply_share)
        );
    }
    verdict
}

pub fn tell(home: &Home, incident: &Incident, bans: &[ShownBan]) -> String {
    let (summary, lasted) = (&incident.summary, times::span(incident.length().as_secs()));
    let time = match &summary.ended_at {
        Some(end) => format!("{} to {end}, {lasted}", summary.started_at),
        None => format!("since {}, {lasted} so far", summary.started_at),
    };
    let size = format!(
        "at its peak {} packets/s and {}bit/s; in all {} packets and {}B",
        abridged(summary.peak.packets_per_second),
        abridged(summary.peak.bits_per_second),
        abridged(summary.packets as f64),
        abridged(summary.bytes as f64)
    );
    let facts = [
        (FIRST_LABEL, summary.id.clone()),
        ("time", time),
        ("targets", joined(&summary.targets)),
        ("size", size),
        ("sources", summary.senders(NAMED)),
        ("traffic", traits(incident)),
    ];
    let mut text =
        labelled(&facts) + "\n" + &charts(incident) + "\n" + &labelled(&outcome(incident, bans));
    let signature = incident.signature.as_ref();
    text += &labelled(&[("signature", verdict_on(signature))]);
    if let Some(signature) = signature.filter(|it| it.separates) {
        let show = home.command_line(&format!("incident show {}", summary.id));
        let _ = write!(
            text,
            "\n# To drop it here: {show} --rule | {}\n",
            home.command_line("rule add - --for 1h")
        );
        if signature.suits_flowspec() {
            let _ = writeln!(text, "# For your provider: {show} --flowspec");
        }
        text += &signature.rule(&rule_name(incident));
    }
    text
}

fn traits(Incident { traffic, .. }: &Incident) -> String {
    let part = |(label, shares): (&str, &Vec<Share>)| {
        let name =
            |it: &Share| if label == "hostname " { quoted(&it.name) } else { it.name.clone() };
        let shares: Vec<_> =
            shares.iter().map(|it| format!("{} ({})", name(it), percent(it.share))).collect();
        (!shares.is_empty()).then(|| label.to_owned() + &joined(&shares))
    };
    let all = [
        ("", &traffic.protocols),
        ("flags ", &traffic.tcp_flags),
        ("source port ", &traffic.source_ports),
        ("length ", &traffic.lengths),
        ("TTL ", &traffic.ttls),
        ("hostname ", &traffic.hostnames),
    ];
    all.into_iter().filter_map(part).collect::<Vec<_>>().join("; ")
}

fn outcome(incident: &Incident, bans: &[ShownBan]) -> Vec<(&'static str, String)> {
    let share = percent(incident.refused_share());
    let mut lines = vec![("refused", format!("{share} of the attack"))];
    lines.extend(incident.refusals.iter().take(NAMED).map(|it| {
        let observed = if it.verdict == "dropped" { "" } else { ", only observed" };
        let cause = reasons::describe(&it.reason, it.rule.as_deref());
        ("", format!("{} packets{observed}: {cause}", abridged(it.packets as f64)))
    }));
    if !incident.protected_services.is_empty() {
        lines.push(("autopilot", format!("protected {}", joined(&incident.protected_services))));
    }
    if !bans.is_empty() {
        let named: Vec<_> = bans.iter().take(NAMED).map(|it| it.address).collect();
        let more = if bans.len() > NAMED {
            format!(", and {} more", bans.len() - NAMED)
        } else {
            String::new()
        };
        lines.push(("banned", joined(&named) + &more));
    }
    lines.push((
        "clients",
        incident.known_clients.map_or(
            "no client from before the attack sent anything during it".to_owned(),
            |it| {
                format!(
                    "{} of the packets of {} passed",
                    percent(it.passed_share),
                    counted(it.count, "known client", "known clients")
                )
            },
        ),
    ));
    lines
}

fn charts(incident: &Incident) -> String {
    type Value = fn(&Point) -> u64;
    const ROWS: u64 = 3;
    let points = &incident.rates.points;
    let (per_column, repeats) = (
        points.len().div_ceil(CHART_WIDTH).max(1),
        (CHART_WIDTH / points.len().max(1)).clamp(1, 3),
    );
    let most = |value: Value| points.iter().flatten().map(value).max().unwrap_or(0).max(1);
    let (packets, bits): (Value, Value) = (|it| it.packets_per_second, |it| it.bits_per_second);
    let charts: [(&str, Value, u64); 3] = [
        ("packets/s", packets, most(packets)),
        ("refused/s", |it| it.refused_per_second, most(packets)),
        ("bit/s", bits, most(bits)),
    ];
    let mut text = String::new();
    for (label, value, top) in charts {
        let columns = points.chunks(per_column).map(|it| it.iter().flatten().map(value).max());
        for row in (0..ROWS).rev() {
            let bar = |column: Option<u64>| match column {
                Some(it) => {
                    BARS[it.saturating_mul(8 * ROWS).div_ceil(top).saturating_sub(8 * row).min(8)
                        as usize]
                }
                None if row == 0 => '?',
                None => ' ',
            };
            let bars: String =
                columns.clone().flat_map(|it| std::iter::repeat_n(bar(it), repeats)).collect();
            let (label, scale) =
                if row == ROWS - 1 { (label, abridged(top as f64)) } else { ("", String::new()) };
            let _ = writeln!(text, "{}", format!("{label:<10} {scale:>5} │{bars}").trim_end());
        }
    }
    text
}
