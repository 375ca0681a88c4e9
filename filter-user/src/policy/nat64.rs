//! The prefixes through which IPv4 clients reach an IPv6 host.

use std::net::{IpAddr, Ipv6Addr};

use filter_common::{
    address::Family,
    nat64::{LENGTHS, Nat64},
};

use super::Policy;
use crate::range::{AddressRange, Span};

/// `64:ff9b::/96` (RFC 6052, 2.1).
pub(super) fn well_known() -> AddressRange {
    let first = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);
    AddressRange::from_span(Family::V6, Span::prefix(first.to_bits(), 96))
}

pub(super) fn is_default(prefixes: &[AddressRange]) -> bool {
    prefixes == [well_known()]
}

/// `None` if it cannot be a NAT64's prefix.
pub(super) fn length(range: AddressRange) -> Option<u32> {
    let fits = |&length: &u32| Span::prefix(range.span().first, length) == range.span();
    LENGTHS.into_iter().find(fits).filter(|_| range.family() == Family::V6)
}

impl Policy {
    pub(crate) fn client_address(&self, peer: IpAddr) -> IpAddr {
        client_address(&self.nat64(), peer)
    }

    pub(crate) fn nat64(&self) -> Nat64 {
        Nat64::new(
            self.nat64_prefixes.iter().filter_map(|&it| Some((it.first().into(), length(it)?))),
        )
    }
}

/// The address that a peer counts as.
pub(crate) fn client_address(nat64: &Nat64, peer: IpAddr) -> IpAddr {
    let (family, address) = nat64.client(Family::of(peer), peer.into());
    address.to_ip(family)
}
