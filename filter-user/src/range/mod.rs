//! Ranges of addresses, and sets of them.

mod host_bits;
mod sets;
mod spelling;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use filter_common::address::{Address, Family};

pub(crate) use self::host_bits::is_in_address;
pub use self::sets::{AddressSet, Union};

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
    /// All of each family.
    pub const EVERYWHERE: [Self; 2] = [Self::all(Family::V4), Self::all(Family::V6)];

    /// Returns `None` if the addresses are in different families or the wrong order.
    pub fn new(first: IpAddr, last: IpAddr) -> Option<Self> {
        let (first, last) = (Self::from(first), Self::from(last));
        let span = Span { first: first.span.first, last: last.span.last };
        (first.family == last.family && first <= last).then_some(Self { span, ..first })
    }

    /// Widens `span` to whole addresses of the family.
    pub fn from_span(family: Family, span: Span) -> Self {
        let address = |number| Span::prefix(number, family.bits());
        Self {
            family,
            span: Span { first: address(span.first).first, last: address(span.last).last },
        }
    }

    pub const fn all(family: Family) -> Self {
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

    pub(crate) fn is_single(self) -> bool {
        self.first() == self.last()
    }

    fn address(self, number: u128) -> IpAddr {
        match self.family {
            Family::V4 => Ipv4Addr::from_bits((number >> 96) as u32).into(),
            Family::V6 => Ipv6Addr::from_bits(number).into(),
        }
    }
}

impl From<IpAddr> for AddressRange {
    fn from(address: IpAddr) -> Self {
        let family = Family::of(address);
        Self { family, span: Span::prefix(Address::from(address).to_bits(), family.bits()) }
    }
}
