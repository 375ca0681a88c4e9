//! Refuses a version of a feed that looks like its publisher's accident.

use anyhow::{Result, bail};
use filter_common::address::Family;

use crate::{
    lists::{
        Contents,
        coverage::{coverage, percent},
        private,
    },
    policy::{Feed, Origin},
    range::AddressRange,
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
        let has = |contents: &Contents| contents.overlaps(AddressRange::all(family));
        // Each of several URLs is usually one family's list.
        if matches!(feed.origin, Origin::Urls(_)) && previous.is_some_and(has) && !has(new) {
            bail!(
                "it has lost all its {name} addresses; if that is meant, refresh it with --force"
            );
        }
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

/// Those that the feed lists, and that are left out of it.
pub fn private_ranges(feed: &Feed) -> Vec<AddressRange> {
    let listed = private::RANGES.iter().filter(|&&range| feed.contents.overlaps(range));
    listed.filter(|_| feed.leaves_private_out()).copied().collect()
}
