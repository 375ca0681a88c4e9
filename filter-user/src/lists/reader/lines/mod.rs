//! Lists with an entry on each line: plain, in columns, or as firewall statements.

mod header;
mod layout;
mod row;
mod split;
mod statement;

use anyhow::{Result, bail};

pub use self::split::{before_comment, is_remark, split};
use self::{layout::Layout, row::Row, statement::Statements};
use super::{
    Reading, entry, names,
    tally::{Tally, line_breaks},
};
use crate::{range::AddressRange, text::quoted};

/// Bounds the work and the memory that one row takes.
const MAX_ROW_BYTES: usize = 64_000;

pub fn read(text: &str) -> Result<Reading> {
    let layout = Layout::survey(text);
    let mut statements = Statements::default();
    let mut tally = Tally::default();
    for line in split(text) {
        let annotated = || layout.header.is_none().then(|| annotated_v4(line.text))?;
        if let Some(range) = AddressRange::from_plain_v4(line.text).or_else(annotated) {
            tally.ranges.push(range);
            tally.mark(None);
        } else if split::is_unclosed_comment(line.text) {
            let number = 1 + line_breaks(&text.as_bytes()[..line.offset]);
            bail!("the comment on line {number} never ends; close it with `*/`");
        } else if layout.is_content(line.text)
            && let Err(error) = read_line(line.text, &layout, &mut statements, &mut tally)
        {
            tally.skip(line.offset, error);
        }
        tally.check_limits()?;
    }
    tally.finish(text)
}

fn read_line<'a>(
    line: &'a str,
    layout: &Layout,
    statements: &mut Statements<'a>,
    tally: &mut Tally,
) -> Result<(), String> {
    let header = layout
        .header
        .as_ref()
        .filter(|header| line.len() <= MAX_ROW_BYTES && header.describes(line));
    if header.is_none()
        && let Some(range) = lone_entry(line)
    {
        tally.ranges.push(range);
        tally.mark(None);
        return Ok(());
    }
    if line.len() > MAX_ROW_BYTES {
        return Err(format!(
            "{} is longer than {MAX_ROW_BYTES} bytes; put each entry on its own line",
            quoted(line)
        ));
    }

    if let Some(header) = header {
        tally.ranges.extend(header.read(line)?);
    } else if let Some(outcome) = statements.read(line, layout, tally) {
        return outcome;
    } else if let Some(range) = labelled_range(line) {
        tally.ranges.push(range);
    } else {
        tally.ranges.push(layout.resolve(&Row::parse(line)?)?);
    }
    let cells = split::cells(split::before_comment(line), split::is_separator);
    tally.mark(cells.map(entry::trim).find_map(names::verb));
    Ok(())
}

/// A short cut for the largest lists, which follow an IPv4 entry with a comment or a score.
/// Whatever it is unsure of goes the long way.
fn annotated_v4(line: &str) -> Option<AddressRange> {
    let (text, note) = line.split_at(line.bytes().position(|byte| b" \t,".contains(&byte))?);
    let (range, note) = (AddressRange::from_plain_v4(text)?, note[1..].trim_ascii());
    let is_harmless = match note.as_bytes() {
        [b'#', ..] => true,
        [b';', b' ', next, ..] => next.is_ascii_alphabetic() && !next.is_ascii_hexdigit(),
        _ => note.parse().is_ok_and(|number| {
            !entry::suggests_length(range, number) && !entry::suggests_count(range, number)
        }),
    };
    is_harmless.then_some(range)
}

/// Whether anything in a line looks like an address.
pub fn has_address(line: &str) -> bool {
    let words = line.split(|c| entry::is_blank(c) || split::is_separator(c) || c == '=');
    words.map(entry::trim).any(|word| {
        entry::resembles(word) || word.split_once(':').is_some_and(|it| entry::resembles(it.1))
    })
}

/// An entry with at most a comment after it.
fn lone_entry(line: &str) -> Option<AddressRange> {
    let line = line.split_once("//").map_or(line, |(before, _)| before);
    let (text, comment) = line.split_at(line.find(['#', ';']).unwrap_or(line.len()));
    let text = entry::trim(entry::trim(text).trim_matches(','));
    let range = entry::resembles(text).then(|| text.parse::<AddressRange>().ok())??;

    // A `;` may instead lead to the next column.
    let next = comment.strip_prefix(';').and_then(|rest| rest.split([';', '#']).next());
    let next = entry::trim(next.unwrap_or_default());
    let is_size = entry::is_single(range) && next.trim_start_matches('/').parse::<u64>().is_ok();
    let is_address = entry::resembles(next) && entry::parse(next).is_ok();
    (!is_size && !is_address).then_some(range)
}

/// `Any text:192.0.2.1-192.0.2.9`. The label may hold separators and comment marks.
fn labelled_range(line: &str) -> Option<AddressRange> {
    let (label, range) = line.rsplit_once(':')?;
    let is_label = || {
        let mut words = label.split(|c| entry::is_blank(c) || split::is_separator(c));
        !names::excludes(label.trim()) && !words.any(|word| entry::resembles(entry::trim(word)))
    };
    let range = entry::trim(range);
    let is_range = entry::resembles(range) && range.contains(entry::DASHES);
    (is_range && is_label()).then(|| entry::parse(range).ok())?
}
