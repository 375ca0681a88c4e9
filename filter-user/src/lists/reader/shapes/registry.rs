//! The statistics exchange format of the regional Internet registries.

use anyhow::Result;

use super::{
    super::{entry, lines, names::is_one_of, record},
    Found, statements,
};
use crate::text::quoted;

const REGISTRIES: [&str; 7] = ["afrinic", "apnic", "arin", "iana", "lacnic", "ripencc", "nro"];
const FIELDS: [&str; 8] =
    ["registry", "cc", "type", "start", "value", "date", "status", "opaque-id"];

fn cells(line: &str) -> Vec<&str> {
    lines::cells(line, lines::is_separator).map(entry::trim).take(FIELDS.len()).collect()
}

/// The records are told by their cells, and the summaries before them by the registry.
pub fn recognises(line: &str) -> bool {
    let [registry, _, kind, start, _, _, ..] = cells(line)[..] else { return false };
    is_one_of(kind, &["asn", "ipv4", "ipv6"])
        && (is_one_of(registry, &REGISTRIES)
            || (entry::resembles(start) && !start.contains('/') && line.contains('|')))
}

pub fn read(text: &str, found: &mut Found) -> Result<()> {
    for (offset, line) in statements(text) {
        let cells = cells(line);
        match cells[..] {
            // The others are the header, the summaries and AS numbers.
            [_, _, kind, start, size, ..] if is_one_of(kind, &["ipv4", "ipv6"]) && start != "*" => {
                if !found.selector.admits(FIELDS.into_iter().zip(cells.iter().copied())) {
                    continue;
                }
                let range =
                    entry::parse(start).ok().zip(size.parse().ok()).and_then(|(at, size)| {
                        let is_count = is_one_of(kind, &["ipv4"]);
                        if is_count {
                            record::counted(at, size)
                        } else {
                            entry::prefix_at(at, size)
                        }
                    });
                match range {
                    Some(range) => found.take(offset, &range.to_string(), None)?,
                    None => found.skip(
                        offset,
                        format!("{} has no sound start and size; mend it", quoted(line)),
                    )?,
                }
            }
            _ => found.pass_over(offset, line, "a registry's records")?,
        }
    }
    Ok(())
}
