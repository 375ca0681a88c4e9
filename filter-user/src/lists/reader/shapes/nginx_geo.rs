//! A `geo` or `map` block of nginx, which gives each address a value.

use anyhow::{Result, ensure};

use super::{
    super::{
        entry,
        marks::{self, Mark},
        names::is_one_of,
    },
    Found, statements,
};
use crate::text::quoted;

pub fn recognises(line: &str) -> bool {
    ["geo $", "map $"].iter().any(|it| line.starts_with(it))
}

/// The entries are the addresses whose value differs from the default.
pub fn read(text: &str, found: &mut Found) -> Result<()> {
    let default = directives(text).find(|it| is_one_of(it.1, &["default"])).map_or("", |it| it.2);
    let (mut variable, mut common_value) = (None, None);
    for (offset, key, value) in directives(text) {
        if is_one_of(key, &["geo", "map"]) {
            let name = value.rsplit('$').next().unwrap_or_default();
            ensure!(variable.replace(name).is_none(), "it has several nginx blocks; keep one");
        } else if entry::resembles(key) {
            let is_off = value == default || value.is_empty() || marks::truth(value) == Some(false);
            let first = *if is_off { &value } else { common_value.get_or_insert(value) };
            ensure!(
                first == value,
                "it gives its addresses different values, such as {} and {}, so it is several \
                 lists in one; split it",
                quoted(first),
                quoted(value)
            );
            let marks = [
                is_off.then_some(Mark::Off),
                Mark::of_value(value),
                variable.and_then(Mark::of_group),
            ];
            found.take(offset, key, Mark::strongest(marks))?;
        } else if !is_one_of(key, &["default", "ranges", "proxy_recursive"]) {
            let error = format!("{} is no address of the block; remove it", quoted(key));
            found.skip(offset, error)?;
        }
    }
    Ok(())
}

/// The offset, the first word and the rest of each.
fn directives(text: &str) -> impl Iterator<Item = (usize, &str, &str)> {
    statements(text).flat_map(|(offset, line)| {
        let parts = line.split(['{', '}', ';']).map(str::trim).filter(|it| !it.is_empty());
        parts.map(move |part| {
            let (key, value) = part.split_once(entry::is_blank).unwrap_or((part, ""));
            (offset, entry::trim(key), entry::trim(value))
        })
    })
}
