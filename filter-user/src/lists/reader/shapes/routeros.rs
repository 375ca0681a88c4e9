//! The address lists of MikroTik's RouterOS, as its `export` and published scripts write them.

use anyhow::Result;

use super::{
    super::{
        entry, lines,
        marks::{self, Mark},
        names::is_one_of,
    },
    Found, statements,
};

pub fn recognises(line: &str) -> bool {
    line.starts_with(['/', ':']) && line.replace('/', " ").contains(" firewall address-list")
}

pub fn read(text: &str, found: &mut Found) -> Result<()> {
    let (mut lines, mut in_address_list) = (statements(text), false);
    while let Some((offset, line)) = lines.next() {
        let mut command = line.to_owned();
        // An export breaks a long line anywhere, even within a value.
        while command.ends_with('\\') {
            command.pop();
            command.extend(lines.next().map(|it| it.1));
        }
        let is_gap = |c| entry::is_blank(c) || "{};".contains(c);
        let words = || lines::cells(&command, is_gap);
        let names_the_list = words().any(|it| it.to_ascii_lowercase().ends_with("address-list"));
        if command.starts_with('/') {
            in_address_list = names_the_list;
        }
        let is_addition =
            (in_address_list || names_the_list) && words().any(|it| is_one_of(it, &["add"]));
        let fields =
            || words().filter_map(|it| it.split_once('=')).map(|it| (it.0, entry::trim(it.1)));
        let value = |name| fields().find(|it| is_one_of(it.0, &[name])).map(|it| it.1);
        match value("address").filter(|_| is_addition) {
            None => found.pass_over(offset, &command, "an address list's entries")?,
            Some(_) if !found.selector.admits(fields()) => {}
            Some(address) if value("disabled").and_then(marks::truth) == Some(true) => {
                found.take(offset, address, Some(Mark::Off))?;
            }
            Some(address) => {
                found.take_from(("list", value("list").unwrap_or_default()), offset, address)?;
            }
        }
    }
    Ok(())
}
