//! `floodwall block` and `floodwall allow`.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{
    args::{Details, ListCommand, Reach, Tagged},
    ask, bans, close, export, input, items, listing,
    output::{self, Output},
    progress::Progress,
    usage,
};
use crate::{
    control::{Addition, Change, Export, NewItems, Removal, Request},
    home::Home,
    items::Kind,
    lists::{
        List,
        reader::{BadLine, Reading, Select},
    },
    text::{counted, quoted},
};

/// A [`Change`], or a [`SharedChange`](crate::control::SharedChange).
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    #[serde(flatten)]
    change: Change,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared: Option<bool>,
    /// The connections that `--close` closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    closed: Option<usize>,
}

impl Outcome {
    pub fn show(&self, output: Output) -> Result<()> {
        output.show(self, || output::describe(&self.change))
    }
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
    let is_import = matches!(command, ListCommand::Import { .. });
    let add = |ranges,
               Details { lifetime, comment },
               Tagged { tag, reach: Reach { fleet, force } },
               replace| {
        let addition = Addition {
            list,
            ranges,
            tag,
            comment,
            lifetime,
            replace,
            is_import,
            force: force.force,
        };
        let request = if fleet { Request::AddForFleet } else { Request::Add };
        ask::<Outcome>(home, &request(addition))
    };
    let show = |outcome: Outcome| outcome.show(output);
    match command {
        ListCommand::Add { close: true, .. } if list == List::Allow => {
            Err(usage::conflict("allow", "only `block add` closes connections; remove --close")
                .into())
        }
        ListCommand::Add { hostnames, .. } | ListCommand::Remove { hostnames, .. }
            if list == List::Allow && !hostnames.names.is_empty() =>
        {
            Err(usage::conflict("allow", "only `block` takes --hostname").into())
        }
        ListCommand::Add { hostnames, details, change, .. } if !hostnames.names.is_empty() => {
            show(items::add(home, NewItems::Hostnames(hostnames.names), details, change)?)
        }
        ListCommand::Remove { hostnames, change, .. } if !hostnames.names.is_empty() => {
            show(items::remove(home, Kind::Hostname, Some(&hostnames.names), &change)?)
        }
        ListCommand::Add { addresses, close, details, change, .. } => {
            let mut outcome = add(addresses.ranges.clone(), details, change, false)?;
            let closed = close.then(|| close::close(home, &addresses.ranges));
            outcome.closed = closed.as_ref().map(|it| it.count);
            outcome.change.notes.extend(closed.iter().map(close::Closed::note));
            let failure = closed.and_then(|it| it.failure);
            // JSON is one object, and the error's says that the block is in force.
            if failure.is_none() || !output.json {
                show(outcome)?;
            }
            failure.map_or(Ok(()), Err)
        }
        ListCommand::Remove { all: true, change, .. } => {
            let (tag, is_for_fleet) = (quoted(change.tag.as_str()), change.reach.fleet);
            let names = (list == List::Block)
                .then(|| items::remove::<String>(home, Kind::Hostname, None, &change))
                .transpose()?;
            let mut outcome = add(Vec::new(), Details::default(), change, true)?;
            outcome.change.changed |= names.is_some_and(|it| it.change.changed);
            let whose = if is_for_fleet { "the fleet's" } else { "this host's own" };
            outcome.change.summary = if outcome.change.changed {
                format!("removed every entry under the tag {tag} from {whose} {list} list")
            } else {
                format!("{whose} {list} list has nothing under the tag {tag}")
            };
            show(outcome)
        }
        ListCommand::Remove {
            addresses,
            change: Tagged { tag, reach: Reach { fleet, force } },
            ..
        } => {
            let ranges = addresses.ranges;
            let removal = Removal { list, ranges: ranges.clone(), tag, force: force.force };
            let request = if fleet { Request::RemoveForFleet } else { Request::Remove };
            let mut outcome: Outcome = ask(home, &request(removal))?;
            if list == List::Block && !outcome.change.changed {
                outcome.change.notes.extend(bans::note_on_banned(home, &ranges));
            }
            show(outcome)
        }
        ListCommand::List { format: Some(format), with_feeds, .. } => {
            export::show(home, Export { list, with_feeds }, format, output)
        }
        ListCommand::List { tag, .. } => listing::show(home, list, tag.as_ref(), output),
        ListCommand::Import { file, replace, details, change } => {
            let progress = Progress::new();
            let Reading { ranges, skipped, bad_lines, .. } =
                read(list, &file, change.reach.force.force, &progress)
                    .context("nothing was changed")?;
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

fn read(list: List, file: &Path, force: bool, progress: &Progress) -> Result<Reading> {
    let input::ListFile { reading, doubt } = input::list(file, &Select::default(), progress)?;
    let cannot_import = || format!("cannot import {}", input::name(file));
    reading.check_suits(list).with_context(cannot_import)?;
    if let Some(doubt) = doubt.filter(|_| !force) {
        return Err(anyhow::anyhow!("{doubt}. To import it as it is, add --force"))
            .with_context(cannot_import);
    }
    Ok(reading)
}
