//! Reads a list with one address, CIDR prefix or range on each line.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::MAX_ENTRIES;
use crate::range::AddressRange;

/// Room for [`MAX_ENTRIES`] lines of IPv6 with comments.
pub const MAX_FILE_BYTES: u64 = 512_000_000;
/// Bad lines past this many are only counted.
const MAX_REPORTED: usize = 100;

#[derive(Debug, Default)]
pub struct Reading {
    pub ranges: Vec<AddressRange>,
    pub skipped: usize,
    /// The first of the skipped lines.
    pub bad_lines: Vec<BadLine>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct BadLine {
    pub line: usize,
    pub error: String,
}

pub fn read(text: &str) -> Result<Reading> {
    let mut reading = Reading::default();
    // Some editors end lines with a lone CR.
    for (index, line) in text.lines().flat_map(|line| line.trim_end().split('\r')).enumerate() {
        match read_line(line) {
            None => {}
            Some(Ok(range)) => reading.ranges.push(range),
            Some(Err(error)) => {
                reading.skipped += 1;
                if reading.bad_lines.len() < MAX_REPORTED {
                    reading.bad_lines.push(BadLine { line: index + 1, error });
                }
            }
        }
        ensure!(reading.ranges.len() <= MAX_ENTRIES, "it has more than {MAX_ENTRIES} entries");
    }
    Ok(reading)
}

/// Returns `None` for a line with nothing but a comment.
fn read_line(line: &str) -> Option<Result<AddressRange, String>> {
    // Spreadsheets add quotes and empty cells, and joining two files leaves a byte order mark.
    let padding = |c: char| c.is_whitespace() || matches!(c, '"' | '\'' | ',' | '\u{feff}');
    let line = line.split_once("//").map_or(line, |(before, _)| before);
    let (entry, comment) = line.split_at(line.find(['#', ';']).unwrap_or(line.len()));
    let entry = entry.trim_matches(padding);
    if entry.is_empty() {
        return None;
    }
    let second_cell = comment.strip_prefix(';').and_then(|rest| rest.split(';').next());
    if second_cell.is_some_and(|cell| cell.trim_matches(padding).parse::<AddressRange>().is_ok()) {
        return Some(Err("an address follows `;`, which starts a comment; put each address on \
                         its own line, or write a range as a-b"
            .to_owned()));
    }
    Some(entry.parse())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(reading: &Reading) -> Vec<String> {
        reading.ranges.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn comments_blank_lines_quotes_and_line_endings_change_nothing() {
        let text =
            "# title\r\n\r\n 192.0.2.1 ; SBL1\r\"2001:DB8::/48\",,\n10.0.0.1 - 10.0.0.9 // x\n";
        let reading = read(text).unwrap();
        assert_eq!(ranges(&reading), ["192.0.2.1", "2001:db8::/48", "10.0.0.1-10.0.0.9"]);
        assert_eq!(reading.skipped, 0);
    }

    #[test]
    fn bad_lines_are_numbered_and_good_ones_kept() {
        let reading =
            read("192.0.2.1\nnonsense\n\n192.0.2.2;192.0.2.9\n192.0.2.3 192.0.2.4\n::1").unwrap();
        assert_eq!(ranges(&reading), ["192.0.2.1", "::1"]);
        assert_eq!(reading.bad_lines.iter().map(|bad| bad.line).collect::<Vec<_>>(), [2, 4, 5]);
    }

    #[test]
    fn a_file_of_rubbish_is_counted_not_stored() {
        let reading = read(&"x\n".repeat(1000)).unwrap();
        assert_eq!((reading.skipped, reading.bad_lines.len()), (1000, MAX_REPORTED));
    }
}
