//! The Tor Project's list of exit addresses, which has several lines for each relay.

use anyhow::Result;

use super::{super::names::is_one_of, Found, statements};

pub fn recognises(line: &str) -> bool {
    matches!(line.split_whitespace().next(), Some("exitnode" | "exitaddress"))
}

pub fn read(text: &str, found: &mut Found) -> Result<()> {
    for (offset, line) in statements(text) {
        let mut words = line.split_whitespace();
        match words.next().filter(|it| is_one_of(it, &["exitaddress"])) {
            Some(_) => found.take(offset, words.next().unwrap_or_default(), None)?,
            None => found.pass_over(offset, line, "Tor's `ExitAddress` lines")?,
        }
    }
    Ok(())
}
