//! Finds the list entries in force, whether they are this host's own or the fleet's.

use anyhow::Result;
use rusqlite::{Connection, Row};

use super::{
    NewEntries, Store,
    columns::{LISTED_COLUMNS, key, listed, now, octets},
};
use crate::{
    lists::{Entry, List, Listed, Tag},
    range::{AddressRange, Span},
};

pub(super) const LIVE: &str = "(expires_at IS NULL OR expires_at > ?1)";

/// Whose entries to look at.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    Own,
    Shared,
}

impl Table {
    /// Its name, and what else than [`LIVE`] an entry in force must meet.
    pub fn sql(self) -> (&'static str, &'static str) {
        match self {
            Self::Own => ("entries", "TRUE"),
            Self::Shared => ("shared_entries", "in_force"),
        }
    }
}

impl Store {
    pub fn count(&self, list: List) -> Result<usize> {
        let query = format!(
            "SELECT iif(?2 = 'allow', allows, total - allows)
                 - (SELECT count(*) FROM entries WHERE expires_at <= ?1 AND list = ?2)
                 + (SELECT count(*) FROM shared_entries WHERE {LIVE} AND in_force AND list = ?2)
             FROM sizes"
        );
        self.read(|db| {
            Ok(db.query_row(&query, (now(), list.name()), |row| row.get::<_, u32>(0))? as usize)
        })
    }

    /// How many entries in force a tag has on one list.
    pub(crate) fn count_under(&self, table: Table, list: List, tag: &Tag) -> Result<usize> {
        let (table, in_force) = table.sql();
        let query = format!(
            "SELECT count(*) FROM {table} WHERE {LIVE} AND {in_force} AND list = ?2 AND tag = ?3"
        );
        self.read(|db| {
            let parameters = (now(), list.name(), tag.as_str());
            Ok(db.query_row(&query, parameters, |row| row.get::<_, u32>(0))? as usize)
        })
    }

    /// This host's own entries of one list that overlap a range, in no particular order.
    pub fn entries(&self, list: List, range: AddressRange) -> Result<Vec<Entry>> {
        self.entries_in(Table::Own, list, range)
    }

    /// The fleet's entries in force on one list that overlap a range, in no particular order.
    pub fn shared_entries(&self, list: List, range: AddressRange) -> Result<Vec<Entry>> {
        self.entries_in(Table::Shared, list, range)
    }

    fn entries_in(&self, table: Table, list: List, range: AddressRange) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        self.read(|db| {
            scan(db, table, ", tag, comment, origin", range, None, |row| {
                found.extend(Some(entry(row)?).filter(|it| it.listed.list == list));
                Ok(())
            })
        })?;
        Ok(found)
    }

    /// Calls `visit` with each entry of either list that overlaps a range, the fleet's included.
    /// `known` are all the host's own entries of one tag, which are then not read back.
    pub fn overlapping(
        &self,
        range: AddressRange,
        known: Option<&NewEntries>,
        mut visit: impl FnMut(Listed),
    ) -> Result<()> {
        if let Some(&NewEntries { list, ranges, expires_at, .. }) = known {
            let overlapping = ranges.iter().filter(|own| own.overlaps(range));
            overlapping.for_each(|&range| visit(Listed { list, range, expires_at }));
        }
        self.read(|db| {
            scan(db, Table::Own, "", range, known, |row| listed(row).map(&mut visit))?;
            scan(db, Table::Shared, "", range, None, |row| listed(row).map(&mut visit))
        })
    }
}

/// Reads [`LISTED_COLUMNS`], a tag, a comment and an origin.
pub(super) fn entry(row: &Row) -> Result<Entry> {
    Ok(Entry { listed: listed(row)?, tag: row.get(4)?, comment: row.get(5)?, origin: row.get(6)? })
}

/// Visits the live entries that overlap a range, but for those with the list and tag of `except`.
pub(super) fn scan(
    db: &Connection,
    table: Table,
    more_columns: &str,
    range: AddressRange,
    except: Option<&NewEntries>,
    mut visit: impl FnMut(&Row) -> Result<()>,
) -> Result<()> {
    let (family, _, first, last) = key(range);
    let (table, in_force) = table.sql();
    let mut next_width = db.prepare_cached(&format!(
        "SELECT min(width) FROM {table} WHERE family = ? AND width > ?"
    ))?;
    let mut query = db.prepare_cached(&format!(
        "SELECT {LISTED_COLUMNS}{more_columns} FROM {table}
         WHERE {LIVE} AND family = ?2 AND width = ?3 AND first BETWEEN ?4 AND ?5 AND last >= ?6
             AND {in_force} AND NOT (list IS ?7 AND tag IS ?8)"
    ))?;
    let (list, tag) = except.map(|it| (it.list.name(), it.tag.as_str())).unzip();
    let mut width = -1;
    while let Some(next) =
        next_width.query_row((family, width), |row| row.get::<_, Option<u8>>(0))?
    {
        width = next.into();
        // An entry of this width that starts any earlier ends before the range.
        let reach = Span::prefix(0, range.family().bits().saturating_sub(next.into())).last;
        let earliest = range.span().first.saturating_sub(reach);
        let earliest =
            AddressRange::from_span(range.family(), Span { first: earliest, last: earliest });
        let mut rows = query.query((
            now(),
            family,
            width,
            octets(earliest.first()),
            &last,
            &first,
            list,
            tag,
        ))?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use filter_common::address::Family;
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn range() -> impl Strategy<Value = AddressRange> {
        (any::<(bool, u128, u128)>(), 0..128_u32, 0..128_u32).prop_map(
            |((v4, start, size), near, short)| {
                let first = start >> near;
                let span = Span { first, last: first.saturating_add(size >> short) };
                AddressRange::from_span(if v4 { Family::V4 } else { Family::V6 }, span)
            },
        )
    }

    proptest! {
        #![proptest_config(Config { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_scan_by_width_finds_what_a_linear_scan_does(
            ranges in prop::collection::btree_set(range(), 0..200),
            probes in prop::collection::vec(range(), 50),
        ) {
            let dir = tempfile::tempdir().unwrap();
            let mut store = Store::open(&dir.path().join("db")).unwrap();
            let ranges = Vec::from_iter(ranges);
            let tag = "t".parse().unwrap();
            store.add(&NewEntries { list: List::Block, ranges: &ranges, tag: &tag, comment: None, expires_at: None }, false).unwrap();

            let mut cursor = crate::store::Cursor::new(&store, List::Block, None).unwrap();
            let listed = std::iter::from_fn(|| cursor.next(&store).unwrap());
            prop_assert_eq!(listed.map(|it| it.listed.range).collect::<Vec<_>>(), &ranges[..]);

            let ends = ranges.iter().map(|range| range.last().into());
            for probe in probes.into_iter().chain(ends) {
                let mut found = Vec::new();
                store.overlapping(probe, None, |entry| found.push(entry.range)).unwrap();
                found.sort_unstable();
                prop_assert_eq!(found, ranges.iter().copied().filter(|it| it.overlaps(probe)).collect::<Vec<_>>());
            }
        }
    }
}
