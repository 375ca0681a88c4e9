//! Copies of policy files, for an agent that starts with one that it should not run.

use anyhow::Result;
use rusqlite::{OptionalExtension, Transaction};

use super::Store;
use crate::policy::Source;

#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// The last policy that was applied for good.
    LastGood,
    /// One that was applied on trial since then, and has not been confirmed.
    Unconfirmed,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::LastGood => "last-good",
            Self::Unconfirmed => "unconfirmed",
        }
    }
}

impl Store {
    pub fn policy(&self, role: Role) -> Result<Option<Source>> {
        self.read(|db| {
            let query = "SELECT name, text FROM policies WHERE role = ?";
            let source = db.query_row(query, [role.name()], |row| {
                Ok(Source { name: row.get(0)?, text: row.get(1)? })
            });
            Ok(source.optional()?)
        })
    }

    /// Saving a good policy forgets the unconfirmed one.
    pub fn save_policy(&mut self, role: Role, source: &Source) -> Result<()> {
        let is_saved = self.policy(role)?.as_ref() == Some(source);
        if is_saved && self.policy(Role::Unconfirmed)?.is_none() {
            return Ok(());
        }
        self.write(|db: &Transaction| {
            db.execute("DELETE FROM policies WHERE role = ?", [Role::Unconfirmed.name()])?;
            db.execute(
                "REPLACE INTO policies VALUES (?, ?, ?)",
                (role.name(), &source.name, &source.text),
            )?;
            Ok(())
        })
    }
}
