//! The last good copy of each feed, for a host that starts while its origin cannot be reached.

use std::fmt::Write;

use anyhow::{Context, Result};
use rusqlite::OptionalExtension;

use super::{
    Store,
    columns::{millis, time},
};
use crate::{
    feeds::{Backoff, Expiry, FeedCopy, FeedMetadata, Version, memory},
    lists::Contents,
};

impl Store {
    pub fn feed(&self, key: &str) -> Result<Option<FeedCopy>> {
        self.read(|db| {
            let mut query = db.prepare(
                "SELECT entries, skipped, checked_at, tag, last_modified, ipv4, ipv6, expiries
                 FROM feeds JOIN feed_contents USING (key) WHERE key = ?",
            )?;
            let mut rows = query.query([key])?;
            let Some(row) = rows.next()? else { return Ok(None) };
            let facts = FeedMetadata {
                entries: row.get(0)?,
                skipped: row.get(1)?,
                checked_at: time(row.get(2)?),
                version: Version { tag: row.get(3)?, last_modified: row.get(4)? },
                expiries: row
                    .get_ref(7)?
                    .as_str()?
                    .lines()
                    .map(expiry)
                    .collect::<Option<_>>()
                    .context(super::DAMAGED)?,
            };
            let contents =
                Contents::from_bytes(row.get_ref(5)?.as_blob()?, row.get_ref(6)?.as_blob()?)?;
            Ok(Some(FeedCopy { contents: memory::count(contents), facts }))
        })
    }

    /// Without `contents`, those that are stored stay.
    pub fn save_feed(
        &mut self,
        key: &str,
        facts: &FeedMetadata,
        contents: Option<&Contents>,
    ) -> Result<()> {
        let FeedMetadata { entries, skipped, checked_at, version, expiries } = facts;
        let Version { tag, last_modified } = version;
        self.write(|db| {
            let row = (key, entries, skipped, millis(*checked_at), tag, last_modified);
            db.execute("REPLACE INTO feeds VALUES (?, ?, ?, ?, ?, ?)", row)?;
            if let Some([ipv4, ipv6]) = contents.map(Contents::to_bytes) {
                let mut lines = String::new();
                expiries
                    .iter()
                    .try_for_each(|it| writeln!(lines, "{} {}", it.range, millis(it.at)))?;
                db.execute(
                    "REPLACE INTO feed_contents VALUES (?, ?, ?, ?)",
                    (key, ipv4, ipv6, lines),
                )?;
            }
            Ok(())
        })
    }

    pub(crate) fn backoff(&self, key: &str) -> Result<Option<Backoff>> {
        self.read(|db| {
            let query = "SELECT backoff FROM feed_backoffs WHERE key = ?";
            let json: Option<String> = db.query_row(query, [key], |row| row.get(0)).optional()?;
            Ok(json.map(|it| serde_json::from_str(&it)).transpose()?)
        })
    }

    pub(crate) fn save_backoff(&mut self, key: &str, backoff: Option<&Backoff>) -> Result<()> {
        self.write(|db| {
            match backoff.map(serde_json::to_string).transpose()? {
                Some(json) => {
                    db.execute("REPLACE INTO feed_backoffs VALUES (?, ?)", (key, json))?
                }
                None => db.execute("DELETE FROM feed_backoffs WHERE key = ?", [key])?,
            };
            Ok(())
        })
    }

    /// Writes nothing if there are no others.
    pub fn keep_only_feeds(&mut self, keys: &[String]) -> Result<()> {
        let mut others: Vec<String> = self.read(|db| {
            Ok(db
                .prepare("SELECT key FROM feeds UNION SELECT key FROM feed_backoffs")?
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()?)
        })?;
        others.retain(|key| !keys.contains(key));
        others.iter().try_for_each(|key| {
            self.write(|db| {
                db.execute("DELETE FROM feeds WHERE key = ?", [key])?;
                db.execute("DELETE FROM feed_contents WHERE key = ?", [key])?;
                db.execute("DELETE FROM feed_backoffs WHERE key = ?", [key])?;
                Ok(())
            })
        })
    }
}

fn expiry(line: &str) -> Option<Expiry> {
    let (range, at) = line.split_once(' ')?;
    Some(Expiry { range: range.parse().ok()?, at: time(at.parse().ok()?) })
}
