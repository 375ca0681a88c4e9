//! The copy of the kernel's bans that outlives a reboot.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use rusqlite::Row;

use super::{
    Store,
    columns::{millis, time},
};
use crate::bans::Ban;

/// The kernel's clock moves in ticks, so the same ban reads a little differently each time.
const SAME_END_MS: u64 = 100;

impl Store {
    pub fn bans(&self) -> Result<Vec<Ban>> {
        self.read(|db| {
            let mut query =
                db.prepare("SELECT rule, source, until, offences, syns_only FROM bans")?;
            query.query_and_then([], ban)?.collect()
        })
    }

    /// Makes the copy equal to `bans`, and writes nothing if it already is. Returns the new ones.
    pub fn set_bans<'a>(&mut self, bans: &'a [Ban]) -> Result<Vec<&'a Ban>> {
        let stored = self.bans()?;
        let mut gone: HashMap<_, _> = stored.iter().map(|it| ((&it.rule, it.source), it)).collect();
        let is_same = |old: &Ban, new: &Ban| {
            old.offences == new.offences
                && millis(old.until).abs_diff(millis(new.until)) < SAME_END_MS
        };
        let new: Vec<_> = (bans.iter())
            .filter(|&ban| {
                !gone.remove(&(&ban.rule, ban.source)).is_some_and(|old| is_same(old, ban))
            })
            .collect();
        if new.is_empty() && gone.is_empty() {
            return Ok(new);
        }
        self.write(|db| {
            let mut delete = db.prepare("DELETE FROM bans WHERE rule = ? AND source = ?")?;
            for (rule, source) in gone.keys() {
                delete.execute((rule, source.to_string()))?;
            }
            let mut insert = db.prepare("REPLACE INTO bans VALUES (?, ?, ?, ?, ?)")?;
            for Ban { rule, source, until, offences, syns_only } in &new {
                insert.execute((rule, source.to_string(), millis(*until), offences, syns_only))?;
            }
            Ok(())
        })?;
        Ok(new)
    }
}

fn ban(row: &Row) -> Result<Ban> {
    Ok(Ban {
        rule: row.get(0)?,
        source: row.get_ref(1)?.as_str()?.parse().map_err(|_| anyhow!(super::DAMAGED))?,
        until: time(row.get(2)?),
        offences: row.get(3)?,
        syns_only: row.get(4)?,
    })
}
