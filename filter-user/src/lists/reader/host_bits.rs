//! Finds the wide prefixes that a list writes with host bits, whatever the list's shape.

use std::{collections::HashSet, net::IpAddr};

use super::{
    BadLine, entry,
    tally::{MAX_REPORTED, line_breaks},
};
use crate::range::{AddressRange, is_in_address};

/// `entries` are what was read from `text`. Most lists have no wide one, and are not searched.
pub(crate) fn dropped_host_bits(text: &str, entries: &[AddressRange]) -> Vec<BadLine> {
    let wide: HashSet<_> = entries.iter().copied().filter(|it| it.is_wide()).collect();
    let mut found = Vec::new();
    if wide.is_empty() {
        return found;
    }
    let (mut line, mut counted_to, mut previous, mut offset) = (1, 0, 0..0, 0);
    while found.len() < MAX_REPORTED
        && let Some(gap) = text[offset..].find(is_in_address)
    {
        let start = offset + gap;
        offset = text[start..].find(|c| !is_in_address(c)).map_or(text.len(), |it| start + it);
        let address = std::mem::replace(&mut previous, start..offset);
        let between = &text[address.end..start];
        if let Some((range, warning)) = prefix(&text[address], between, &text[start..offset])
            && wide.contains(&range)
        {
            line += line_breaks(&text.as_bytes()[counted_to..start]);
            counted_to = start;
            found.push(BadLine { line, error: warning });
        }
    }
    found
}

/// The range and its warning, if an address and a length or a mask make a prefix that needs one.
fn prefix(address: &str, between: &str, size: &str) -> Option<(AddressRange, String)> {
    let is_prefix = if size.starts_with("255.") {
        !between.contains(['\n', '\r'])
    } else {
        // JSON may escape the slash.
        between.trim_matches([' ', '\\']) == "/"
    };
    if !is_prefix {
        return None;
    }
    // A label may end in letters that look like the start of an address, as in `bad:192.0.2.1/8`.
    let unlabelled = address.split_once(':').map_or(address, |it| it.1);
    let address = [address, unlabelled].into_iter().find(|it| it.parse::<IpAddr>().is_ok())?;
    let written = format!("{address}/{size}");
    let range = entry::parse(&written).ok()?;
    Some((range, range.warn_of_host_bits(&written)?))
}
