//! This host's copy of its fleet's state.
//!
//! The fleet's entries are kept apart from the host's own, so that no other host can shorten or
//! remove those.

mod outbox;
mod records;
mod shared;

use std::net::IpAddr;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, Row, Transaction};

pub use self::{
    outbox::{Backlog, Edited},
    shared::{Changed, Objection, View},
};
use super::{DAMAGED, Store, columns::width};
use crate::{
    fleet::{Clock, EntryKey, Millis, Position, Record},
    lists::Label,
};

#[derive(Debug)]
pub struct Membership {
    pub host: Label<32>,
    pub name: String,
    /// Whether the fleet's state has ever been read to its end.
    pub joined: bool,
    pub clock: Option<Clock>,
    pub servers: Vec<IpAddr>,
}

impl Store {
    pub fn membership(&self) -> Result<Option<Membership>> {
        self.read(|db| {
            let mut query = db.prepare("SELECT host, name, joined, clock, servers FROM fleet")?;
            let read = |row: &Row| {
                let [clock, servers]: [Option<String>; 2] = [row.get(3)?, row.get(4)?];
                Ok(Membership {
                    host: row.get::<_, String>(0)?.parse().ok().context(DAMAGED)?,
                    name: row.get(1)?,
                    joined: row.get(2)?,
                    clock: clock.and_then(|it| serde_json::from_str(&it).ok()),
                    servers: servers
                        .and_then(|it| serde_json::from_str(&it).ok())
                        .unwrap_or_default(),
                })
            };
            query.query_and_then([], read)?.next().transpose()
        })
    }

    /// Starts afresh in a fleet. Nothing of another one is carried over but the host's id.
    pub fn join_fleet(&mut self, name: &str) -> Result<Membership> {
        let host = match self.membership()? {
            Some(earlier) => earlier.host,
            None => format!("{:016x}", getrandom::u64()?).parse().map_err(anyhow::Error::msg)?,
        };
        self.write(|db| {
            db.execute_batch(
                "DELETE FROM fleet; DELETE FROM fleet_records; DELETE FROM fleet_outbox;
                 DELETE FROM fleet_litter; DELETE FROM shared_entries; DELETE FROM shared_items",
            )?;
            let insert = "INSERT INTO fleet VALUES (?, ?, NULL, 0, 0, 0, NULL, NULL, NULL)";
            Ok(db.execute(insert, (host.as_str(), name))?)
        })?;
        Ok(Membership {
            host,
            name: name.to_owned(),
            joined: false,
            clock: None,
            servers: Vec::new(),
        })
    }

    /// Takes the fleet's entries off the lists, and returns whether there were any. The records
    /// and the outbox stay, so that a return to the fleet loses nothing.
    pub fn leave_fleet(&mut self) -> Result<bool> {
        let query =
            "SELECT EXISTS (SELECT * FROM shared_entries) OR EXISTS (SELECT * FROM shared_items)";
        if !self.read(|db| Ok(db.query_row(query, [], |row| row.get::<_, bool>(0))?))? {
            return Ok(false);
        }
        self.write(|db| {
            Ok(db.execute_batch("DELETE FROM shared_entries; DELETE FROM shared_items; UPDATE fleet SET terms = NULL")?)
        })?;
        Ok(true)
    }

    pub fn save_fleet_servers(&mut self, addresses: &[IpAddr]) -> Result<()> {
        let addresses = serde_json::to_string(addresses)?;
        self.write(|db| Ok(db.execute("UPDATE fleet SET servers = ?", [addresses]).map(drop)?))
    }

    /// With `error`, the clock has been a guess until now, and was behind by that much.
    pub fn save_fleet_clock(&mut self, clock: &Clock, error: Option<Millis>) -> Result<()> {
        self.write(|db| {
            db.execute("UPDATE fleet SET clock = ?", [serde_json::to_string(clock)?])?;
            error.map_or(Ok(()), |error| outbox::correct(db, error))
        })
    }
}

fn position(db: &Connection) -> Result<Position> {
    let mut query = db.prepare_cached("SELECT position, is_whole FROM fleet")?;
    let (sequence, is_whole): (i64, bool) = query.query_row([], |row| row.try_into())?;
    Ok(Position { sequence: sequence.cast_unsigned(), is_whole })
}

/// The value of an `entry` column.
fn entry(key: &EntryKey) -> Vec<u8> {
    let (family, span) = (key.range.family(), key.range.span());
    let length = family.bits() as usize / 8;
    [
        &[family as u8, width(key.range) as u8],
        &span.first.to_be_bytes()[..length],
        &span.last.to_be_bytes()[..length],
        key.list.name().as_bytes(),
        key.tag.as_str().as_bytes(),
    ]
    .concat()
}

/// Reads a row whose first column is a `record`.
fn record(row: &Row) -> Result<Record> {
    serde_json::from_str(row.get_ref(0)?.as_str()?).ok().context(DAMAGED)
}

/// An entry's record in `fleet_records` or `fleet_outbox`, and that row's number.
fn find(db: &Connection, query: &str, entry: &[u8]) -> Result<Option<(Record, i64)>> {
    let mut query = db.prepare_cached(query)?;
    let found = query.query_row([entry], |row| Ok((record(row), row.get(1)?))).optional()?;
    found.map(|(record, number)| Ok((record?, number))).transpose()
}

/// The bucket's winner, and its sequence.
fn held(db: &Connection, entry: &[u8]) -> Result<Option<(Record, i64)>> {
    find(db, "SELECT record, sequence FROM fleet_records WHERE entry = ?", entry)
}

/// This host's change that has not been read back yet, and its id.
fn queued(db: &Connection, entry: &[u8]) -> Result<Option<(Record, i64)>> {
    find(db, "SELECT record, id FROM fleet_outbox WHERE entry = ?", entry)
}

/// The record that decides an entry on this host: its own, if that will win in the bucket.
fn deciding(db: &Connection, key: &EntryKey, now: Millis) -> Result<Option<Record>> {
    let entry = entry(key);
    Ok(match (queued(db, &entry)?, held(db, &entry)?) {
        (Some((own, id)), Some((held, _))) => {
            // A stamp that is still a guess will be raised above the other.
            let mut query =
                db.prepare_cached("SELECT floor IS NOT NULL FROM fleet_outbox WHERE id = ?")?;
            let wins = own.replaces(&held, now) || query.query_row([id], |row| row.get(0))?;
            Some(if wins { own } else { held })
        }
        (own, held) => own.or(held).map(|it| it.0),
    })
}

/// The entries of the records that a query returns.
fn keys(db: &Transaction, query: &str, parameters: impl rusqlite::Params) -> Result<Vec<EntryKey>> {
    db.prepare_cached(query)?.query_and_then(parameters, |row| Ok(record(row)?.key()))?.collect()
}

#[cfg(test)]
mod tests;
