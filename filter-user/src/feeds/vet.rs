//! Refuses a version of a feed that looks like its publisher's accident.

use anyhow::{Result, bail};
use filter_common::address::Family;

use crate::{
    lists::{Contents, private},
    policy::Feed,
    range::{AddressRange, Span},
};

/// `previous` is the version in force, if it should be compared.
pub fn vet(feed: &Feed, new: &Contents, previous: Option<&Contents>) -> Result<()> {
    // After an empty version, the next is as good as the first.
    let previous = previous.filter(|it| !it.is_empty());
    if new.is_empty() && previous.is_some() {
        bail!("it has turned empty; if that is meant, refresh it with --force");
    }
    // Smaller changes than these do too little harm to be worth a stale list.
    for (family, name, harmless) in [(Family::V4, "IPv4", 10), (Family::V6, "IPv6", 17)] {
        let share = coverage(new, family);
        if share * 100.0 > feed.max_coverage.0.into() {
            bail!(
                "it covers {} of {name}, and the limit is {}; if that is meant, raise the feed's `max-coverage`",
                percent(share),
                feed.max_coverage
            );
        }
        let Some(before) = previous.map(|it| coverage(it, family)) else { continue };
        let (less, more) = (share.min(before), share.max(before));
        if more > less * f64::from(feed.max_change) && more - less > 0.5_f64.powi(harmless) {
            bail!(
                "its coverage of {name} would leap from {} to {}; if that is meant, refresh it with \
                 --force, or raise the feed's `max-change` from {}",
                percent(before),
                percent(share),
                feed.max_change
            );
        }
    }
    Ok(())
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// The share of the addresses that strangers can have. Lists of bogons are mostly other ones.
fn coverage(contents: &Contents, family: Family) -> f64 {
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

/// Those that the feed lists, and that are left out of it.
pub fn private_ranges(feed: &Feed) -> Vec<AddressRange> {
    let listed = private::RANGES.iter().filter(|&&range| feed.contents.overlaps(range));
    listed.filter(|_| feed.leaves_private_out()).copied().collect()
}
