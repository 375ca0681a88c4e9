//! Merges what is read from the bucket, and works out what should leave it.

use anyhow::Result;
use rusqlite::Transaction;

use super::{Changed, Store, View, entry, held, keys, outbox, position, queued, shared};
use crate::fleet::{Batch, Millis, Position, Stored, link::Sweep};

/// The most records that are deleted from the bucket at once.
const MOST_AT_ONCE: u32 = 256;
/// A record stays this long past its end, so that hosts that are a little behind still read it.
const GRACE: Millis = 2000;

impl Store {
    /// Where to go on reading, and whether the bucket has lost what this host had read from it.
    /// Then all of that is queued to be sent again, so that losing NATS's disks unblocks nobody.
    pub fn resume_fleet(
        &mut self,
        created: Millis,
        last_sequence: u64,
    ) -> Result<(Position, bool)> {
        self.write(|db| {
            let known: Option<Millis> = db.query_row("SELECT bucket FROM fleet", [], |row| row.get(0))?;
            let old = position(db)?;
            if known == Some(created) && old.sequence <= last_sequence {
                return Ok((old, false));
            }
            db.execute_batch(
                "UPDATE fleet_outbox SET sequence = NULL;
                 INSERT OR IGNORE INTO fleet_outbox (entry, record) SELECT entry, record FROM fleet_records",
            )?;
            db.execute("UPDATE fleet SET bucket = ?, position = 0, is_whole = 0", [created])?;
            Ok((Position::default(), known.is_some()))
        })
    }

    pub fn merge_fleet(&mut self, batch: &Batch, view: &View) -> Result<Changed> {
        self.write(|db| {
            let was_whole = position(db)?.is_whole && !batch.starts_over;
            if batch.starts_over {
                db.execute_batch("DELETE FROM fleet_records; DELETE FROM fleet_litter")?;
            }
            for stored in &batch.records {
                merge(db, stored, view.now)?;
            }
            db.execute(
                "UPDATE fleet SET position = ?1, is_whole = ?2, joined = joined OR ?2
                 WHERE position != ?1 OR is_whole != ?2",
                (batch.position.sequence.cast_signed(), batch.position.is_whole),
            )?;

            let mut changed = Changed::default();
            outbox::drop_passed(db, view, &mut changed)?;
            if was_whole {
                for stored in &batch.records {
                    shared::settle(db, &stored.record.key(), view, &mut changed)?;
                }
            } else if batch.position.is_whole {
                shared::refill(db, view, &mut changed)?;
            }
            Ok(changed)
        })
    }

    /// Forgets the records that have ended. Returns the next sequences to delete from the bucket.
    pub fn sweep_fleet(&mut self, sweep: &Sweep, view: &View) -> Result<(Vec<u64>, Changed)> {
        self.write(|db| {
            let mut changed = Changed::default();
            if !position(db)?.is_whole {
                return Ok((Vec::new(), changed));
            }
            let mut delete = db.prepare_cached("DELETE FROM fleet_litter WHERE sequence = ?")?;
            for sequence in &sweep.deleted {
                delete.execute([sequence.cast_signed()])?;
            }
            db.execute("DELETE FROM fleet_litter WHERE noted_at < ?", [sweep.swept_until])?;

            // What a record replaced must be gone before it goes, or a new host would take that for
            // the winner. So those that end now wait for a later round.
            let mut query =
                db.prepare_cached("SELECT sequence FROM fleet_litter ORDER BY id LIMIT ?")?;
            let due = query.query_map([MOST_AT_ONCE], |row| row.get(0).map(i64::cast_unsigned))?;
            let due = due.collect::<Result<_, _>>()?;

            let horizon = sweep.read_until - GRACE;
            db.execute(
                "INSERT OR IGNORE INTO fleet_litter (sequence, noted_at)
                 SELECT sequence, ? FROM fleet_records WHERE ends_at < ?",
                (view.now, horizon),
            )?;
            for key in
                keys(db, "DELETE FROM fleet_records WHERE ends_at < ? RETURNING record", [horizon])?
            {
                shared::settle(db, &key, view, &mut changed)?;
            }
            Ok((due, changed))
        })
    }
}

/// Keeps the winner of a record and the one held for its entry. The loser is litter.
fn merge(db: &Transaction, stored: &Stored, now: Millis) -> Result<()> {
    let Stored { record, sequence, stored_at } = stored;
    let (entry, sequence) = (entry(&record.key()), sequence.cast_signed());
    if let Some((_, id)) = queued(db, &entry)?.filter(|(own, _)| own == record) {
        db.prepare_cached("DELETE FROM fleet_outbox WHERE id = ?")?.execute([id])?;
    }
    let loser = held(db, &entry)?.map(|(old, old_sequence)| {
        if record.replaces(&old, *stored_at) { old_sequence } else { sequence }
    });
    if let Some(loser) = loser {
        // A sweeper of release 1 cannot read an item's records, so its progress says nothing of them.
        let now = if record.item.is_some() { Millis::MAX } else { now };
        db.prepare_cached("INSERT OR IGNORE INTO fleet_litter (sequence, noted_at) VALUES (?, ?)")?
            .execute((loser, now))?;
    }
    if loser != Some(sequence) {
        db.prepare_cached("REPLACE INTO fleet_records VALUES (?, ?, ?, ?)")?.execute((
            sequence,
            entry,
            serde_json::to_string(record)?,
            record.ends_at(),
        ))?;
    }
    Ok(())
}
