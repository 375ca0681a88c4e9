//! `floodwall block` and `floodwall allow`.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{
    args::{Details, ListCommand, Tagged},
    ask, bans, input,
    output::{self, Output},
    progress::Progress,
    times,
};
use crate::{
    control::{Addition, Change, Entries, Removal, Request},
    home::Home,
    lists::{
        List, Tag,
        reader::{BadLine, Reading, Select},
    },
    text::{self, counted, quoted},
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
        ask::<Outcome>(home, &request(addition))
    };
    let show = |outcome: Outcome| output.show(&outcome, || output::describe(&outcome.change));
    match command {
        ListCommand::Add { addresses, details, change } => {
            show(add(addresses.ranges, details, change, false)?)
        }
        ListCommand::Remove { all: true, change, .. } => {
            let (tag, is_for_fleet) = (quoted(change.tag.as_str()), change.fleet);
            let mut outcome = add(Vec::new(), Details::default(), change, true)?;
            let whose = if is_for_fleet { "the fleet's" } else { "the" };
            outcome.change.summary = if outcome.change.changed {
                format!("removed every entry under the tag {tag} from {whose} {list} list")
            } else {
                format!("{whose} {list} list has nothing under the tag {tag}")
            };
            show(outcome)
        }
        ListCommand::Remove { addresses, change: Tagged { tag, fleet, force }, .. } => {
            let ranges = addresses.ranges;
            let removal = Removal { list, ranges: ranges.clone(), tag, force: force.force };
            let request = if fleet { Request::RemoveForFleet } else { Request::Remove };
            let mut outcome: Outcome = ask(home, &request(removal))?;
            if list == List::Block && !outcome.change.changed {
                outcome.change.notes.extend(bans::note_on_banned(home, &ranges));
            }
            show(outcome)
        }
        ListCommand::List { tag } => {
            let mut shown: Entries = ask(home, &Request::Entries(list))?;
            let tag = tag.as_ref().map(Tag::as_str);
            shown.entries.retain(|entry| tag.is_none() || entry.tag.as_deref() == tag);
            output.show(&shown, || match tag {
                _ if !shown.entries.is_empty() => table(&shown),
                Some(tag) => format!("the {list} list has nothing under the tag {}\n", quoted(tag)),
                None => format!("the {list} list is empty\n"),
            })
        }
        ListCommand::Import { file, replace, details, change } => {
            let progress = Progress::new();
            let Reading { ranges, skipped, bad_lines, .. } =
                read(list, &file, &progress).context("nothing was changed")?;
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

fn read(list: List, file: &Path, progress: &Progress) -> Result<Reading> {
    let reading = input::list(file, &Select::default(), progress)?;
    reading.check_suits(list).with_context(|| format!("cannot import {}", input::name(file)))?;
    Ok(reading)
}

fn table(Entries { entries }: &Entries) -> String {
    let rows = entries.iter().map(|entry| {
        [
            entry.address.to_string(),
            entry.expires_at.as_deref().map_or("never".to_owned(), times::deadline),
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
