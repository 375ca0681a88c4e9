//! Cuts text into lines and cells, and finds comments.

use std::iter;

use memchr::{memchr, memchr2, memmem};

use super::{MAX_ROW_BYTES, entry, names};

pub const SEPARATORS: [char; 4] = ['|', ';', ',', '\t'];

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub offset: usize,
    pub text: &'a str,
}

/// The lines that are not empty. A `/* */` comment or a quoted cell keeps its line breaks.
pub fn split(text: &str) -> impl Iterator<Item = Line<'_>> {
    let mut offset = 0;
    iter::from_fn(move || {
        offset += text[offset..].bytes().position(|byte| !matches!(byte, b'\r' | b'\n'))?;
        let rest = &text[offset..];
        let line = Line { offset, text: &rest[..line_length(rest)] };
        offset += line.text.len();
        Some(line)
    })
}

fn line_length(rest: &str) -> usize {
    let bytes = rest.as_bytes();
    if opens_comment(rest) {
        return memmem::find(bytes, b"*/").map_or(bytes.len(), |at| at + 2);
    }
    let end_after = |at| memchr2(b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |more| at + more);
    let mut end = end_after(0);
    let mut open = memchr(b'"', &bytes[..end]).is_some() && ends_inside_cell(&rest[..end]);
    while open && let Some(closed) = past_closing_quote(rest, end) {
        end = end_after(closed);
        open = ends_inside_cell(&rest[closed..end]);
    }
    end
}

fn opens_comment(text: &str) -> bool {
    text.trim_start_matches([' ', '\t', '\u{feff}']).starts_with("/*")
}

pub fn is_unclosed_comment(line: &str) -> bool {
    opens_comment(line) && !line.ends_with("*/")
}

/// Whether a quote opens a cell after a separator, and does not close on this line.
fn ends_inside_cell(line: &str) -> bool {
    let last = cells(line, is_separator).last().unwrap_or_default();
    last.len() < line.len()
        && last.starts_with('"')
        && last.matches('"').count() % 2 == 1
        && before_comment(line).len() == line.len()
        && !line.trim_start().starts_with(['#', ';'])
}

/// Returns `None` unless the next quote ends a cell, so that a stray one swallows no rows.
fn past_closing_quote(text: &str, mut at: usize) -> Option<usize> {
    while at < MAX_ROW_BYTES {
        at += memchr(b'"', &text.as_bytes()[at..])? + 1;
        match text[at..].chars().next() {
            Some('"') => at += 1,
            next => {
                return next.is_none_or(|c| is_separator(c) || "\r\n".contains(c)).then_some(at);
            }
        }
    }
    None
}

pub fn is_separator(c: char) -> bool {
    SEPARATORS.contains(&c)
}

/// Splits at separators outside double quotes.
pub fn cells(line: &str, separates: impl Fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    line.split(move |c| {
        quoted ^= c == '"';
        !quoted && separates(c)
    })
}

/// Cuts at `#`, `//` or `/*` outside double quotes and URLs. A `;` may be a separator, and stays.
pub fn before_comment(line: &str) -> &str {
    let (bytes, mut quoted) = (line.as_bytes(), false);
    let starts_comment = |&at: &usize| {
        quoted ^= bytes[at] == b'"';
        !quoted
            && match bytes[at..] {
                [b'#', ..] => true,
                [b'/', b'/' | b'*', ..] => at == 0 || bytes[at - 1] != b':',
                _ => false,
            }
    };
    &line[..(0..bytes.len()).find(starts_comment).unwrap_or(bytes.len())]
}

/// Whether a line is a comment, a row of empty cells, or a spreadsheet's `sep=` hint.
pub fn is_remark(line: &str) -> bool {
    const MARKS: [&str; 4] = ["#", ";", "//", "/*"];
    let line = line.trim_start_matches(entry::is_blank);
    if MARKS.iter().any(|mark| line.starts_with(mark)) {
        return true;
    }
    let text = line.trim_start_matches(|c| entry::is_blank(c) || "\"',|".contains(c));
    let looks_so = text.is_empty()
        || MARKS.iter().chain(&["%", "--"]).any(|mark| text.starts_with(mark))
        || text.strip_prefix('!').is_some_and(|rest| !entry::resembles(rest))
        || text.get(..4).is_some_and(|start| names::is_one_of(start, &["rem ", "sep="]));
    // A row's first cell or a range's label can start the same way.
    let holds_entry = || {
        cells(line, is_separator).any(|cell| entry::resembles(entry::trim(cell)))
            || super::labelled_range(line).is_some()
    };
    looks_so && !holds_entry()
}
