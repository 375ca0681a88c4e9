//! Adds and removes this host's own list entries.

use std::{cell::LazyCell, collections::HashSet, time::SystemTime};

use anyhow::{Result, ensure};
use rusqlite::Transaction;

use super::{
    COUNT_ENTRIES, Store,
    columns::{LISTED_COLUMNS, key, listed, millis, now, width},
    lookup::LIVE,
};
use crate::{
    lists::{Comment, List, MAX_ENTRIES, Tag},
    range::AddressRange,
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

/// The rows in one statement.
const BATCH: usize = 256;
/// From this many ranges on, a scan of the table costs less than a step for each.
const IMPORT: usize = 1000;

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

        let is_import = ranges.len() >= IMPORT;
        self.write(|db| {
            let before = total(db)?;
            if is_import {
                db.execute_batch("DROP TRIGGER count_added; DROP TRIGGER count_removed")?;
            }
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
                for old in query.query_and_then((new.list.name(), new.tag.as_str()), listed)? {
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
            if is_import {
                db.execute_batch(COUNT_ENTRIES)?;
            }
            // A database that is over the cap already may still be renewed, and shrink.
            ensure!(
                total(db)? <= MAX_ENTRIES.max(before),
                "it would hold more than {MAX_ENTRIES} entries; remove some first"
            );
            let fills_tag = is_import && {
                let query = "SELECT count(*) FROM entries WHERE list = ? AND tag = ?";
                let in_tag: u32 =
                    db.query_row(query, (new.list.name(), new.tag.as_str()), |row| row.get(0))?;
                in_tag as usize == ranges.len()
            };
            Ok(Added { changed, fills_tag })
        })
    }

    /// The ranges whose entries would end sooner than they do now.
    pub(crate) fn shortened_by(&self, new: &NewEntries) -> Result<HashSet<AddressRange>> {
        let Some(end) = new.expires_at else { return Ok(HashSet::new()) };
        let (end, list, tag) = (millis(end), new.list.name(), new.tag.as_str());
        let longer =
            format!("SELECT {LISTED_COLUMNS} FROM entries WHERE {LIVE} AND list = ?2 AND tag = ?3");
        self.read(|db| {
            let mut found = HashSet::new();
            if new.ranges.len() >= IMPORT {
                let wanted = LazyCell::new(|| new.ranges.iter().collect::<HashSet<_>>());
                for old in db.prepare(&longer)?.query_and_then((end, list, tag), listed)? {
                    found.extend(Some(old?.range).filter(|it| wanted.contains(it)));
                }
                return Ok(found);
            }
            let mut query = db.prepare_cached(&format!(
                "{longer} AND family = ?4 AND width = ?5 AND first = ?6 AND last = ?7"
            ))?;
            for &range in new.ranges {
                let (family, width, first, last) = key(range);
                if query.exists((end, list, tag, family, width, first, last))? {
                    found.insert(range);
                }
            }
            Ok(found)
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
}

fn total(db: &Transaction) -> Result<usize> {
    Ok(db.query_row("SELECT total FROM sizes", [], |row| row.get::<_, u32>(0))? as usize)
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
    insert.raw_bind_parameter(1, new.list.name())?;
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
        if delete.execute((family, width, first, last, list.name(), tag.as_str()))? > 0 {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_additions_stop_at_the_cap() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = Store::open(&dir.path().join("db")).unwrap();
        // Storing that many would take a minute.
        store.connection.execute("UPDATE sizes SET total = ?", [MAX_ENTRIES as u32 - 1]).unwrap();
        let tag = "t".parse().unwrap();
        let mut add = |range: &str, replace| {
            let ranges = &[range.parse().unwrap()];
            let new = NewEntries {
                list: List::Block,
                ranges,
                tag: &tag,
                comment: None,
                expires_at: None,
            };
            store.add(&new, replace).map(drop).map_err(|error| error.to_string())
        };
        add("192.0.2.1", false).unwrap();
        for range in ["192.0.2.2", "2001:db8::2"] {
            assert!(add(range, false).unwrap_err().contains("more than 5000000 entries"));
        }
        add("192.0.2.1", false).unwrap();
        add("2001:db8::2", true).unwrap();
        assert_eq!(store.count(List::Block).unwrap(), MAX_ENTRIES);
    }
}
