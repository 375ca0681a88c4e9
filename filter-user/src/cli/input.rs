//! The files that commands read, where `-` is standard input.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Error, Result, ensure};

use super::{output, progress::Progress};
use crate::{
    lists::{
        coverage, gzip,
        reader::{self, BadLine, MAX_FILE_BYTES, Reading, Select},
    },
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

fn read_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if gzip::is_packed(&bytes) {
        bytes = gzip::unpack(&bytes, MAX_FILE_BYTES)?;
    }
    text::ensure_fits(bytes.len() as u64, MAX_FILE_BYTES)?;
    Ok(text::decode_owned(bytes))
}

/// A list, and the first sign that it is not what its user takes it for.
pub struct ListFile {
    pub reading: Reading,
    pub doubt: Option<Error>,
}

/// Reads a list and warns of its bad lines. It fails if there are only those.
pub fn list(file: &Path, select: &Select, progress: &Progress) -> Result<ListFile> {
    let name = name(file);
    let cannot_read = || format!("cannot read {name}");
    let text = open(file).and_then(|it| read_text(progress.reading(it)));
    let text = text.with_context(cannot_read)?;
    progress.step("finding the entries".to_owned());
    let reading = reader::read(&text, select).with_context(cannot_read)?;
    if let Err(doubt) = reader::refuse_likely_log(&text) {
        // A warning for each of a log's lines would bury the remedy.
        return if reading.ranges.is_empty() {
            Err(doubt.context(cannot_read()))
        } else {
            Ok(ListFile { reading, doubt: Some(doubt) })
        };
    }
    let widened = reader::dropped_host_bits(&text, &reading.ranges);
    drop(text);
    progress.aside(|| {
        for BadLine { line, error } in reading.bad_lines.iter().chain(&widened) {
            output::warn(&format!("{name}:{line}: {error}"));
        }
    });
    ensure!(
        !reading.ranges.is_empty() || reading.skipped == 0,
        "{name} has no line that is an address, a prefix or a range"
    );
    Ok(ListFile { doubt: coverage::refuse_excess(&reading.ranges).err(), reading })
}
