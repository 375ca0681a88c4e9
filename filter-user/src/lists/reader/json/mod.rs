//! JSON documents, and JSON with a record on each line.

mod found;
mod value;
mod walk;

use anyhow::{Result, anyhow};
use serde::de::IgnoredAny;
use serde_json::Error;

use self::walk::Walker;
use super::{Reading, Select, entry, lines, tally::line_breaks};

/// Reads the JSON that begins at `start`.
pub fn read(text: &str, start: usize, select: &Select) -> Result<Reading> {
    let mut walker = Walker::new(text, select)?;
    let json = text[start..].trim_end_matches(entry::is_blank);
    if has_a_record_a_line(json) {
        read_lines(text, start, &mut walker)?;
    } else if let Err(error) = walker.read(json) {
        return Err(fatal(&error, text, start));
    }
    walker.finish()
}

fn has_a_record_a_line(json: &str) -> bool {
    let end = memchr::memchr2(b'\n', b'\r', json.as_bytes());
    end.is_some_and(|end| serde_json::from_str::<IgnoredAny>(&json[..end]).is_ok())
}

fn read_lines<'a>(text: &'a str, start: usize, walker: &mut Walker<'a>) -> Result<()> {
    let lines = text[start..].split(['\n', '\r']).map(|line| line.trim_matches(entry::is_blank));
    let mut lines = lines.filter(|line| !lines::is_remark(line)).peekable();
    while let Some(line) = lines.next() {
        let Err(error) = walker.read(line) else { continue };
        let offset = line.as_ptr().addr() - text.as_ptr().addr();
        if error.is_data() || (error.is_eof() && lines.peek().is_none()) {
            return Err(fatal(&error, text, offset));
        }
        walker.skip(offset, format!("it is not JSON ({}); mend or remove it", cause(&error)))?;
    }
    Ok(())
}

/// Words an error in the JSON that begins at `start`.
fn fatal(error: &Error, text: &str, start: usize) -> anyhow::Error {
    let line = line_breaks(&text.as_bytes()[..start]) + error.line();
    if error.is_eof() {
        anyhow!("its JSON is cut off at line {line}; get the whole file")
    } else if error.is_data() {
        anyhow!("{}", cause(error))
    } else {
        let column = error.column();
        anyhow!("its JSON is broken at line {line}, column {column}: {}; mend it", cause(error))
    }
}

/// The error's message without its place, which counts from where the parser began.
fn cause(error: &Error) -> String {
    let mut message = error.to_string();
    message.truncate(message.rfind(" at line ").unwrap_or(message.len()));
    message
}
