//! Tells a server's log from a list. A log names every visitor, and not only the unwelcome ones.

use anyhow::{Result, ensure};

use super::lines;

const SAMPLE_LINES: usize = 200;
/// A longer line is rather a whole JSON document.
const MAX_LINE_BYTES: usize = 8000;
const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT"];

const REMEDY: &str = "pick the heavy senders first, as in `awk '{print $1}' access.log | sort | \
                      uniq -c | awk '$1 > 1000 {print $2}' | floodwall block import - --for 1h`, \
                      or let fail2ban read the log and use floodwall as its `banaction`";

/// Refuses the Common Log Format and its relatives, in which no list is published.
pub fn refuse_access_log(text: &str) -> Result<()> {
    ensure!(
        !most_lines(text, has_access_log_time),
        "it is an access log, which names every visitor; {REMEDY}"
    );
    Ok(())
}

/// Refuses other logs. A list may quote a request as its evidence, so this can be mistaken.
pub(crate) fn refuse_likely_log(text: &str) -> Result<()> {
    let is_one_document =
        text.trim_start().starts_with(['[', '{']) && text.lines().nth(1).is_none();
    ensure!(
        is_one_document || !most_lines(text, |line| has_request(line) || has_process_id(line)),
        "it looks like a log, which names every visitor; {REMEDY}"
    );
    Ok(())
}

fn most_lines(text: &str, is_of_a_log: fn(&str) -> bool) -> bool {
    let lines = lines::split(text).map(|line| line.text).filter(|line| !lines::is_remark(line));
    let (of_a_log, others): (Vec<_>, Vec<_>) = lines
        .take(SAMPLE_LINES)
        .partition(|line| line.len() <= MAX_LINE_BYTES && is_of_a_log(lines::before_comment(line)));
    of_a_log.len() > others.len()
}

/// As in `[29/Dec/2026:04:17:07 +0000]`, outside JSON's quotes.
fn has_access_log_time(line: &str) -> bool {
    const SHAPE: &[u8] = b"00/aaa/0000:00:00:00";
    let fits = |(byte, shape): (u8, &u8)| match shape {
        b'0' => byte.is_ascii_digit(),
        b'a' => byte.is_ascii_alphabetic(),
        _ => byte == *shape,
    };
    let mut bracketed = line.split('"').next().unwrap_or_default().split('[').skip(1);
    bracketed.any(|rest| rest.len() >= SHAPE.len() && rest.bytes().zip(SHAPE).all(fits))
}

/// An HTTP method, a path and a status, in any order and any notation.
fn has_request(line: &str) -> bool {
    let words = || line.split(|c: char| c.is_whitespace() || "\",;:=|{}\\".contains(c));
    words().any(|word| METHODS.contains(&word))
        && words().any(|word| word.starts_with('/'))
        && words().any(|word| matches!(word.parse::<u16>(), Ok(100..600)))
}

/// As in syslog's `sshd[812]:`.
fn has_process_id(line: &str) -> bool {
    let mut ids = line.split_whitespace().filter_map(|it| it.strip_suffix("]:")?.rsplit_once('['));
    ids.any(|(_, id)| id.parse::<u32>().is_ok())
}
