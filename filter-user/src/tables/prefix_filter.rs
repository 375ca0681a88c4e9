//! Sizes and fills the bitmap that spares most packets a search.

use filter_common::{
    address::{Address, Family},
    lists::{Directory, FILTER_BITS, Link, PrefixFilter},
};

use super::flatten::spans;
use crate::range::Span;

/// 8 KB, which stays in the first-level cache.
const LEAST_BITS: u32 = 16;
/// With 2^4 bits or more for each listed prefix, about 2% of other addresses are searched for in vain,
/// or up to 6% beside wide IPv4 ranges. More bits would cost every packet a cache miss.
const SPARE_BITS: u32 = 4;
/// The most bits that a change in place may set.
const MAX_ADMITTED: u64 = 1 << 12;

pub fn fill(directory: &mut Directory, family: Family, steps: &[(u128, Link)]) {
    let listed = spans(steps, u128::MAX).filter(|it| it.1 != Link::UNLISTED).map(|it| it.0);
    let ranges = listed.clone().count() as u64;
    let bits_for =
        |prefixes: u64| (prefixes.max(1).ilog2() + 1 + SPARE_BITS).clamp(LEAST_BITS, FILTER_BITS);

    let count = |length| {
        listed.clone().fold(0, |sum: u64, span| sum.saturating_add(prefix_count(span, length)))
    };

    let (length, bits) = match family {
        Family::V4 => {
            // A second bit for each /24 helps a long list of narrow ranges. Wide ones would crowd it.
            let bits = bits_for(ranges);
            let is_finer = (LEAST_BITS + 1..24).contains(&bits) && count(24) <= 2 * ranges;
            (if is_finer { 24 } else { 0 }, bits)
        }
        // The longest prefixes of which there are few enough.
        Family::V6 => {
            let most = (2 * ranges).max(1 << 16);
            let length =
                [48, 40, 32, 28, 24, 20].into_iter().find(|&it| count(it) <= most).unwrap_or(16);
            (length, bits_for(count(length)))
        }
    };
    directory.filter =
        PrefixFilter { prefix_mask: Address::mask(length).high, shift: (64 - bits).into() };
    let filter = directory.filter;
    for span in listed {
        bits_of(filter, family, span).for_each(|(word, bits)| directory.bitmap[word] |= bits);
    }
}

/// The bits to set for a range, unless there are too many. Bits are cleared only by a rebuild.
pub fn bits_to_admit(
    filter: PrefixFilter,
    family: Family,
    span: Span,
) -> Option<Vec<(usize, u64)>> {
    let fits = prefix_count(span, filter.resolution(family)) <= MAX_ADMITTED;
    fits.then(|| bits_of(filter, family, span).collect())
}

/// How many prefixes of `length` bits a span touches.
pub fn prefix_count(span: Span, length: u32) -> u64 {
    ((span.last >> (128 - length)) - (span.first >> (128 - length))) as u64 + 1
}

fn bits_of(filter: PrefixFilter, family: Family, span: Span) -> impl Iterator<Item = (usize, u64)> {
    let length = filter.resolution(family);
    let prefixes = (span.first >> (128 - length)) as u64..=(span.last >> (128 - length)) as u64;
    prefixes.map(move |prefix| filter.bits(family, prefix << (64 - length)))
}
