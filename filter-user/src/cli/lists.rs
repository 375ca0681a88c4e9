//! `floodwall block` and `floodwall allow`.

use std::{fs::File, io, path::Path};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::{
    args::{Details, ListCommand, Tagged},
    output::{self, Output},
};
use crate::{
    control::{Addition, Change, Entries, Removal, Request, client},
    home::Home,
    lists::{
        List,
        reader::{self, BadLine, MAX_FILE_BYTES, Reading},
    },
    text::{self, counted},
};

#[derive(Serialize)]
struct Imported {
    #[serde(flatten)]
    change: Change,
    entries: usize,
    skipped: usize,
    bad_lines: Vec<BadLine>,
}

pub fn run(home: &Home, list: List, command: ListCommand, output: Output) -> Result<()> {
    let add = |ranges, Details { lifetime, comment }, Tagged { tag, force }, replace| {
        let addition =
            Addition { list, ranges, tag, comment, lifetime, replace, force: force.force };
        client::call::<Change>(home, &Request::Add(addition))
    };
    match command {
        ListCommand::Add { addresses, details, change } => {
            output.change(&add(addresses.ranges, details, change, false)?)
        }
        ListCommand::Remove { addresses, change: Tagged { tag, force } } => {
            let removal = Removal { list, ranges: addresses.ranges, tag, force: force.force };
            output.change(&client::call(home, &Request::Remove(removal))?)
        }
        ListCommand::List => {
            let entries: Entries = client::call(home, &Request::Entries(list))?;
            output.show(&entries, || table(list, &entries))
        }
        ListCommand::Import { file, replace, details, change } => {
            let Reading { ranges, skipped, bad_lines } = read(&file)?;
            let entries = ranges.len();
            let mut change = add(ranges, details, change, replace)?;
            if skipped > 0 {
                change.notes.push(format!("skipped {}", counted(skipped, "bad line", "bad lines")));
            }
            let imported = Imported { change, entries, skipped, bad_lines };
            output.show(&imported, || output::describe(&imported.change))
        }
    }
}

fn read(file: &Path) -> Result<Reading> {
    let is_stdin = file == Path::new("-");
    let name = if is_stdin { "standard input".to_owned() } else { file.display().to_string() };
    let text = if is_stdin {
        text::read(io::stdin(), MAX_FILE_BYTES)
    } else {
        File::open(file).map_err(Into::into).and_then(|file| text::read(file, MAX_FILE_BYTES))
    };
    let reading =
        text.and_then(|text| reader::read(&text)).with_context(|| format!("cannot read {name}"))?;
    for BadLine { line, error } in &reading.bad_lines {
        output::warn(&format!("{name}, line {line}: {error}"));
    }
    ensure!(
        !reading.ranges.is_empty() || reading.skipped == 0,
        "{name} has no line that is an address, a prefix or a range, so nothing was changed"
    );
    Ok(reading)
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
            entry.comment.clone().unwrap_or_default(),
        ]
    });
    text::table(["ADDRESS", "EXPIRES", "TAG", "COMMENT"], &rows.collect::<Vec<_>>())
}
