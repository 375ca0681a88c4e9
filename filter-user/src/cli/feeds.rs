//! `floodwall feed`.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::{
    args::FeedCommand,
    ask,
    input::{self, ListFile},
    output::{self, Output},
    progress::Progress,
    times,
};
use crate::{
    control::{Feeds, Request},
    home::Home,
    lists::{
        Contents,
        reader::{BadLine, Reading, Select},
    },
    policy::Mode,
    text::{self, counted, printable, quoted},
};

pub fn run(home: &Home, command: FeedCommand, output: Output) -> Result<()> {
    match command {
        FeedCommand::List => {
            let feeds: Feeds = ask(home, &Request::Feeds)?;
            output.show(&feeds, || describe(&feeds))
        }
        FeedCommand::Refresh { name, force } => {
            output.change(&ask(home, &Request::Refresh { name, force })?)
        }
        FeedCommand::Check { file, select } => check(&file, select, output),
    }
}

fn describe(Feeds { feeds }: &Feeds) -> String {
    if feeds.is_empty() {
        return "the policy has no feeds\n".to_owned();
    }
    let rows = feeds.iter().map(|feed| {
        let observes = if feed.mode == Mode::Observe { " (observe)" } else { "" };
        [
            feed.name.clone(),
            format!("{}{observes}", feed.action),
            feed.entries.to_string(),
            feed.age_seconds.map_or("not in force".to_owned(), times::span),
            (feed.dropped.packets + feed.would_drop.packets).to_string(),
            feed.origin.clone(),
        ]
    });
    let mut lines = vec![text::table(
        ["NAME", "ACTION", ">ENTRIES", "AGE", ">DROPS", "ORIGIN"],
        &rows.collect::<Vec<_>>(),
    )];
    for feed in feeds {
        lines.extend(
            feed.error.iter().map(|error| {
                format!("warning: feed {}: {}\n", quoted(&feed.name), printable(error))
            }),
        );
        lines.extend(feed.notes.iter().map(|note| format!("note: {}\n", printable(note))));
    }
    lines.concat()
}

#[derive(Serialize)]
struct Checked {
    entries: usize,
    skipped: usize,
    ipv4_addresses: u64,
    ipv6_addresses: String,
    bad_lines: Vec<BadLine>,
}

fn check(file: &Path, pairs: Vec<(String, String)>, output: Output) -> Result<()> {
    let mut select = Select::default();
    for (field, value) in pairs {
        select.0.entry(field).or_default().push(value);
    }
    let ListFile { reading, doubt } = input::list(file, &select, &Progress::new())?;
    if let Some(doubt) = doubt {
        output::warn(&format!("{}: {doubt}", input::name(file)));
    }
    let Reading { ranges, skipped, bad_lines, .. } = reading;
    let contents = Contents::new(&ranges);
    let checked = Checked {
        entries: ranges.len(),
        skipped,
        ipv4_addresses: contents.ipv4_addresses(),
        ipv6_addresses: contents.ipv6_addresses(),
        bad_lines,
    };
    output.show(&checked, || {
        format!(
            "{}, {skipped} skipped; they cover {} IPv4 and {} IPv6 addresses\n",
            counted(checked.entries, "entry", "entries"),
            checked.ipv4_addresses,
            checked.ipv6_addresses
        )
    })
}
