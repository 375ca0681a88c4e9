//! Results go to standard output, as text or JSON. Everything else goes to standard error.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::{Error, Result};
use serde::Serialize;
use serde_json::json;

use crate::{
    control::Change,
    text::{printable, write_json},
};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            write_json(&mut out, value)?;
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
        if let Some(error) = error.downcast_ref() {
            return self.misuse(error);
        }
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

    /// clap also hands over `--help` and `--version` as errors.
    pub fn misuse(self, error: &clap::Error) -> ExitCode {
        if !error.use_stderr() {
            let _ = error.print();
            return ExitCode::SUCCESS;
        }
        // clap would print the user's words raw.
        let text = error.to_string();
        text.lines().for_each(tell);
        let cause = text.strip_prefix("error: ").and_then(|it| it.split("\n\n").next());
        let words: Vec<_> = cause.unwrap_or("a command is missing").split_whitespace().collect();
        let _ = self.show(&json!({ "error": words.join(" ") }), String::new);
        ExitCode::from(2)
    }
}

pub fn describe(change: &Change) -> String {
    let notes = change.notes.iter().map(|note| format!("note: {}\n", printable(note)));
    format!("{}\n{}", printable(&change.summary), notes.collect::<String>())
}

/// Lines of text, each after its label.
pub fn labelled(lines: &[(&str, String)]) -> String {
    let lines = lines.iter().map(|(label, text)| format!("{label:<10} {}\n", printable(text)));
    lines.collect::<Vec<_>>().concat()
}

pub fn warn(message: &str) {
    tell(&format!("warning: {message}"));
}

pub fn tell(line: &str) {
    // There is nowhere to report that standard error is gone.
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
