//! Ranges as users write them.

use std::{fmt, net::IpAddr, str::FromStr};

use filter_common::address::Family;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{AddressRange, Span};
use crate::text::{quoted, spelling};

impl AddressRange {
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

    /// Servers on a dual-stack socket log IPv4 clients as `::ffff:192.0.2.1`.
    fn unmapped(self) -> Self {
        match (self.first().to_canonical(), self.last().to_canonical()) {
            (first @ IpAddr::V4(_), last) => Self::new(first, last).unwrap_or(self),
            _ => self,
        }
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
}
