//! Finds the lines of the ledger. See [`filter_common::ledger`].

use filter_common::ledger::Table;

use crate::{maps, settings, word::Word};

pub type Line = [Word; 8];

/// The line of a table that a hash or an index picks. `None` until the agent has made the ledger.
#[inline(always)]
pub fn line(table: Table, hash: u64) -> Option<&'static Line> {
    maps::LEDGER.get(0)?.words(settings::region(table).line(hash))
}
