//! Copies of the files of server names, for an agent that starts while one is broken.

use std::{os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use rusqlite::{Connection, OptionalExtension};

use super::Store;
use crate::policy::Pattern;

impl Store {
    pub fn names(&self, path: &Path) -> Result<Option<Arc<[Pattern]>>> {
        self.read(|db| {
            let parse = |text: String| text.lines().map(str::parse).collect::<Result<_, _>>();
            stored_text(db, path)?.map(parse).transpose().map_err(|_| anyhow!(super::DAMAGED))
        })
    }

    /// Makes these the only copies, and writes nothing if they are.
    pub fn set_names(&mut self, files: &[(&Path, &[Pattern])]) -> Result<()> {
        let are_stored = self.read(|db| {
            let count: u32 =
                db.query_row("SELECT count(*) FROM name_files", [], |row| row.get(0))?;
            let is_stored = |&(path, patterns): &(&Path, &[Pattern])| {
                let text = stored_text(db, path).ok().flatten();
                text.is_some_and(|it| it.lines().eq(patterns.iter().map(Pattern::as_str)))
            };
            Ok(count as usize == files.len() && files.iter().all(is_stored))
        })?;
        if are_stored {
            return Ok(());
        }
        self.write(|db| {
            db.execute("DELETE FROM name_files", [])?;
            for (path, patterns) in files {
                let text = patterns.iter().map(Pattern::as_str).collect::<Vec<_>>().join("\n");
                db.execute(
                    "INSERT INTO name_files VALUES (?, ?)",
                    (path.as_os_str().as_bytes(), text),
                )?;
            }
            Ok(())
        })
    }
}

/// A pattern on each line.
fn stored_text(db: &Connection, path: &Path) -> Result<Option<String>> {
    let query = "SELECT names FROM name_files WHERE path = ?";
    Ok(db.query_row(query, [path.as_os_str().as_bytes()], |row| row.get(0)).optional()?)
}
