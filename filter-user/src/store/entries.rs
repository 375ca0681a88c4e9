//! List entries in the database.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use filter_common::address::Family;
use rusqlite::{Connection, Row, ToSql, Transaction, types::Assign};

use super::Store;
use crate::{
    lists::{Comment, Entry, List, Listed, MAX_ENTRIES, Tag},
    range::{AddressRange, Span},
};

/// Entries that differ only in their ranges.
#[derive(Debug)]
pub struct NewEntries<'a> {
    pub list: List,
    pub ranges: &'a [AddressRange],
    pub tag: &'a Tag,
    /// Without one, an entry that exists keeps its comment.
    pub comment: Option<&'a Comment>,
    pub expires_at: Option<SystemTime>,
}

#[derive(Debug)]
pub struct Added {
    /// Nothing changed outside these.
    pub changed: Vec<AddressRange>,
    /// True if the tag is known to have no entries on that list but the new ones.
    pub fills_tag: bool,
}

/// Whose entries to look at.
#[derive(Clone, Copy)]
pub(super) enum Table {
    Own,
    Shared,
}

impl Table {
    /// Its name, and what else than [`LIVE`] an entry in force must meet.
    fn sql(self) -> (&'static str, &'static str) {
        match self {
            Self::Own => ("entries", "TRUE"),
            Self::Shared => ("shared_entries", "in_force"),
        }
    }
}

/// The rows in one statement.
const BATCH: usize = 256;
pub(super) const LISTED_COLUMNS: &str = "list, first, last, expires_at";
const LIVE: &str = "(expires_at IS NULL OR expires_at > ?1)";

impl Store {
    /// Adds or renews entries. With `replace`, the tag's other entries on that list go.
    pub fn add(&mut self, new: &NewEntries, replace: bool) -> Result<Added> {
        // In the key's order, each insert lands beside the one before.
        let mut ranges = new.ranges.to_vec();
        ranges.sort_by_cached_key(|&range| {
            (range.family(), width(range) as u8, (range.span().first >> 64) as u64)
        });
        // IPv6 addresses may differ only further down.
        let is_tie = |&a: &AddressRange, &b: &AddressRange| {
            (a.family(), a.span().first >> 64) == (b.family(), b.span().first >> 64)
                && width(a) == width(b)
        };
        ranges.chunk_by_mut(is_tie).for_each(<[_]>::sort_unstable);
        ranges.dedup();

        self.write(|db| {
            remove_expired(db)?;
            let mut changed = Vec::new();
            if replace {
                let is_kept = |old: AddressRange| {
                    let key = |it: AddressRange| (it.family(), width(it), it);
                    ranges.binary_search_by_key(&key(old), |&it| key(it)).is_ok()
                };
                let query =
                    format!("SELECT {LISTED_COLUMNS} FROM entries WHERE list = ? AND tag = ?");
                let mut query = db.prepare(&query)?;
                for old in query.query_and_then((name(new.list), new.tag.as_str()), listed)? {
                    changed.extend(Some(old?.range).filter(|&old| !is_kept(old)));
                }
                delete(db, new.list, &changed, new.tag)?;
            }

            let added =
                ranges.chunks(BATCH).map(|batch| insert(db, new, batch)).sum::<Result<usize>>()?;
            match (added, ranges.len() > BATCH) {
                (0, _) => {}
                (_, false) => changed.extend(&ranges),
                (_, true) => changed = AddressRange::EVERYWHERE.into(),
            }
            // Counting takes a scan, which would make a single addition slow.
            if ranges.len() < 1000 {
                return Ok(Added { changed, fills_tag: false });
            }
            let query =
                "SELECT count(*), count(*) FILTER (WHERE list = ? AND tag = ?) FROM entries";
            let (total, in_tag): (u32, u32) =
                db.query_row(query, (name(new.list), new.tag.as_str()), |row| row.try_into())?;
            ensure!(
                total as usize <= MAX_ENTRIES,
                "it would hold more than {MAX_ENTRIES} entries; remove some first"
            );
            Ok(Added { changed, fills_tag: in_tag as usize == ranges.len() })
        })
    }

    /// Returns the ranges that were there.
    pub fn remove(
        &mut self,
        list: List,
        ranges: &[AddressRange],
        tag: &Tag,
    ) -> Result<Vec<AddressRange>> {
        self.write(|db| {
            remove_expired(db)?;
            delete(db, list, ranges, tag)
        })
    }

    pub fn count(&self, list: List) -> Result<usize> {
        let [own, shared] = [Table::Own, Table::Shared].map(Table::sql).map(|(table, in_force)| {
            format!("SELECT count(*) FROM {table} WHERE {LIVE} AND {in_force} AND list = ?2")
        });
        let query = format!("SELECT ({own}) + ({shared})");
        self.read(|db| {
            Ok(db.query_row(&query, (now(), name(list)), |row| row.get::<_, u32>(0))? as usize)
        })
    }

    /// This host's own entries of one list that overlap a range, in no particular order.
    pub fn entries(&self, list: List, range: AddressRange) -> Result<Vec<Entry>> {
        self.entries_in(Table::Own, list, range)
    }

    pub(super) fn entries_in(
        &self,
        table: Table,
        list: List,
        range: AddressRange,
    ) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        self.read(|db| {
            scan(db, table, ", tag, comment, origin", range, None, |row| {
                let listed = listed(row)?;
                if listed.list == list {
                    found.push(Entry {
                        listed,
                        tag: row.get(4)?,
                        comment: row.get(5)?,
                        origin: row.get(6)?,
                    });
                }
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

/// Returns how many entries it added or changed.
fn insert(db: &Transaction, new: &NewEntries, batch: &[AddressRange]) -> Result<usize> {
    const SHARED: usize = 5;
    let rows = vec!["(?1, ?2, ?3, ?4, ?5, ?, ?, ?, ?)"; batch.len()].join(",");
    // "Or fail" spares SQLite a journal for each statement. An error undoes the whole transaction.
    let mut insert = db.prepare_cached(&format!(
        "INSERT OR FAIL INTO entries (list, tag, comment, expires_at, stamp, family, width, first, last)
         VALUES {rows}
         ON CONFLICT DO UPDATE SET
             comment = coalesce(excluded.comment, comment),
             expires_at = excluded.expires_at, stamp = excluded.stamp, origin = NULL
         WHERE expires_at IS NOT excluded.expires_at
             OR comment IS NOT coalesce(excluded.comment, comment)"
    ))?;
    insert.raw_bind_parameter(1, name(new.list))?;
    insert.raw_bind_parameter(2, new.tag.as_str())?;
    insert.raw_bind_parameter(3, new.comment.map(Comment::as_str))?;
    insert.raw_bind_parameter(4, new.expires_at.map(millis))?;
    insert.raw_bind_parameter(5, now())?;
    for (&range, at) in batch.iter().zip((SHARED + 1..).step_by(4)) {
        let (family, width, first, last) = key(range);
        insert.raw_bind_parameter(at, family)?;
        insert.raw_bind_parameter(at + 1, width)?;
        insert.raw_bind_parameter(at + 2, first)?;
        insert.raw_bind_parameter(at + 3, last)?;
    }
    Ok(insert.raw_execute()?)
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
    let (list, tag) = except.map(|it| (name(it.list), it.tag.as_str())).unzip();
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

fn delete(
    db: &Transaction,
    list: List,
    ranges: &[AddressRange],
    tag: &Tag,
) -> Result<Vec<AddressRange>> {
    let mut delete = db.prepare_cached(
        "DELETE FROM entries WHERE family = ? AND width = ? AND first = ? AND last = ? AND list = ? AND tag = ?",
    )?;
    let mut deleted = Vec::new();
    for &range in ranges {
        let (family, width, first, last) = key(range);
        if delete.execute((family, width, first, last, name(list), tag.as_str()))? > 0 {
            deleted.push(range);
        }
    }
    Ok(deleted)
}

/// The kernel ends an entry by itself, so this changes nothing that is in force.
fn remove_expired(db: &Transaction) -> Result<()> {
    db.execute("DELETE FROM entries WHERE expires_at <= ?", [now()])?;
    Ok(())
}

pub(super) fn key(range: AddressRange) -> (u8, u32, Octets, Octets) {
    let family = if range.family() == Family::V4 { 4 } else { 6 };
    (family, width(range), octets(range.first()), octets(range.last()))
}

pub(super) fn width(range: AddressRange) -> u32 {
    range.family().bits() - (range.span().last - range.span().first).leading_zeros()
}

/// An address as a blob, with no allocation for each of an import's millions.
pub(super) enum Octets {
    V4([u8; 4]),
    V6([u8; 16]),
}

fn octets(address: IpAddr) -> Octets {
    match address {
        IpAddr::V4(address) => Octets::V4(address.octets()),
        IpAddr::V6(address) => Octets::V6(address.octets()),
    }
}

impl ToSql for Octets {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::V4(octets) => octets.to_sql(to),
            Self::V6(octets) => octets.to_sql(to),
        }
    }
}

/// Reads [`LISTED_COLUMNS`].
pub(super) fn listed(row: &Row) -> Result<Listed> {
    let address = |column| {
        let bytes = row.get_ref(column).ok()?.as_blob().ok()?;
        <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .ok()
    };
    let range = address(1).zip(address(2)).and_then(|(first, last)| AddressRange::new(first, last));
    let list = row.get_ref(0)?.as_str()?;
    Ok(Listed {
        list: [List::Allow, List::Block]
            .into_iter()
            .find(|&it| name(it) == list)
            .context(super::DAMAGED)?,
        range: range.context(super::DAMAGED)?,
        expires_at: row
            .get::<_, Option<i64>>(3)?
            .map(|it| UNIX_EPOCH + Duration::from_millis(it.unsigned_abs())),
    })
}

pub(super) fn name(list: List) -> &'static str {
    match list {
        List::Allow => "allow",
        List::Block => "block",
    }
}

pub(super) fn millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

fn now() -> i64 {
    millis(SystemTime::now())
}

#[cfg(test)]
mod tests {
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
