//! `block list` and `allow list`, which print entries as they arrive.

use std::{
    borrow::Cow,
    io::{self, BufWriter, Write},
};

use anyhow::Result;

use super::{agent::send, items, output::Output, times};
use crate::{
    control::{Request, ShownEntry},
    home::Home,
    items::Kind,
    lists::{List, Tag},
    text::{printable, quoted, write_json},
};

const HEADING: [&str; 5] = ["ADDRESS", "EXPIRES", "TAG", "SHARED BY", "COMMENT"];
const SHARED_BY: usize = 3;

pub fn show(home: &Home, list: List, tag: Option<&Tag>, output: Output) -> Result<()> {
    let request = Request::EntryPages { list, tag: tag.cloned() };
    let (mut out, mut is_empty) = (BufWriter::new(io::stdout().lock()), true);
    let names =
        if list == List::Block { items::list(home, Kind::Hostname, tag)? } else { Vec::new() };
    if output.json {
        // An error before the first entry must be the only thing printed.
        let start = |is_first| if is_first { "{\"entries\":[" } else { "" };
        for_each(home, &request, |entry| {
            out.write_all(
                if std::mem::take(&mut is_empty) { start(true) } else { "," }.as_bytes(),
            )?;
            write_json(&mut out, &entry)
        })?;
        write!(out, "{}]", start(is_empty))?;
        if !names.is_empty() {
            write!(out, ",\"hostnames\":")?;
            write_json(&mut out, &names)?;
        }
        writeln!(out, "}}")?;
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
    let mut line = String::new();
    let mut print = |cells: [Cow<str>; 5]| {
        line.clear();
        for column in (0..cells.len()).filter(|&it| it != SHARED_BY || is_shared) {
            let gap = widths[column].saturating_sub(cells[column].chars().count()) + 2;
            line.push_str(&cells[column]);
            line.extend(std::iter::repeat_n(' ', gap));
        }
        writeln!(out, "{}", line.trim_end_matches(' '))
    };
    match tag {
        _ if !is_empty => {
            print(HEADING.map(Cow::from))?;
            for_each(home, &request, |entry| print(cells(&entry)))?;
        }
        _ if !names.is_empty() => {}
        Some(tag) => {
            writeln!(out, "the {list} list has nothing under the tag {}", quoted(tag.as_str()))?;
        }
        None => writeln!(out, "the {list} list is empty")?,
    }
    if !names.is_empty() {
        write!(out, "{}{}", if is_empty { "" } else { "\n" }, items::table("HOSTNAME", &names))?;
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

fn cells(entry: &ShownEntry) -> [Cow<'_, str>; 5] {
    [
        entry.address.to_string().into(),
        entry.expires_at.as_deref().map_or("never".into(), |it| times::deadline(it).into()),
        printable(entry.tag.as_deref().unwrap_or("(policy file)")),
        printable(entry.origin.as_deref().unwrap_or("-")),
        printable(entry.comment.as_deref().unwrap_or_default()),
    ]
}
