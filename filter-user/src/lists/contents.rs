//! The addresses of a feed, sorted and merged. They stay in memory, so IPv4 is kept compact.

use anyhow::{Result, ensure};
use filter_common::address::Family;

use crate::range::{AddressRange, Span, Union};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// The first and last address of each range.
    v4: Vec<[u32; 2]>,
    v6: Vec<[u128; 2]>,
}

impl Contents {
    pub fn new(ranges: &[AddressRange]) -> Self {
        let v4 = ranges.iter().filter(|it| it.family() == Family::V4).map(|it| it.span());
        // One number for each, which sorts several times faster than a pair.
        let mut v4: Vec<_> = v4.map(|it| (it.first >> 64 | it.last >> 96) as u64).collect();
        v4.sort_unstable();
        let mut v4: Vec<_> = v4.into_iter().map(|it| [(it >> 32) as u32, it as u32]).collect();
        v4.dedup_by(|[first, last], [_, end]| {
            let joins = *first <= end.saturating_add(1);
            if joins {
                *end = (*last).max(*end);
            }
            joins
        });
        v4.shrink_to_fit();
        let v6 = Union::of_family(ranges, Family::V6);
        Self { v4, v6: v6.spans().iter().map(|it| [it.first, it.last]).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.v4.is_empty() && self.v6.is_empty()
    }

    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.v4[..]) + size_of_val(&self.v6[..])
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = AddressRange> {
        Family::ALL.into_iter().flat_map(|family| {
            self.spans_from(family, 0).map(move |span| AddressRange::from_span(family, span))
        })
    }

    /// The ranges that end at `number` or later, in order.
    pub fn spans_from(&self, family: Family, number: u128) -> impl Iterator<Item = Span> {
        let (v4, v6) = match family {
            Family::V4 => {
                (&self.v4[self.v4.partition_point(|it| it[1] < (number >> 96) as u32)..], &[][..])
            }
            Family::V6 => (&[][..], &self.v6[self.v6.partition_point(|it| it[1] < number)..]),
        };
        let wide = |address: u32| Span::prefix(u128::from(address) << 96, 32);
        let v4 = v4
            .iter()
            .map(move |&[first, last]| Span { first: wide(first).first, last: wide(last).last });
        v4.chain(v6.iter().map(|&[first, last]| Span { first, last }))
    }

    /// The parts that lie in a range.
    pub fn within(&self, range: AddressRange) -> impl Iterator<Item = Span> {
        let Span { first, last } = range.span();
        let spans = self.spans_from(range.family(), first).take_while(move |it| it.first <= last);
        spans.map(move |it| Span { first: it.first.max(first), last: it.last.min(last) })
    }

    pub fn overlaps(&self, range: AddressRange) -> bool {
        self.within(range).next().is_some()
    }

    pub fn ipv4_addresses(&self) -> u64 {
        self.v4.iter().map(|&[first, last]| u64::from(last - first) + 1).sum()
    }

    /// In decimal, since JSON parsers round numbers this large.
    pub fn ipv6_addresses(&self) -> String {
        /// 2^128, which is one more than a `u128` holds.
        const ALL: &str = "340282366920938463463374607431768211456";
        let count: Option<u128> =
            self.v6.iter().map(|[first, last]| (last - first).checked_add(1)).sum();
        count.map_or_else(|| ALL.to_owned(), |count| count.to_string())
    }

    /// For each family, the addresses in network byte order.
    pub fn to_bytes(&self) -> [Vec<u8>; 2] {
        [
            self.v4.as_flattened().iter().flat_map(|it| it.to_be_bytes()).collect(),
            self.v6.as_flattened().iter().flat_map(|it| it.to_be_bytes()).collect(),
        ]
    }

    pub fn from_bytes(v4: &[u8], v6: &[u8]) -> Result<Self> {
        Ok(Self { v4: ranges_in(v4, u32::from_be_bytes)?, v6: ranges_in(v6, u128::from_be_bytes)? })
    }
}

fn ranges_in<T: Ord, const N: usize>(
    bytes: &[u8],
    number: fn([u8; N]) -> T,
) -> Result<Vec<[T; 2]>> {
    let pairs = bytes.as_chunks::<N>().0.as_chunks::<2>().0;
    let ranges: Vec<_> = pairs.iter().map(|pair| pair.map(number)).collect();
    let is_sound = ranges.len() * 2 * N == bytes.len()
        && ranges.iter().all(|[first, last]| first <= last)
        && ranges.is_sorted_by(|[_, end], [next, _]| end < next);
    ensure!(is_sound, "a feed's stored copy is damaged");
    Ok(ranges)
}
