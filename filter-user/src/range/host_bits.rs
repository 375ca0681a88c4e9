//! Notices a wide prefix that was written with host bits, as a line that is cut short is.

use std::net::IpAddr;

use filter_common::address::Family;

use super::{AddressRange, Span};
use crate::text::quoted;

impl AddressRange {
    /// Whether it is larger than the smallest networks that can be routed across the Internet.
    pub(crate) fn is_wide(self) -> bool {
        let Span { first, last } = self.span;
        (first ^ last).leading_zeros() < if self.family == Family::V4 { 24 } else { 48 }
    }

    /// A warning, if this range is wide and `written`, its spelling, has host bits. A narrow one
    /// such as `192.0.2.7/24` is how an interface's network is usually given.
    pub(crate) fn warn_of_host_bits(self, written: &str) -> Option<String> {
        if !self.is_wide() || written.contains(['-', '–']) {
            return None;
        }
        let address = written.trim().split(|c: char| !is_in_address(c)).next()?;
        let address: IpAddr = address.parse().ok()?;
        (address.to_canonical() != self.first().to_canonical()).then(|| {
            format!(
                "{} has host bits, and is read as all of {self}; check that its length is whole",
                quoted(written)
            )
        })
    }
}

pub(crate) fn is_in_address(c: char) -> bool {
    c.is_ascii_hexdigit() || matches!(c, '.' | ':')
}
