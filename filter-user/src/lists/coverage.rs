//! How much of the Internet a list covers.

use anyhow::{Result, ensure};
use filter_common::address::Family;

use super::{Contents, private};
use crate::range::{AddressRange, Span};

/// More than any reputation list has, and less than a stray /2.
pub const USUAL_MAX_PERCENT: u8 = 20;

/// Refuses entries that cover so much that they look like an accident.
pub fn refuse_excess(entries: &[AddressRange]) -> Result<()> {
    // Sorting millions of single addresses takes time, and they cannot add up to much.
    let large: Vec<_> = entries.iter().copied().filter(|it| !it.is_single()).collect();
    let contents = Contents::new(&large);
    for (family, name) in [(Family::V4, "IPv4"), (Family::V6, "IPv6")] {
        let of_family = large.iter().filter(|it| it.family() == family);
        let Some(widest) = of_family.max_by_key(|it| it.span().last - it.span().first) else {
            continue;
        };
        let share = coverage(&contents, family);
        ensure!(
            share * 100.0 <= USUAL_MAX_PERCENT.into(),
            "it covers {} of {name}, and the limit is {USUAL_MAX_PERCENT}%; check that it is not \
             cut off, and that its widest entry, {widest}, is meant",
            percent(share)
        );
    }
    Ok(())
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// The share of the addresses that strangers can have. Lists of bogons are mostly other ones.
pub fn coverage(contents: &Contents, family: Family) -> f64 {
    let share_in = |range: AddressRange| {
        let sizes = contents.within(range).map(|span| (span.last - span.first) as f64 + 1.0);
        sizes.sum::<f64>() / u128::MAX as f64
    };
    let between = |first: u128, last: u128| {
        AddressRange::from_span(family, Span { first: first << 120, last: (last << 120) - 1 })
    };
    let public = |part: AddressRange| {
        let private = private::RANGES
            .iter()
            .filter(|it| it.family() == family && part.span().covers(it.span()));
        (share_in(part) - private.map(|&it| share_in(it)).sum::<f64>()).max(0.0)
    };
    match family {
        Family::V4 => public(between(0, 224)),
        // Only 2000::/3 is handed out, but a stray prefix outside it is a sign of trouble too.
        Family::V6 => (share_in(between(0x20, 0x40)) * 8.0).max(public(between(0, 0xfc))),
    }
}
