//! The rules, proxies and blocked hostnames that commands added.

use anyhow::{Context, Result};
use rusqlite::Row;

use super::{
    DAMAGED, Store,
    columns::{millis, now, time},
};
use crate::{
    items::{Item, StoredItem},
    lists::Comment,
};

impl Store {
    /// Those that have not expired, in the order in which they apply: this host's own first.
    pub(crate) fn items(&self) -> Result<Vec<StoredItem>> {
        const LIVE: &str = "WHERE expires_at IS NULL OR expires_at > ?";
        self.read(|db| {
            let mut all = Vec::new();
            for query in [
                format!("SELECT item, comment, expires_at, NULL FROM items {LIVE} ORDER BY rowid"),
                format!(
                    "SELECT item, comment, expires_at, origin FROM shared_items {LIVE}
                     ORDER BY stamp, item ->> 'position', key"
                ),
            ] {
                let mut query = db.prepare_cached(&query)?;
                all.extend(query.query_and_then([now()], item)?.collect::<Result<Vec<_>>>()?);
            }
            Ok(all)
        })
    }

    /// One that is there already keeps its place.
    pub(crate) fn put_items(&mut self, items: &[StoredItem]) -> Result<()> {
        self.write(|db| {
            db.execute("DELETE FROM items WHERE expires_at <= ?", [now()])?;
            let mut put = db.prepare(
                "INSERT INTO items VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET item = ?2, comment = ?3, expires_at = ?4",
            )?;
            for StoredItem { item, comment, expires_at, .. } in items {
                let comment = comment.as_ref().map(Comment::as_str);
                put.execute((
                    item.key(),
                    serde_json::to_string(item)?,
                    comment,
                    expires_at.map(millis),
                ))?;
            }
            Ok(())
        })
    }

    pub(crate) fn remove_items<'a>(&mut self, items: impl Iterator<Item = &'a Item>) -> Result<()> {
        self.write(|db| {
            let mut delete = db.prepare("DELETE FROM items WHERE key = ?")?;
            items.into_iter().try_for_each(|item| Ok(delete.execute([item.key()]).map(drop)?))
        })
    }
}

fn item(row: &Row) -> Result<StoredItem> {
    Ok(StoredItem {
        item: serde_json::from_str(row.get_ref(0)?.as_str()?).ok().context(DAMAGED)?,
        comment: row.get::<_, Option<String>>(1)?.and_then(|it| it.try_into().ok()),
        expires_at: row.get::<_, Option<i64>>(2)?.map(time),
        origin: row.get(3)?,
    })
}
