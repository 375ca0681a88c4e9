//! `floodwall feed check`.

use std::path::Path;

use anyhow::Result;
use filter_common::address::Family;
use serde::Serialize;

use super::{lists, output::Output, progress::Progress};
use crate::{
    lists::reader::{BadLine, Reading, Select},
    range::Union,
    text::counted,
};

#[derive(Serialize)]
struct Checked {
    entries: usize,
    skipped: usize,
    ipv4_addresses: u64,
    /// In decimal, since JSON parsers round numbers this large.
    ipv6_addresses: String,
    bad_lines: Vec<BadLine>,
}

pub fn run(file: &Path, pairs: Vec<(String, String)>, output: Output) -> Result<()> {
    let mut select = Select::default();
    for (field, value) in pairs {
        select.0.entry(field).or_default().push(value);
    }
    let Reading { ranges, skipped, bad_lines, .. } = lists::read(file, &select, &Progress::new())?;
    let [ipv4, ipv6] = Family::ALL.map(|it| addresses(&Union::of_family(&ranges, it), it));
    let checked = Checked {
        entries: ranges.len(),
        skipped,
        ipv4_addresses: ipv4.map_or(u64::MAX, |count| count as u64),
        ipv6_addresses: ipv6.map_or_else(|| ALL_OF_IPV6.to_owned(), |count| count.to_string()),
        bad_lines,
    };
    output.show(&checked, || {
        format!(
            "{}, {skipped} skipped; they cover {} IPv4 and {} IPv6 addresses\n",
            counted(checked.entries, "entry", "entries"),
            checked.ipv4_addresses,
            checked.ipv6_addresses
        )
    })
}

/// 2^128, which is one more than a `u128` holds.
const ALL_OF_IPV6: &str = "340282366920938463463374607431768211456";

/// Returns `None` for all of IPv6.
fn addresses(union: &Union, family: Family) -> Option<u128> {
    let sizes = union.spans().iter().map(|span| (span.last - span.first) >> (128 - family.bits()));
    sizes.map(|less_one| less_one.checked_add(1)).sum()
}
