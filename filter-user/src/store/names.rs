//! Copies of the files of server names, for an agent that starts while one is broken.

use std::{os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use rusqlite::OptionalExtension;

use super::Store;
use crate::policy::Pattern;

impl Store {
    pub fn names(&self, path: &Path) -> Result<Option<Arc<[Pattern]>>> {
        self.read(|db| {
            let query = "SELECT names FROM name_files WHERE path = ?";
            let text =
                db.query_row(query, [path.as_os_str().as_bytes()], |row| row.get::<_, String>(0));
            let parse = |text: String| text.lines().map(str::parse).collect::<Result<_, _>>();
            text.optional()?.map(parse).transpose().map_err(|_| anyhow!(super::DAMAGED))
        })
    }

    /// Makes these the only copies, and writes nothing if they are.
    pub fn set_names(&mut self, files: &[(&Path, &[Pattern])]) -> Result<()> {
        let count = self.read(|db| {
            Ok(db.query_row("SELECT count(*) FROM name_files", [], |row| row.get::<_, u32>(0))?)
        })?;
        let is_stored = |&(path, patterns): &(&Path, &[Pattern])| {
            self.names(path).is_ok_and(|it| it.as_deref() == Some(patterns))
        };
        if count as usize == files.len() && files.iter().all(is_stored) {
            return Ok(());
        }
        self.write(|db| {
            db.execute("DELETE FROM name_files", [])?;
            for (path, patterns) in files {
                let text = patterns.iter().map(Pattern::to_string).collect::<Vec<_>>().join("\n");
                db.execute(
                    "INSERT INTO name_files VALUES (?, ?)",
                    (path.as_os_str().as_bytes(), text),
                )?;
            }
            Ok(())
        })
    }
}
