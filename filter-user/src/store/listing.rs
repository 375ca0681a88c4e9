//! Reads a list in the order of its addresses, a few rows at a time.
//!
//! The tables are ordered by width first, so this merges one run for each width. No statement stays
//! open between calls: a slow reader must not keep writers out.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use filter_common::address::Family;

use super::{
    Store,
    columns::{LISTED_COLUMNS, key, now},
    lookup::{LIVE, Table, entry},
};
use crate::{
    lists::{Entry, List, Tag},
    range::AddressRange,
};

/// The rows that are read ahead in each run.
const READ_AHEAD: usize = 128;

/// An entry that is there throughout is given once. Others may or may not be.
pub(crate) struct Cursor {
    list: List,
    tag: Option<Tag>,
    /// By their first entries. None is empty.
    runs: BTreeMap<(AddressRange, Table), VecDeque<Entry>>,
}

impl Cursor {
    pub fn new(store: &Store, list: List, tag: Option<Tag>) -> Result<Self> {
        let mut cursor = Self { list, tag, runs: BTreeMap::new() };
        for table in [Table::Own, Table::Shared] {
            for family in Family::ALL {
                for width in 0..=family.bits() {
                    let run =
                        cursor.read(store, table, width, (AddressRange::all(family), None))?;
                    cursor.keep(table, run);
                }
            }
        }
        Ok(cursor)
    }

    /// The range of the next entry.
    pub fn peek(&self) -> Option<AddressRange> {
        self.runs.first_key_value().map(|(key, _)| key.0)
    }

    pub fn next(&mut self, store: &Store) -> Result<Option<Entry>> {
        let Some(((range, table), mut run)) = self.runs.pop_first() else { return Ok(None) };
        let entry = run.pop_front();
        if run.is_empty() {
            run = self.read(store, table, key(range).1, (range, entry.as_ref()))?;
        }
        self.keep(table, run);
        Ok(entry)
    }

    fn keep(&mut self, table: Table, run: VecDeque<Entry>) {
        if let Some(first) = run.front() {
            self.runs.insert((first.listed.range, table), run);
        }
    }

    /// The rows of one width, in the range's family, that follow an entry of that range.
    fn read(
        &self,
        store: &Store,
        table: Table,
        width: u32,
        (range, after): (AddressRange, Option<&Entry>),
    ) -> Result<VecDeque<Entry>> {
        let ((table, in_force), (family, _, first, last)) = (table.sql(), key(range));
        let query = format!(
            "SELECT {LISTED_COLUMNS}, tag, comment, origin FROM {table}
             WHERE {LIVE} AND {in_force} AND family = ?2 AND width = ?3 AND first >= ?4
                 AND +list = ?6 AND (?8 IS NULL OR tag = ?8)
                 AND (?7 IS NULL OR (+first, last, tag) > (?4, ?5, ?7))
             ORDER BY first, last, list, tag LIMIT {READ_AHEAD}"
        );
        let (after, tag) = (after.map(|it| &it.tag), self.tag.as_ref().map(Tag::as_str));
        let values = (now(), family, width, first, last, self.list.name(), after, tag);
        store.read(|db| db.prepare_cached(&query)?.query_and_then(values, entry)?.collect())
    }
}
