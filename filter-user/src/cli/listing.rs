//! `block list` and `allow list`, which print entries as they arrive.

use std::io::{self, BufWriter, Write};

use anyhow::Result;

use super::{agent::send, output::Output, times};
use crate::{
    control::{Request, ShownEntry},
    home::Home,
    lists::{List, Tag},
    text::{printable, quoted},
};

const HEADING: [&str; 5] = ["ADDRESS", "EXPIRES", "TAG", "SHARED BY", "COMMENT"];
const SHARED_BY: usize = 3;

pub fn show(home: &Home, list: List, tag: Option<&Tag>, output: Output) -> Result<()> {
    let request = Request::EntryPages { list, tag: tag.cloned() };
    let (mut out, mut is_empty) = (BufWriter::new(io::stdout().lock()), true);
    if output.json {
        // An error before the first entry must be the only thing printed.
        let start = |is_first| if is_first { "{\"entries\":[" } else { "" };
        for_each(home, &request, |entry| {
            out.write_all(
                if std::mem::take(&mut is_empty) { start(true) } else { "," }.as_bytes(),
            )?;
            Ok(serde_json::to_writer(&mut out, &entry)?)
        })?;
        writeln!(out, "{}]}}", start(is_empty))?;
        return Ok(out.flush()?);
    }

    // The list is read twice, first for the widths of the columns, so that it is never held whole.
    let (mut widths, mut is_shared) = (HEADING.map(str::len), false);
    for_each(home, &request, |entry| {
        (is_empty, is_shared) = (false, is_shared || entry.origin.is_some());
        for (width, cell) in widths.iter_mut().zip(cells(&entry)) {
            *width = cell.chars().count().max(*width);
        }
        Ok(())
    })?;
    let mut print = |cells: [String; 5]| {
        let shown =
            cells.iter().zip(widths).enumerate().filter(|it| it.0 != SHARED_BY || is_shared);
        let line: Vec<_> = shown.map(|(_, (cell, width))| format!("{cell:width$}")).collect();
        writeln!(out, "{}", line.join("  ").trim_end_matches(' '))
    };
    match tag {
        _ if !is_empty => {
            print(HEADING.map(str::to_owned))?;
            for_each(home, &request, |entry| print(cells(&entry)))?;
        }
        Some(tag) => {
            writeln!(out, "the {list} list has nothing under the tag {}", quoted(tag.as_str()))?;
        }
        None => writeln!(out, "the {list} list is empty")?,
    }
    Ok(out.flush()?)
}

fn for_each(
    home: &Home,
    request: &Request,
    mut visit: impl FnMut(ShownEntry) -> io::Result<()>,
) -> Result<()> {
    let mut pages = send(home, request)?;
    loop {
        let page: Vec<ShownEntry> = pages.read()?;
        if page.is_empty() {
            return Ok(());
        }
        page.into_iter().try_for_each(&mut visit)?;
    }
}

fn cells(entry: &ShownEntry) -> [String; 5] {
    let text =
        |text: &Option<String>, none| printable(text.as_deref().unwrap_or(none)).into_owned();
    [
        entry.address.to_string(),
        entry.expires_at.as_deref().map_or("never".to_owned(), times::deadline),
        text(&entry.tag, "(policy file)"),
        text(&entry.origin, "-"),
        text(&entry.comment, ""),
    ]
}
