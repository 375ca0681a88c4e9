//! The files that commands read, where `-` is standard input.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use super::{output, progress::Progress};
use crate::{
    lists::reader::{self, BadLine, MAX_FILE_BYTES, Reading, Select},
    text,
};

pub fn is_stdin(file: &Path) -> bool {
    file == Path::new("-")
}

pub fn name(file: &Path) -> String {
    if is_stdin(file) { "standard input".to_owned() } else { file.display().to_string() }
}

pub fn open(file: &Path) -> Result<Box<dyn Read>> {
    Ok(if is_stdin(file) { Box::new(io::stdin()) } else { Box::new(File::open(file)?) })
}

/// Reads a list and warns of its bad lines. It fails if there are only those.
pub fn list(file: &Path, select: &Select, progress: &Progress) -> Result<Reading> {
    let name = name(file);
    let text = open(file).and_then(|it| text::read(progress.reading(it), MAX_FILE_BYTES));
    progress.step("finding the entries".to_owned());
    let reading = text
        .and_then(|text| reader::read(&text, select))
        .with_context(|| format!("cannot read {name}"))?;
    progress.aside(|| {
        for BadLine { line, error } in &reading.bad_lines {
            output::warn(&format!("{name}:{line}: {error}"));
        }
    });
    ensure!(
        !reading.ranges.is_empty() || reading.skipped == 0,
        "{name} has no line that is an address, a prefix or a range"
    );
    Ok(reading)
}
