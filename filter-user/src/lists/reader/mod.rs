//! Reads a list of addresses in whatever shape it is published. `docs/lists.md` has the rules.
//!
//! Whatever could be read in two ways is reported, never guessed.

mod entry;
mod host_bits;
mod json;
mod kind;
mod lines;
mod logs;
mod marks;
mod names;
mod record;
mod select;
mod shapes;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Serialize;

use self::kind::Kind;
pub(crate) use self::{host_bits::dropped_host_bits, logs::refuse_likely_log};
use super::List;
use crate::range::AddressRange;

/// Room for [`super::MAX_ENTRIES`] lines of IPv6 with comments.
pub const MAX_FILE_BYTES: u64 = 512_000_000;

/// Keeps the records in which each of these fields has one of its values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Select(pub BTreeMap<String, Vec<String>>);

#[derive(Debug, Default)]
pub struct Reading {
    /// As the file has them, with repeats and overlaps.
    pub ranges: Vec<AddressRange>,
    pub skipped: usize,
    /// The first of the skipped lines.
    pub bad_lines: Vec<BadLine>,
    /// What the file itself says of its entries, with words such as `allow` and `deny`.
    pub meant_for: Option<List>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct BadLine {
    pub line: usize,
    pub error: String,
}

impl Reading {
    /// Refuses to do the opposite of what the file says.
    pub fn check_suits(&self, list: List) -> Result<()> {
        match self.meant_for {
            Some(meant) if meant != list => bail!(
                "it says to {meant} its addresses; to {list} them, give the addresses without \
                 those words"
            ),
            _ => Ok(()),
        }
    }
}

/// Fails if the text as a whole is no list. Faults in single lines go to [`Reading::bad_lines`].
pub fn read(text: &str, select: &Select) -> Result<Reading> {
    match Kind::of(text)? {
        Kind::Json { start } => json::read(text, start, select),
        Kind::Shape(shape) => shape.read(text, select),
        Kind::Lines => lines::read(text, select),
    }
}
