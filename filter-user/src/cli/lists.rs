//! `floodwall block` and `floodwall allow`.

use std::{fs::File, io, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    args::{Details, ListCommand, Tagged},
    output::{self, Output},
    progress::Progress,
};
use crate::{
    control::{Addition, Change, Entries, Removal, Request, client},
    home::Home,
    lists::{
        List,
        reader::{self, BadLine, MAX_FILE_BYTES, Reading, Select},
    },
    text::{self, counted},
};

/// A [`Change`], or a [`SharedChange`](crate::control::SharedChange).
#[derive(Serialize, Deserialize)]
struct Outcome {
    #[serde(flatten)]
    change: Change,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared: Option<bool>,
}

#[derive(Serialize)]
struct Imported {
    #[serde(flatten)]
    outcome: Outcome,
    entries: usize,
    skipped: usize,
    bad_lines: Vec<BadLine>,
}

pub fn run(home: &Home, list: List, command: ListCommand, output: Output) -> Result<()> {
    let add = |ranges, Details { lifetime, comment }, Tagged { tag, fleet, force }, replace| {
        let addition =
            Addition { list, ranges, tag, comment, lifetime, replace, force: force.force };
        let request = if fleet { Request::AddForFleet } else { Request::Add };
        client::call::<Outcome>(home, &request(addition))
    };
    let show = |outcome: Outcome| output.show(&outcome, || output::describe(&outcome.change));
    match command {
        ListCommand::Add { addresses, details, change } => {
            show(add(addresses.ranges, details, change, false)?)
        }
        ListCommand::Remove { addresses, change: Tagged { tag, fleet, force } } => {
            let removal = Removal { list, ranges: addresses.ranges, tag, force: force.force };
            let request = if fleet { Request::RemoveForFleet } else { Request::Remove };
            show(client::call(home, &request(removal))?)
        }
        ListCommand::List => {
            let entries: Entries = client::call(home, &Request::Entries(list))?;
            output.show(&entries, || table(list, &entries))
        }
        ListCommand::Import { file, replace, details, change } => {
            let progress = Progress::new();
            let Reading { ranges, skipped, bad_lines, .. } =
                read_for(list, &file, &progress).context("nothing was changed")?;
            let entries = ranges.len();
            progress.step(format!("storing and applying {}", counted(entries, "entry", "entries")));
            let mut outcome = add(ranges, details, change, replace)?;
            drop(progress);
            if skipped > 0 {
                outcome
                    .change
                    .notes
                    .push(format!("skipped {}", counted(skipped, "bad line", "bad lines")));
            }
            let imported = Imported { outcome, entries, skipped, bad_lines };
            output.show(&imported, || output::describe(&imported.outcome.change))
        }
    }
}

/// Reads a list and warns of its bad lines. It fails if there are only those.
pub fn read(file: &Path, select: &Select, progress: &Progress) -> Result<Reading> {
    let name = name(file);
    let text = if file == Path::new("-") {
        text::read(progress.reading(io::stdin()), MAX_FILE_BYTES)
    } else {
        let file = File::open(file).map_err(Into::into);
        file.and_then(|file| text::read(progress.reading(file), MAX_FILE_BYTES))
    };
    progress.step("finding the entries".to_owned());
    let reading = text
        .and_then(|text| reader::read(&text, select))
        .with_context(|| format!("cannot read {name}"))?;
    progress.aside(|| {
        for BadLine { line, error } in &reading.bad_lines {
            output::warn(&format!("{name}, line {line}: {error}"));
        }
    });
    ensure!(
        !reading.ranges.is_empty() || reading.skipped == 0,
        "{name} has no line that is an address, a prefix or a range"
    );
    Ok(reading)
}

fn read_for(list: List, file: &Path, progress: &Progress) -> Result<Reading> {
    let reading = read(file, &Select::default(), progress)?;
    reading.check_suits(list).with_context(|| format!("cannot import {}", name(file)))?;
    Ok(reading)
}

fn name(file: &Path) -> String {
    if file == Path::new("-") { "standard input".to_owned() } else { file.display().to_string() }
}

fn table(list: List, Entries { entries }: &Entries) -> String {
    if entries.is_empty() {
        return format!("the {list} list is empty\n");
    }
    let rows = entries.iter().map(|entry| {
        [
            entry.address.to_string(),
            entry.expires_at.as_deref().unwrap_or("never").to_owned(),
            entry.tag.as_deref().unwrap_or("(policy file)").to_owned(),
            entry.origin.as_deref().unwrap_or("-").to_owned(),
            entry.comment.clone().unwrap_or_default(),
        ]
    });
    if entries.iter().any(|entry| entry.origin.is_some()) {
        let heading = ["ADDRESS", "EXPIRES", "TAG", "SHARED BY", "COMMENT"];
        return text::table(heading, &rows.collect::<Vec<_>>());
    }
    let rows = rows.map(|[address, expires, tag, _, comment]| [address, expires, tag, comment]);
    text::table(["ADDRESS", "EXPIRES", "TAG", "COMMENT"], &rows.collect::<Vec<_>>())
}
