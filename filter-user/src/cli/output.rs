//! Results go to standard output, as text or JSON. Everything else goes to standard error.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::{Error, Result};
use serde::Serialize;
use serde_json::json;

use crate::{control::Change, text::printable};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer(&mut out, value).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            out.write_all(text().as_bytes())?;
        }
        Ok(out.flush()?)
    }

    pub fn change(self, change: &Change) -> Result<()> {
        self.show(change, || describe(change))
    }

    pub fn progress(self, step: &str) {
        if !self.json {
            tell(step);
        }
    }

    pub fn failure(self, error: &Error) -> ExitCode {
        // Whoever was reading, such as `head`, has seen enough.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let message = format!("{error:#}");
        tell(&format!("error: {message}"));
        let _ = self.show(&json!({ "error": message }), String::new);
        ExitCode::FAILURE
    }
}

pub fn describe(change: &Change) -> String {
    let notes = change.notes.iter().map(|note| format!("note: {}\n", printable(note)));
    format!("{}\n{}", printable(&change.summary), notes.collect::<String>())
}

pub fn warn(message: &str) {
    tell(&format!("warning: {message}"));
}

fn tell(line: &str) {
    // There is nowhere to report that standard error is gone.
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
