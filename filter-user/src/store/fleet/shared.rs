//! The entries that the fleet's records come to on this host.

use anyhow::{Context, Result};
use rusqlite::{Connection, Row, Transaction};

use super::{DAMAGED, Store, deciding, keys, position, record};
use crate::{
    fleet::{Admission, EntryKey, Millis, Record},
    lists::{Comment, List},
    range::AddressRange,
    store::{
        columns::{self, LISTED_COLUMNS, listed},
        lookup::{Table, scan},
    },
};

const IS_ENTRY: &str =
    "family = ?1 AND width = ?2 AND first = ?3 AND last = ?4 AND list = ?5 AND tag = ?6";

/// How this host sees the fleet at one moment.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub admission: &'a Admission,
    /// The fleet's time, whether that is a guess, and how far it is ahead of the wall's.
    pub now: Millis,
    pub is_guess: bool,
    pub skew: Millis,
}

/// Where the lists have changed.
#[derive(Debug, Default)]
pub struct Changed {
    ranges: Vec<AddressRange>,
    is_everywhere: bool,
}

impl Changed {
    /// Nothing changed outside these.
    pub fn ranges(self) -> Vec<AddressRange> {
        if self.is_everywhere { AddressRange::EVERYWHERE.into() } else { self.ranges }
    }
}

/// An entry on which this host differs from the fleet.
#[derive(Debug)]
pub struct Objection {
    pub key: EntryKey,
    /// True if it is kept although it was removed, and false if it is refused.
    pub in_force: bool,
    pub reason: String,
}

impl Store {
    /// The ranges of a tag's shared entries, refused ones included.
    pub fn shared_under(&self, list: List, tag: &str) -> Result<Vec<AddressRange>> {
        let query =
            format!("SELECT {LISTED_COLUMNS} FROM shared_entries WHERE list = ? AND tag = ?");
        self.read(|db| {
            db.prepare(&query)?
                .query_and_then((list.name(), tag), |row| Ok(listed(row)?.range))?
                .collect()
        })
    }

    /// How many there are, and the first few.
    pub fn objections(&self, most: u32) -> Result<(u64, Vec<Objection>)> {
        const OBJECTED: &str = "FROM shared_entries WHERE objection IS NOT NULL";
        let read = |row: &Row| {
            Ok(Objection { key: key(row)?, in_force: row.get(5)?, reason: row.get(6)? })
        };
        self.read(|db| {
            let count: u32 =
                db.query_row(&format!("SELECT count(*) {OBJECTED}"), [], |row| row.get(0))?;
            let query =
                format!("SELECT {LISTED_COLUMNS}, tag, in_force, objection {OBJECTED} LIMIT ?");
            Ok((
                count.into(),
                db.prepare(&query)?.query_and_then([most], read)?.collect::<Result<_>>()?,
            ))
        })
    }

    /// Judges the entries again after a change to the policy, the essential peers or the wall clock.
    pub fn review_fleet(&mut self, view: &View) -> Result<Changed> {
        self.write(|db| {
            let mut changed = Changed::default();
            let filled: Option<String> =
                db.query_row("SELECT terms FROM fleet", [], |row| row.get(0))?;
            let mut doubtful = if !position(db)?.is_whole {
                // The records say too little until they have all been read, which brings a refill.
                keys(db, "SELECT record FROM fleet_outbox", [])?
            } else if filled == Some(terms(view)) {
                keys_where(db, "objection IS NOT NULL")?
            } else {
                refill(db, view, &mut changed)?;
                return Ok(changed);
            };
            for peer in &view.admission.exposed {
                scan(db, Table::Shared, ", tag", peer.address.into(), None, |row| {
                    doubtful.extend(Some(key(row)?).filter(|key| key.list == List::Block));
                    Ok(())
                })?;
            }
            doubtful.iter().try_for_each(|key| settle(db, key, view, &mut changed))?;
            Ok(changed)
        })
    }
}

/// All that could change the verdict on, or the expiry of, any entry.
fn terms(view: &View) -> String {
    let Admission { accept_allows, widest_prefix, .. } = view.admission;
    format!("{accept_allows} {} {} {}", widest_prefix.ipv4, widest_prefix.ipv6, view.skew)
}

/// Works out every entry anew.
pub fn refill(db: &Transaction, view: &View, changed: &mut Changed) -> Result<()> {
    changed.is_everywhere = true;
    // An allow may have to stay although its record is gone.
    db.execute_batch("DELETE FROM shared_entries WHERE list = 'block'; DELETE FROM shared_items")?;
    let allows = keys_where(db, "TRUE")?;
    let mut query = db.prepare("SELECT record FROM fleet_records ORDER BY entry")?;
    for record in query.query_and_then([], record)? {
        let record = record?;
        place(db, &record.key(), Some(&record), view, changed)?;
    }
    for key in allows.iter().chain(&keys(db, "SELECT record FROM fleet_outbox", [])?) {
        settle(db, key, view, changed)?;
    }
    db.execute("UPDATE fleet SET terms = ?", [terms(view)])?;
    Ok(())
}

/// Makes one entry agree with the record that decides it.
pub fn settle(db: &Transaction, key: &EntryKey, view: &View, changed: &mut Changed) -> Result<()> {
    place(db, key, deciding(db, key, view.now)?.as_ref(), view, changed)
}

pub fn place(
    db: &Transaction,
    key: &EntryKey,
    record: Option<&Record>,
    view: &View,
    changed: &mut Changed,
) -> Result<()> {
    if key.is_of_item() {
        return place_item(db, key, record.filter(|it| it.is_live(view.now)), view);
    }
    let (family, width, first, last) = columns::key(key.range);
    let (list, tag) = (key.list.name(), key.tag.as_str());
    let rows = if let Some(record) = record.filter(|it| it.is_live(view.now)) {
        let comment = record.comment.as_ref().map(Comment::as_str);
        let expires_at = record.expires_at.map(|end| (end - view.skew).max(0));
        let (origin, refusal) = (record.origin.as_str(), view.admission.refuses(key));
        db.prepare_cached(
            "INSERT OR FAIL INTO shared_entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10 IS NULL, ?10)
             ON CONFLICT DO UPDATE SET
                 comment = ?7, expires_at = ?8, origin = ?9, in_force = ?10 IS NULL, objection = ?10
             WHERE (comment, expires_at, origin, objection) IS NOT (?7, ?8, ?9, ?10)",
        )?
        .execute((family, width, first, last, list, tag, comment, expires_at, origin, refusal))?
    } else if record.is_none_or(|it| it.removed) && keep_if_needed(db, key, view)? {
        0
    } else {
        db.prepare_cached(&format!("DELETE FROM shared_entries WHERE {IS_ENTRY}"))?
            .execute((family, width, first, last, list, tag))?
    };
    if rows > 0 && !changed.is_everywhere {
        changed.ranges.push(key.range);
    }
    Ok(())
}

fn place_item(db: &Transaction, key: &EntryKey, live: Option<&Record>, view: &View) -> Result<()> {
    db.prepare_cached("DELETE FROM shared_items WHERE key = ?")?.execute([key.tag.as_str()])?;
    if let Some(record @ Record { item: Some(item), .. }) = live {
        db.prepare_cached("INSERT INTO shared_items VALUES (?, ?, ?, ?, ?, ?)")?.execute((
            key.tag.as_str(),
            serde_json::to_string(item)?,
            record.comment.as_ref().map(Comment::as_str),
            record.expires_at.map(|end| (end - view.skew).max(0)),
            record.origin.as_str(),
            record.stamp,
        ))?;
    }
    Ok(())
}

/// Returns whether an entry stays in force although the fleet no longer has it.
fn keep_if_needed(db: &Transaction, key: &EntryKey, view: &View) -> Result<bool> {
    let Some(reason) = view.admission.keeps(key) else { return Ok(false) };
    let (family, width, first, last) = columns::key(key.range);
    let (list, tag, now) = (key.list.name(), key.tag.as_str(), view.now - view.skew);
    let mut update = db.prepare_cached(&format!(
        "UPDATE shared_entries SET objection = ?7
         WHERE {IS_ENTRY} AND in_force AND (expires_at IS NULL OR expires_at > ?8)"
    ))?;
    Ok(update.execute((family, width, first, last, list, tag, reason, now))? > 0)
}

fn keys_where(db: &Connection, condition: &str) -> Result<Vec<EntryKey>> {
    let query = format!("SELECT {LISTED_COLUMNS}, tag FROM shared_entries WHERE {condition}");
    db.prepare(&query)?.query_and_then([], key)?.collect()
}

/// Reads [`LISTED_COLUMNS`] and a tag.
fn key(row: &Row) -> Result<EntryKey> {
    let (listed, tag) = (listed(row)?, row.get::<_, String>(4)?);
    Ok(EntryKey {
        list: listed.list,
        range: listed.range,
        tag: tag.try_into().ok().context(DAMAGED)?,
    })
}
