//! Lists with an entry on each line: plain, in columns, or as firewall statements.

mod header;
mod layout;
mod row;
mod sections;
mod split;
mod statement;

use anyhow::{Result, bail};

pub use self::split::{before_comment, cells, is_remark, is_separator, split};
use self::{layout::Layout, row::Row, sections::Sections, statement::Statements};
use super::{
    Reading, Select, entry,
    marks::{self, Mark},
    names,
    select::Selector,
    tally::{Tally, line_breaks},
};
use crate::{lists::List, range::AddressRange, text::quoted};

/// Bounds the work and the memory that one row takes.
const MAX_ROW_BYTES: usize = 64_000;

struct Reader<'a> {
    layout: Layout<'a>,
    sections: Sections,
    statements: Statements<'a>,
    selector: Selector<'a>,
    tally: Tally,
}

pub fn read(text: &str, select: &Select) -> Result<Reading> {
    let mut reader = Reader {
        layout: Layout::survey(text),
        sections: Sections::default(),
        statements: Statements::default(),
        selector: Selector::new(select)?,
        tally: Tally::default(),
    };
    for line in split(text) {
        let annotated = || reader.layout.header.is_none().then(|| annotated_v4(line.text))?;
        if let Some(range) = AddressRange::from_plain_v4(line.text).or_else(annotated)
            && reader.sections.mark().is_none()
            && select.0.is_empty()
        {
            reader.tally.ranges.push(range);
            reader.tally.mark(None);
        } else if split::is_unclosed_comment(line.text) {
            let number = 1 + line_breaks(&text.as_bytes()[..line.offset]);
            bail!("the comment on line {number} never ends; close it with `*/`");
        } else if reader.layout.is_content(line.text)
            && let Err(error) = reader.read_line(line.text)
        {
            reader.tally.skip(line.offset, error);
        }
        reader.tally.check_limits()?;
    }
    reader.selector.check(reader.tally.ranges.len())?;
    reader.tally.finish(text)
}

impl<'a> Reader<'a> {
    fn read_line(&mut self, line: &'a str) -> Result<(), String> {
        let Self { layout, sections, statements, selector, tally } = self;
        let header = layout.header.as_ref().filter(|_| line.len() <= MAX_ROW_BYTES);
        let fields = header.map(|it| it.fields(line)).unwrap_or_default();
        if !selector.admits(fields.iter().copied()) {
            return Ok(());
        }
        let named = fields.iter().map(|&(name, value)| {
            // A column of addresses may be called `allow`.
            let group = entry::resembles(value).then(|| names::group(name))?;
            group.map(Mark::For)
        });
        let flagged = fields.iter().map(|&(name, value)| Mark::of_field(name, value));
        let around = Mark::strongest(named.chain(flagged).chain([sections.mark()]));

        let header = header.filter(|header| header.describes(line));
        if header.is_none()
            && let Some(range) = lone_entry(line)
        {
            return tally.take(line, [range], around);
        }
        if line.len() > MAX_ROW_BYTES {
            return Err(format!(
                "{} is longer than {MAX_ROW_BYTES} bytes; put each entry on its own line",
                quoted(line)
            ));
        }
        if let Some(header) = header {
            return tally.take(line, header.read(line)?, around);
        }
        if let Some(outcome) = statements.read(line, layout, tally) {
            return outcome;
        }
        if let Some((label, range)) = labelled_range(line) {
            return tally.take(line, [range], Mark::strongest([around, Mark::of_verb(label)]));
        }
        let row = Row::parse(line).inspect_err(|_| {
            if !has_address(line) && sections.note(line) == Some(Mark::For(List::Allow)) {
                tally.mark(Some(List::Allow));
            }
        })?;
        // Under a header, a word such as `OK` means what its column's name says.
        let own = if fields.len() > 1 { row.verb } else { layout.mark(&row) };
        tally.take(line, [layout.resolve(&row)?], Mark::strongest([around, own]))
    }
}

/// A short cut for the largest lists, which follow an IPv4 entry with a comment or a score.
/// Whatever it is unsure of goes the long way.
fn annotated_v4(line: &str) -> Option<AddressRange> {
    let (text, note) = line.split_at(line.bytes().position(|byte| b" \t,".contains(&byte))?);
    let (range, note) = (AddressRange::from_plain_v4(text)?, note[1..].trim_ascii());
    let is_harmless = match note.as_bytes() {
        [b'#', ..] => true,
        [b';', b' ', next, ..] => {
            next.is_ascii_alphabetic() && !next.is_ascii_hexdigit() && !is_mark(&note[2..])
        }
        _ => note.parse().is_ok_and(|number| {
            number != 0
                && !entry::suggests_length(range, number)
                && !entry::suggests_count(range, number)
        }),
    };
    is_harmless.then_some(range)
}

/// Whether what follows a `;` is a column that marks the entry, and no comment.
fn is_mark(text: &str) -> bool {
    let word = entry::trim(text.split([';', '#']).next().unwrap_or_default());
    Mark::of_value(word).is_some() || marks::truth(word).is_some() || row::is_ok(word)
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
    let is_size = range.is_single() && next.trim_start_matches('/').parse::<u64>().is_ok();
    let is_address = entry::resembles(next) && entry::parse(next).is_ok();
    (!is_size && !is_address && !is_mark(next)).then_some(range)
}

/// `Any text:192.0.2.1-192.0.2.9`. The label may hold separators and comment marks.
fn labelled_range(line: &str) -> Option<(&str, AddressRange)> {
    let (label, range) = line.rsplit_once(':')?;
    let is_label = || {
        let mut words = label.split(|c| entry::is_blank(c) || split::is_separator(c));
        !names::excludes(label.trim()) && !words.any(|word| entry::resembles(entry::trim(word)))
    };
    let range = entry::trim(range);
    let is_range = entry::resembles(range) && range.contains(entry::DASHES);
    (is_range && is_label()).then(|| Some((label.trim(), entry::parse(range).ok()?)))?
}
