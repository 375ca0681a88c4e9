//! `block list` and `allow list`, which print entries as they arrive, and the table that they share
//! with `proxy list`.

use std::{
    borrow::Cow,
    io::{self, BufWriter, Write},
};

use anyhow::Result;

use super::{agent::send, items, output::Output, times};
use crate::{
    control::{Request, ShownEntry, ShownItem},
    home::Home,
    items::Kind,
    lists::{List, Tag},
    text::{printable, quoted, write_json},
};

type Cells<'a> = [Cow<'a, str>; 5];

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
    let mut columns = Columns::new("ADDRESS");
    for_each(home, &request, |entry| {
        is_empty = false;
        columns.make_room(&as_item(entry));
        Ok(())
    })?;
    match tag {
        _ if !is_empty => {
            out.write_all(columns.heading().as_bytes())?;
            for_each(home, &request, |it| out.write_all(columns.row(&as_item(it)).as_bytes()))?;
        }
        _ if !names.is_empty() => {}
        Some(tag) => {
            writeln!(out, "the {list} list has nothing under the tag {}", quoted(tag.as_str()))?;
        }
        None => writeln!(out, "the {list} list is empty")?,
    }
    if !names.is_empty() {
        write!(out, "{}{}", if is_empty { "" } else { "\n" }, table("HOSTNAME", &names))?;
    }
    Ok(out.flush()?)
}

pub(crate) fn table(title: &'static str, items: &[ShownItem]) -> String {
    let mut columns = Columns::new(title);
    for item in items {
        columns.make_room(item);
    }
    std::iter::once(columns.heading()).chain(items.iter().map(|it| columns.row(it))).collect()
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

fn as_item(ShownEntry { address, expires_at, tag, comment, origin }: ShownEntry) -> ShownItem {
    let address = Some(address);
    ShownItem { address, expires_at, tag, comment, origin, in_force: true, ..ShownItem::default() }
}

/// A table's layout. SHARED BY is left out unless some row came from a fleet.
struct Columns {
    titles: [&'static str; 5],
    widths: [usize; 5],
    is_shared: bool,
}

impl Columns {
    fn new(title: &'static str) -> Self {
        let titles = [title, "EXPIRES", "TAG", "SHARED BY", "COMMENT"];
        Self { titles, widths: titles.map(str::len), is_shared: false }
    }

    fn make_room(&mut self, item: &ShownItem) {
        self.is_shared |= item.origin.is_some();
        for (width, cell) in self.widths.iter_mut().zip(cells(item)) {
            *width = cell.chars().count().max(*width);
        }
    }

    fn heading(&self) -> String {
        self.line(&self.titles.map(Cow::from))
    }

    fn row(&self, item: &ShownItem) -> String {
        self.line(&cells(item))
    }

    fn line(&self, cells: &Cells) -> String {
        let mut line = String::with_capacity(self.widths.iter().map(|it| it + 2).sum());
        for column in (0..cells.len()).filter(|&it| it != SHARED_BY || self.is_shared) {
            let gap = self.widths[column].saturating_sub(cells[column].chars().count()) + 2;
            line.push_str(&cells[column]);
            line.extend(std::iter::repeat_n(' ', gap));
        }
        line.truncate(line.trim_end_matches(' ').len());
        line + "\n"
    }
}

fn cells(item: &ShownItem) -> Cells<'_> {
    let address = || item.address.map(|it| it.to_string()).unwrap_or_default().into();
    let name = item.name.as_deref().map_or_else(address, printable);
    [
        if item.in_force { name } else { format!("{name} (not in force)").into() },
        item.expires_at.as_deref().map_or("never".into(), |it| times::deadline(it).into()),
        printable(item.tag.as_deref().unwrap_or("(policy file)")),
        printable(item.origin.as_deref().unwrap_or("-")),
        printable(item.comment.as_deref().unwrap_or_default()),
    ]
}
