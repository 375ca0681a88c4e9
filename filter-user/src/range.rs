//! Ranges of addresses, as users write them.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use filter_common::address::{Address, Family};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::{quoted, spelling};

/// The numbers `first..=last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub first: u128,
    pub last: u128,
}

impl Span {
    pub const ALL: Self = Self { first: 0, last: u128::MAX };

    /// Everything that shares the first `length` bits of `number`.
    pub fn prefix(number: u128, length: u32) -> Self {
        let mask = Address::mask(length).to_bits();
        Self { first: number & mask, last: number | !mask }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }
}

/// The numbers in any of several spans, for quick questions about them.
#[derive(Debug)]
pub struct Union(Vec<Span>);

impl FromIterator<Span> for Union {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().collect();
        spans.sort_unstable();
        spans.dedup_by(|next, merged| {
            let joins = next.first <= merged.last.saturating_add(1);
            if joins {
                merged.last = merged.last.max(next.last);
            }
            joins
        });
        Self(spans)
    }
}

impl Union {
    pub fn of_family<'a>(
        ranges: impl IntoIterator<Item = &'a AddressRange>,
        family: Family,
    ) -> Self {
        ranges.into_iter().filter(|it| it.family == family).map(|it| it.span).collect()
    }

    /// Sorted, with gaps between them.
    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    fn first_not_before(&self, span: Span) -> Option<&Span> {
        self.0.get(self.0.partition_point(|own| own.last < span.first))
    }

    pub fn covers(&self, span: Span) -> bool {
        self.first_not_before(span).is_some_and(|own| own.covers(span))
    }

    pub fn overlaps(&self, span: Span) -> bool {
        self.first_not_before(span).is_some_and(|own| own.overlaps(span))
    }
}

/// A [`Union`] for each family.
#[derive(Debug)]
pub struct AddressSet([Union; 2]);

impl AddressSet {
    pub fn new<'a>(ranges: impl IntoIterator<Item = &'a AddressRange, IntoIter: Clone>) -> Self {
        let ranges = ranges.into_iter();
        Self(Family::ALL.map(|family| Union::of_family(ranges.clone(), family)))
    }

    pub fn family(&self, family: Family) -> &Union {
        &self.0[family as usize]
    }

    pub fn covers(&self, range: AddressRange) -> bool {
        self.family(range.family).covers(range.span)
    }

    pub fn overlaps(&self, range: AddressRange) -> bool {
        self.family(range.family).overlaps(range.span)
    }
}

/// One address, a CIDR prefix or an `a-b` range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
// Lists hold millions of these, and padding would take 15 bytes of 48.
#[repr(Rust, packed)]
pub struct AddressRange {
    family: Family,
    /// Aligned left, like [`Address`], so an IPv4 address spans 2^96 numbers.
    span: Span,
}

impl AddressRange {
    /// Returns `None` if the addresses are in different families or the wrong order.
    pub fn new(first: IpAddr, last: IpAddr) -> Option<Self> {
        let (first, last) = (Self::from(first), Self::from(last));
        let span = Span { first: first.span.first, last: last.span.last };
        (first.family == last.family && first <= last).then_some(Self { span, ..first })
    }

    /// Reads `a.b.c.d` or `a.b.c.d/n` in one pass, as most lines of large lists are. For any other
    /// text, valid or not, it returns `None`.
    pub fn from_plain_v4(text: &str) -> Option<Self> {
        let mut rest = text.as_bytes();
        let mut bits = take_octet(&mut rest)?;
        for _ in 0..3 {
            rest = rest.strip_prefix(b".")?;
            bits = bits << 8 | take_octet(&mut rest)?;
        }
        let mut length = 32;
        if let Some(after) = rest.strip_prefix(b"/") {
            rest = after;
            length = take_octet(&mut rest).filter(|&length| length <= 32)?;
        }
        let span = Span::prefix(u128::from(bits) << 96, length);
        rest.is_empty().then_some(Self { family: Family::V4, span })
    }

    /// Widens `span` to whole addresses of the family.
    pub fn from_span(family: Family, span: Span) -> Self {
        let address = |number| Span::prefix(number, family.bits());
        Self {
            family,
            span: Span { first: address(span.first).first, last: address(span.last).last },
        }
    }

    pub fn all(family: Family) -> Self {
        Self { family, span: Span::ALL }
    }

    pub fn family(self) -> Family {
        self.family
    }

    pub fn span(self) -> Span {
        self.span
    }

    pub fn first(self) -> IpAddr {
        self.address(self.span.first)
    }

    pub fn last(self) -> IpAddr {
        self.address(self.span.last)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.family == other.family && self.span.overlaps(other.span)
    }

    pub fn contains(self, address: IpAddr) -> bool {
        self.overlaps(address.into())
    }

    fn address(self, number: u128) -> IpAddr {
        match self.family {
            Family::V4 => Ipv4Addr::from_bits((number >> 96) as u32).into(),
            Family::V6 => Ipv6Addr::from_bits(number).into(),
        }
    }

    /// Servers on a dual-stack socket log IPv4 clients as `::ffff:192.0.2.1`.
    fn unmapped(self) -> Self {
        match (self.first().to_canonical(), self.last().to_canonical()) {
            (first @ IpAddr::V4(_), last) => Self::new(first, last).unwrap_or(self),
            _ => self,
        }
    }
}

impl From<IpAddr> for AddressRange {
    fn from(address: IpAddr) -> Self {
        let family = Family::of(address);
        Self { family, span: Span::prefix(Address::from(address).to_bits(), family.bits()) }
    }
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(range) = Self::from_plain_v4(text) {
            return Ok(range);
        }
        let range = if let Some((first, last)) = text.split_once(['-', '–']) {
            Self::new(address(first, text)?, address(last, text)?).ok_or_else(|| {
                format!(
                    "{} is no range; put the lower address first, and use one family",
                    quoted(text)
                )
            })?
        } else if let Some((network, length)) = text.split_once('/') {
            let Self { family, span } = address(network, text)?.into();
            let bits = family.bits();
            let length =
                length.trim().parse().ok().filter(|&length| length <= bits).ok_or_else(|| {
                    format!(
                        "{} has a bad prefix length; use a number from 0 to {bits}",
                        quoted(text)
                    )
                })?;
            Self { family, span: Span::prefix(span.first, length) }
        } else {
            address(text, text)?.into()
        };
        Ok(range.unmapped())
    }
}

/// Takes a number up to 255 with no leading zero.
fn take_octet(rest: &mut &[u8]) -> Option<u32> {
    let digit = |byte: u8| u32::from(byte - b'0');
    let (number, after) = match **rest {
        [a @ b'1'..=b'2', b @ b'0'..=b'9', c @ b'0'..=b'9', ref after @ ..] => {
            (digit(a) * 100 + digit(b) * 10 + digit(c), after)
        }
        [a @ b'1'..=b'9', b @ b'0'..=b'9', ref after @ ..] => (digit(a) * 10 + digit(b), after),
        [a @ b'0'..=b'9', ref after @ ..] => (digit(a), after),
        _ => return None,
    };
    *rest = after;
    (number <= 255).then_some(number)
}

fn address(part: &str, whole: &str) -> Result<IpAddr, String> {
    let part = part.trim();
    part.parse().map_err(|_| {
        let octets: Vec<_> = part.splitn(5, '.').map(str::parse::<u8>).collect();
        if octets.len() == 4 && octets.iter().all(Result::is_ok) {
            format!("{} has leading zeros, which some tools read as octal; remove them", quoted(whole))
        } else {
            format!(
                "{} is not an address; write it like 192.0.2.7, 2001:db8::/48 or 192.0.2.1-192.0.2.9",
                quoted(whole)
            )
        }
    })
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = (self.span.first ^ self.span.last).leading_zeros();
        if length == self.family.bits() {
            write!(f, "{}", self.first())
        } else if Span::prefix(self.span.first, length) == self.span() {
            write!(f, "{}/{length}", self.first())
        } else {
            write!(f, "{}-{}", self.first(), self.last())
        }
    }
}

impl Serialize for AddressRange {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        // In one piece, because JSON would escape each of its numbers and dots by itself.
        to.serialize_str(&self.to_string())
    }
}

impl<'de> Deserialize<'de> for AddressRange {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        spelling(from, "an address, a prefix or a range, in quotes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_range_has_one_spelling() {
        for (written, shown) in [
            ("192.0.2.7/32", "192.0.2.7"),
            ("192.0.2.7/24", "192.0.2.0/24"),
            ("192.0.2.0 - 192.0.2.255", "192.0.2.0/24"),
            ("192.0.2.1-192.0.2.2", "192.0.2.1-192.0.2.2"),
            ("0.0.0.0/0", "0.0.0.0/0"),
            ("::/0", "::/0"),
            ("2001:DB8:0::1/128", "2001:db8::1"),
            ("::ffff:192.0.2.7", "192.0.2.7"),
            ("::ffff:192.0.2.0/120", "192.0.2.0/24"),
        ] {
            assert_eq!(written.parse::<AddressRange>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn errors_name_the_cause() {
        for (written, cause) in [
            ("192.0.2.7/33", "from 0 to 32"),
            ("192.0.2.7/", "from 0 to 32"),
            ("192.0.2.9-192.0.2.1", "lower address first"),
            ("192.0.2.1-2001:db8::1", "one family"),
            ("192.000.002.010", "leading zeros"),
            ("example.com", "not an address"),
        ] {
            let error = written.parse::<AddressRange>().unwrap_err();
            assert!(error.contains(cause), "{written}: {error}");
        }
    }

    #[test]
    fn neighbours_cover_a_range_only_without_a_gap() {
        let set = |texts: &[&str]| {
            AddressSet::new(&texts.iter().map(|it| it.parse().unwrap()).collect::<Vec<_>>())
        };
        let whole: AddressRange = "10.0.0.0/23".parse().unwrap();
        assert!(set(&["10.0.1.0/24", "10.0.0.5", "10.0.0.0/24"]).covers(whole));
        assert!(!set(&["10.0.0.0/24", "10.0.1.1-10.0.2.0", "::/0"]).covers(whole));
    }
}
