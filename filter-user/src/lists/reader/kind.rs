//! Tells from the start of a text how to read it.

use anyhow::{Result, bail, ensure};

use super::{entry, lines, logs, shapes::Shape};
use crate::text::quoted;

pub enum Kind {
    Lines,
    Shape(Shape),
    /// `start` is the offset past any comments.
    Json {
        start: usize,
    },
}

/// Enough of a file to tell what it is.
const HEAD_BYTES: usize = 1024;
/// Room for the headers of an HTTP response.
const MAX_TITLE_LINES: usize = 50;

impl Kind {
    pub fn of(text: &str) -> Result<Self> {
        let head = &text[..text.floor_char_boundary(HEAD_BYTES)];
        refuse_binary(head)?;
        let Some(first) = lines::split(text).find(|line| !lines::is_remark(line.text)) else {
            return Ok(Self::Lines);
        };
        let content = text[first.offset..].trim_start_matches(entry::is_blank);
        let opens_page = |line: &str| {
            let line = line.trim_start().to_ascii_lowercase();
            line.starts_with("<html") || line.starts_with("<!doctype")
        };
        ensure!(
            !content.starts_with('<') && !head.lines().any(opens_page),
            "it is an HTML or XML page, not a list; download the raw file"
        );
        // `[2001:db8::1]:443` and `[a title]` start with a bracket too.
        let opens_array = content.strip_prefix('[').is_some_and(|rest| {
            rest.trim_start().chars().next().is_none_or(|next| "\"{[]".contains(next))
        });
        if opens_array || content.starts_with('{') {
            return Ok(Self::Json { start: text.len() - content.len() });
        }
        if let Some(shape) = Shape::of(text) {
            return Ok(Self::Shape(shape));
        }
        refuse_titled_json(text)?;
        logs::refuse_access_log(text)?;
        Ok(Self::Lines)
    }
}

/// Read line by line, JSON would lose the names that tell its entries from other addresses.
fn refuse_titled_json(text: &str) -> Result<()> {
    let opens_json = |line: &str| {
        let line = line.trim_matches(entry::is_blank);
        matches!(line, "{" | "[") || ["{\"", "[{", "[\""].iter().any(|it| line.starts_with(it))
    };
    let lines = lines::split(text).map(|line| line.text).filter(|line| !lines::is_remark(line));
    let mut lines = lines.take(MAX_TITLE_LINES).peekable();
    let Some(title) = lines.peek().copied() else { return Ok(()) };
    let past_titles = lines.find(|line| opens_json(line) || lines::has_address(line));
    ensure!(
        !past_titles.is_some_and(opens_json),
        "it has {} before its JSON; remove all that is not JSON",
        quoted(title)
    );
    Ok(())
}

fn refuse_binary(head: &str) -> Result<()> {
    // Decoding has replaced the bytes of these signatures that are not UTF-8.
    const PACKED: [&str; 5] =
        ["\x1f\u{fffd}", "PK\x03\x04", "BZh91AY", "\u{fffd}7zXZ", "(\u{fffd}/\u{fffd}"];
    if PACKED.iter().any(|signature| head.starts_with(signature)) {
        bail!(
            "it is compressed, and only one layer of gzip is read; unpack it, or if it is a spreadsheet, save it as CSV"
        );
    }
    // A stray control character only spoils its own line.
    let controls = head.bytes().filter(|byte| matches!(byte, 0..=8 | 14..=25)).count();
    ensure!(
        controls * 50 <= head.len() || controls < 2,
        "it is binary, or UTF-16 without a byte order mark; save the list as UTF-8 text"
    );
    Ok(())
}
