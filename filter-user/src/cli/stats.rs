//! `floodwall stats`.

use std::{
    io::{self, IsTerminal},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{ask, output::Output, reasons};
use crate::{
    control::Request,
    home::Home,
    range::AddressRange,
    stats::{NameTally, Stats, Traffic},
    text,
};

const SHOWN_NAMES: usize = 20;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// A line of the table: what it counts, and the count.
pub type Line = ([String; 3], Traffic);

pub fn show(home: &Home, to: Option<AddressRange>, watch: bool, output: Output) -> Result<()> {
    let request = to.map_or(Request::Stats, Request::StatsTo);
    let mut stats: Stats = ask(home, &request)?;
    if !watch {
        return output.show(&stats, || {
            let lines = lines(&stats);
            totals(&lines) + &names(&stats.hostnames) + &legend(&lines)
        });
    }
    let separator = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
    let (mut before, mut then) = (lines(&stats), Instant::now());
    loop {
        // A rate takes two readings.
        thread::sleep(Duration::from_secs(1));
        stats = ask(home, &request)?;
        let (now, elapsed) = (lines(&stats), then.elapsed());
        then += elapsed;
        output.show(&stats, || separator.to_owned() + &rates(&now, &before, elapsed))?;
        before = now;
    }
}

/// Each verdict's total, followed by its reasons and their rules.
fn lines(stats: &Stats) -> Vec<Line> {
    let mut lines = Vec::new();
    for (index, (verdict, total)) in stats.all.total.named().into_iter().enumerate() {
        lines.push(([verdict, "(all)", ""].map(str::to_owned), total));
        for reason in stats.all.reasons.keys() {
            let parts = stats.parts(reason, index).into_iter();
            lines
                .extend(parts.map(|(owner, traffic)| {
                    ([verdict.to_owned(), reason.clone(), owner], traffic)
                }));
        }
    }
    lines
}

pub fn totals(lines: &[Line]) -> String {
    let rows = lines.iter().map(|(names, total)| {
        let [verdict, reason, rule] = names.clone();
        [verdict, reason, rule, total.packets.to_string(), total.bytes.to_string()]
    });
    text::table(["VERDICT", "REASON", "RULE", ">PACKETS", ">BYTES"], &rows.collect::<Vec<_>>())
}

/// What the reasons in `lines` mean, after a blank line. It is empty if there are none.
fn legend(lines: &[Line]) -> String {
    let mut rows = Vec::new();
    for ([_, reason, _], _) in lines {
        let row = reasons::meaning(reason).map(|it| [reason.clone(), it.to_owned()]);
        if let Some(row) = row.filter(|it| !rows.contains(it)) {
            rows.push(row);
        }
    }
    if rows.is_empty() {
        return String::new();
    }
    format!("\n{}", text::table(["REASON", "MEANING"], &rows))
}

/// The table of server names, after a blank line. It is empty if there are none.
pub fn names(names: &[NameTally]) -> String {
    let row = |it: &NameTally| {
        let count =
            |count: u64| format!("{}{count}", if it.estimated && count > 0 { "~" } else { "" });
        let name = if it.name.is_empty() { "(no name)" } else { &it.name };
        [name.to_owned(), count(it.passed), count(it.dropped), count(it.would_drop)]
    };
    let rows: Vec<_> = names.iter().take(SHOWN_NAMES).map(row).collect();
    let table = text::table(["HELLOS FOR", ">PASSED", ">DROPPED", ">WOULD DROP"], &rows);
    if rows.is_empty() { String::new() } else { format!("\n{table}") }
}

fn rates(lines: &[Line], before: &[Line], elapsed: Duration) -> String {
    let per_second = |count: u64| count as f64 / elapsed.as_secs_f64().max(1e-3);
    let rows = lines.iter().map(|(names, total)| {
        let earlier = before.iter().find(|line| line.0 == *names).map(|line| line.1);
        let new = total.since(earlier.unwrap_or_default());
        let [verdict, reason, rule] = names.clone();
        let (packets, megabits) = (per_second(new.packets), per_second(new.bytes) * 8.0 / 1e6);
        [
            verdict,
            reason,
            rule,
            total.packets.to_string(),
            format!("{packets:.0}"),
            format!("{megabits:.1}"),
        ]
    });
    text::table(
        ["VERDICT", "REASON", "RULE", ">PACKETS", ">PACKETS/S", ">MBIT/S"],
        &rows.collect::<Vec<_>>(),
    )
}
