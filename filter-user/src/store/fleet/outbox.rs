//! This host's changes, on their way to the bucket.

use anyhow::{Result, ensure};
use rusqlite::{OptionalExtension, Row, Transaction};

use super::{Changed, Store, View, deciding, entry, held, keys, position, queued, record, shared};
use crate::fleet::{Author, Edit, EntryKey, MAX_RECORDS, Millis, Record};

/// The most changes that are in flight at once.
const MOST_AT_ONCE: u32 = 1024;

#[derive(Debug, Default)]
pub struct Edited {
    /// How many entries were added, renewed or removed.
    pub effective: usize,
    pub changed: Changed,
}

/// The changes that the bucket has not taken. Their ids only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub count: u64,
    oldest: Option<i64>,
    newest: Option<i64>,
}

impl Backlog {
    /// Whether none of an earlier backlog's changes is left in this one.
    pub fn is_past(self, earlier: Self) -> bool {
        self.oldest.is_none() || self.oldest > earlier.newest
    }
}

impl Store {
    /// Makes changes here, and queues them for the other hosts. One that changes nothing here is
    /// queued too, since a host that is cut off may have done the opposite.
    pub fn edit_fleet<'a>(
        &mut self,
        edits: impl IntoIterator<Item = (EntryKey, Edit<'a>)>,
        by: &Author,
        view: &View,
    ) -> Result<Edited> {
        self.write(|db| {
            let (mut edited, mut grows) = (Edited::default(), false);
            for (key, edit) in edits {
                let seen = deciding(db, &key, view.now)?;
                let live = seen.as_ref().filter(|it| it.is_live(view.now));
                let mut new = Record::new(key.clone(), edit, by, view.now, seen.as_ref());
                let is_same = live.map_or(new.removed, |old| {
                    !new.removed && (old.expires_at, &old.comment, &old.item) == (new.expires_at, &new.comment, &new.item)
                });
                if is_same && matches!(edit, Edit::Add { if_different: true, .. }) {
                    continue;
                }
                edited.effective += usize::from(!is_same);
                grows |= seen.is_none();
                queue(db, &key, &mut new, view)?;
                shared::place(db, &key, Some(&new), view, &mut edited.changed)?;
            }
            ensure!(
                !grows || size(db)? <= MAX_RECORDS,
                "the fleet would hold more than {MAX_RECORDS} entries and recent removals; use a feed for large lists"
            );
            Ok(edited)
        })
    }

    /// The change that decides an entry, as far as this host knows.
    pub fn fleet_record(&self, key: &EntryKey, now: Millis) -> Result<Option<Record>> {
        self.read(|db| deciding(db, key, now))
    }

    pub fn backlog(&self) -> Result<Backlog> {
        let query = "SELECT count(*), min(id), max(id) FROM fleet_outbox WHERE sequence IS NULL";
        self.read(|db| {
            let (count, oldest, newest): (u32, _, _) =
                db.prepare_cached(query)?.query_row([], |row| row.try_into())?;
            Ok(Backlog { count: count.into(), oldest, newest })
        })
    }

    /// The oldest changes that the bucket has not taken, with their ids.
    pub fn unshared(&self) -> Result<Vec<(i64, Record)>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT record, id FROM fleet_outbox WHERE sequence IS NULL AND floor IS NULL
                 ORDER BY id LIMIT ?",
            )?;
            query.query_and_then([MOST_AT_ONCE], |row| Ok((row.get(1)?, record(row)?)))?.collect()
        })
    }

    /// Notes the sequence under which the bucket took each change.
    pub fn mark_shared(&mut self, taken: &[(i64, u64)], view: &View) -> Result<Changed> {
        self.write(|db| {
            let mut update =
                db.prepare_cached("UPDATE fleet_outbox SET sequence = ? WHERE id = ?")?;
            for &(id, sequence) in taken {
                update.execute((sequence.cast_signed(), id))?;
            }
            let mut changed = Changed::default();
            drop_passed(db, view, &mut changed)?;
            Ok(changed)
        })
    }
}

/// Stamps a change above those that this host has seen, and puts it in the outbox.
fn queue(db: &Transaction, key: &EntryKey, new: &mut Record, view: &View) -> Result<()> {
    let entry = entry(key);
    let mut floor_of = db.prepare_cached("SELECT floor FROM fleet_outbox WHERE entry = ?")?;
    let own_floor =
        floor_of.query_row([&entry], |row| row.get::<_, Option<Millis>>(0)).optional()?;
    let above = |found: Option<(Record, i64)>| found.map_or(0, |it| it.0.stamp + 1);
    let floor = match own_floor {
        Some(None) => above(queued(db, &entry)?),
        guessed => guessed.flatten().unwrap_or(0),
    };
    let floor = floor.max(above(held(db, &entry)?));
    if !view.is_guess {
        new.stamp = new.stamp.max(floor);
    }
    db.prepare_cached("REPLACE INTO fleet_outbox (entry, record, floor) VALUES (?, ?, ?)")?
        .execute((&entry, serde_json::to_string(new)?, view.is_guess.then_some(floor)))?;
    Ok(())
}

/// Moves the changes that were made by a guess at the fleet's clock. None of them has been sent.
pub fn correct(db: &Transaction, error: Millis) -> Result<()> {
    let mut query =
        db.prepare("SELECT record, id, floor FROM fleet_outbox WHERE floor IS NOT NULL")?;
    let read = |row: &Row| anyhow::Ok((record(row)?, row.get::<_, i64>(1)?, row.get(2)?));
    let guessed = query.query_and_then([], read)?.collect::<Result<Vec<_>>>()?;
    let mut update = db.prepare("UPDATE fleet_outbox SET record = ?, floor = NULL WHERE id = ?")?;
    if !guessed.is_empty() {
        // Their expiries have moved.
        db.execute("UPDATE fleet SET terms = NULL", [])?;
    }
    for (mut record, id, floor) in guessed {
        record.correct(error);
        record.stamp = record.stamp.max(floor);
        update.execute((serde_json::to_string(&record)?, id))?;
    }
    Ok(())
}

/// Drops the changes that reading has gone past: they were deleted from the bucket before it.
pub fn drop_passed(db: &Transaction, view: &View, changed: &mut Changed) -> Result<()> {
    let position = position(db)?;
    if !position.is_whole {
        return Ok(());
    }
    let query = "DELETE FROM fleet_outbox WHERE sequence <= ? RETURNING record";
    let passed = keys(db, query, [position.sequence.cast_signed()])?;
    passed.iter().try_for_each(|key| shared::settle(db, key, view, changed))
}

fn size(db: &Transaction) -> Result<usize> {
    let query = "SELECT (SELECT count(*) FROM fleet_records) + count(*) FROM fleet_outbox
                 WHERE entry NOT IN (SELECT entry FROM fleet_records)";
    Ok(db.query_row(query, [], |row| row.get::<_, u32>(0))? as usize)
}
