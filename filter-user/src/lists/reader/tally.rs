//! Gathers a [`Reading`], within the limits.

use anyhow::{Result, bail, ensure};

use super::{
    BadLine, Reading,
    marks::{self, Mark},
};
use crate::{
    lists::{List, MAX_ENTRIES},
    range::AddressRange,
};

/// Bad lines past this many are only counted.
pub const MAX_REPORTED: usize = 100;

#[derive(Default)]
pub struct Tally {
    pub ranges: Vec<AddressRange>,
    skipped: usize,
    /// The first faults, each at an offset in the text.
    faults: Vec<(usize, String)>,
    /// Whether any entry was marked as allowed, as blocked, or not at all.
    allows: bool,
    blocks: bool,
    unmarked: bool,
}

impl Tally {
    pub fn skip(&mut self, offset: usize, error: String) {
        self.skipped += 1;
        if self.faults.len() < MAX_REPORTED {
            self.faults.push((offset, error));
        }
    }

    /// Counts faults that there is no room to report.
    pub fn skip_unreported(&mut self, count: usize) {
        self.skipped += count;
    }

    /// Takes the entries of one row, unless it is switched off.
    pub fn take(
        &mut self,
        row: &str,
        ranges: impl IntoIterator<Item = AddressRange>,
        mark: Option<Mark>,
    ) -> Result<(), String> {
        self.mark(match mark {
            Some(Mark::Off) => return Err(marks::switched_off(row.trim())),
            Some(Mark::For(list)) => Some(list),
            None => None,
        });
        self.ranges.extend(ranges);
        Ok(())
    }

    /// Notes what the file says to do with an entry.
    pub fn mark(&mut self, meant_for: Option<List>) {
        match meant_for {
            Some(List::Allow) => self.allows = true,
            Some(List::Block) => self.blocks = true,
            None => self.unmarked = true,
        }
    }

    pub fn check_limits(&self) -> Result<()> {
        ensure!(
            self.ranges.len() <= MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} entries; merge neighbours into prefixes"
        );
        ensure!(
            self.skipped <= MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} bad lines; check that it is the right file"
        );
        Ok(())
    }

    pub fn finish(mut self, text: &str) -> Result<Reading> {
        self.check_limits()?;
        let meant_for = match (self.allows, self.blocks, self.unmarked) {
            (true, false, false) => Some(List::Allow),
            (true, ..) => bail!(
                "it marks some addresses as allowed and not others, so it is two lists in one; \
                 split it, or in a feed use `select`"
            ),
            (false, blocks, _) => blocks.then_some(List::Block),
        };
        self.faults.sort_by_key(|&(offset, _)| offset);
        let (mut line, mut counted_to) = (1, 0);
        let bad_lines = self.faults.into_iter().map(|(offset, error)| {
            line += line_breaks(&text.as_bytes()[counted_to..offset]);
            counted_to = offset;
            BadLine { line, error }
        });
        let bad_lines = bad_lines.collect();
        Ok(Reading { ranges: self.ranges, skipped: self.skipped, bad_lines, meant_for })
    }
}

/// Counts LF, CRLF and lone CR.
pub fn line_breaks(bytes: &[u8]) -> usize {
    let is_break = |&at: &usize| bytes[at] == b'\n' || bytes.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(is_break).count()
}
