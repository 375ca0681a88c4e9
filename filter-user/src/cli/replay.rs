//! `floodwall replay`.

use std::{
    cmp::Reverse,
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use super::{
    args, check, input,
    output::{self, Output},
    progress::Progress,
};
use crate::{
    policy::{Checked, Origin, Policy},
    replay::{self, Counts, Outcome, Ranking, Replay, Report},
    stats::Stats,
    text::{self, counted, printable, quoted},
};

/// The JSON has more.
const SHOWN_SOURCES: usize = 15;

pub fn run(arguments: &args::Replay, output: Output) -> Result<()> {
    let args::Replay { capture, policy, against, hosts, suggest } = arguments;
    let name = input::name(capture);
    ensure!(
        !(input::is_stdin(capture) && io::stdin().is_terminal()),
        "standard input is a terminal; pipe a capture in"
    );
    let input = input::open(capture).with_context(|| format!("cannot read the capture {name}"))?;

    if *suggest {
        let suggestion = replay::suggest(Progress::new().reading(input), hosts)
            .with_context(|| format!("cannot suggest a policy from {name}"))?;
        suggestion.capture.notes.iter().for_each(|note| output::warn(note));
        return output.show(&suggestion, || suggestion.policy.clone());
    }
    let (policy_name, policy) = load(policy.file.as_deref())?;
    let (against_name, against) = against.as_deref().map(|it| load(Some(it))).transpose()?.unzip();
    let report = Replay::new(&policy, against.as_ref(), hosts)?
        .run(Progress::new().reading(input))
        .with_context(|| format!("cannot replay {name}"))?;
    output.show(&report, || describe(&report, &policy_name, &against_name.unwrap_or_default()))?;
    report.capture.notes.iter().for_each(|note| output::warn(note));
    Ok(())
}

fn load(file: Option<&Path>) -> Result<(String, Policy)> {
    let (source, Checked { policy, .. }) = check::load(file)?;
    for feed in policy.feeds.iter().filter(|feed| !matches!(feed.origin, Origin::File(_))) {
        output::warn(&format!(
            "feed {} is empty here; download it and name it with `file` to include it",
            quoted(&feed.name)
        ));
    }
    Ok((printable(&source.name).into_owned(), policy))
}

fn describe(report: &Report, policy: &str, against: &str) -> String {
    let Report { capture, outcome, sent, sources, comparison, .. } = report;
    let packets = |count: u64| counted(count as usize, "packet", "packets");
    let own = if *sent > 0 { format!(", {sent} of them the server's own") } else { String::new() };
    let mut parts = vec![
        format!("{} in {:.3} s{own}\n", packets(capture.packets), capture.seconds),
        describe_outcome(policy, outcome),
        ranking(sources, ["SOURCE", ">PACKETS", ">PASSED", ">DROPPED", ">WOULD DROP"], |it| {
            let Counts { passed, dropped, would_drop } = it.counts;
            let counts = [it.packets, passed, dropped, would_drop].map(|it| it.to_string());
            let [packets, passed, dropped, would_drop] = counts;
            [it.address.to_string(), packets, passed, dropped, would_drop]
        }),
    ];
    if let Some(comparison) = comparison {
        let heading = ["SOURCE", ">CHANGED", "FIRST POLICY", "SECOND POLICY"];
        parts.extend([
            describe_outcome(against, &comparison.against),
            format!("{} treated differently under {against}\n", packets(comparison.changed)),
            ranking(&comparison.changed_sources, heading, |it| {
                let [first, second] = [it.counts, it.against.unwrap_or_default()].map(verdicts);
                [it.address.to_string(), it.packets.to_string(), first, second]
            }),
        ]);
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn describe_outcome(policy: &str, Outcome { counts, stats }: &Outcome) -> String {
    let Counts { passed, dropped, would_drop } = counts;
    let observed =
        if *would_drop > 0 { format!(", {would_drop} would drop") } else { String::new() };
    let table = reasons(stats) + &super::stats::names(&stats.hostnames);
    format!("policy {policy}: {passed} passed, {dropped} dropped{observed}\n\n{table}")
}

/// A line for each rule's reasons, and for what each reason counted outside the rules.
fn reasons(stats: &Stats) -> String {
    let mut rows = Vec::new();
    for (reason, all) in &stats.all.reasons {
        for (index, (verdict, _)) in all.named().into_iter().enumerate() {
            rows.extend(stats.parts(reason, index).into_iter().map(|part| (verdict, reason, part)));
        }
    }
    rows.sort_by_key(|(verdict, _, (_, traffic))| (*verdict, Reverse(traffic.packets)));
    let lines = rows.into_iter().map(|(verdict, reason, (owner, traffic))| {
        ([verdict.to_owned(), reason.clone(), owner], traffic)
    });
    super::stats::totals(&lines.collect::<Vec<_>>())
}

fn verdicts(Counts { passed, dropped, would_drop }: Counts) -> String {
    let named = [(passed, "passed"), (dropped, "dropped"), (would_drop, "would drop")];
    let present = named.iter().filter(|it| it.0 > 0).map(|(count, name)| format!("{count} {name}"));
    present.collect::<Vec<_>>().join(", ")
}

fn ranking<const N: usize>(
    ranking: &Ranking,
    heading: [&str; N],
    row: impl Fn(&replay::Source) -> [String; N],
) -> String {
    let rows: Vec<_> = ranking.top.iter().take(SHOWN_SOURCES).map(row).collect();
    let more = ranking.top.len() - rows.len() + ranking.others;
    let footer = match more {
        _ if ranking.estimated => {
            "and too many more to track, so these counts are estimates that may be low\n".to_owned()
        }
        0 => String::new(),
        _ => format!("and {}\n", counted(more, "more source", "more sources")),
    };
    if rows.is_empty() { footer } else { text::table(heading, &rows) + &footer }
}
