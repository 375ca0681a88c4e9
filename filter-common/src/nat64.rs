//! Clients that come through a NAT64 count as their IPv4 addresses. Otherwise all of IPv4 would be
//! one source.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Family};

pub const MAX_PREFIXES: usize = 8;
/// Those of RFC 6052, 2.2.
pub const LENGTHS: [u32; 6] = [32, 40, 48, 56, 64, 96];

/// A length of 0 stands for no prefix.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Prefix {
    first: Address,
    length: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Nat64 {
    /// The bits of the top half on which all the prefixes agree, and their values.
    common_mask: u64,
    common_bits: u64,
    prefixes: [Prefix; MAX_PREFIXES],
}

impl Nat64 {
    /// Each prefix is its first address and one of [`LENGTHS`].
    pub fn new(prefixes: impl IntoIterator<Item = (Address, u32)>) -> Self {
        let mut nat64 = Self { common_mask: u64::MAX, ..Self::zeroed() };
        for (index, (first, length)) in (0..MAX_PREFIXES).zip(prefixes) {
            nat64.prefixes[index] = Prefix { first, length: length.into() };
            nat64.common_mask &=
                Address::mask(length).high & !(first.high ^ nat64.prefixes[0].first.high);
            nat64.common_bits = first.high & nat64.common_mask;
        }
        nat64
    }

    /// False for nearly every IPv6 address that is in none of the prefixes.
    pub const fn may_hold(&self, address: Address) -> bool {
        address.high & self.common_mask == self.common_bits
    }

    /// The IPv4 address in an IPv6 one.
    pub fn embedded(&self, address: Address) -> Option<u32> {
        let prefixes = self.prefixes.iter().take_while(|it| it.length != 0);
        prefixes.filter(|_| self.may_hold(address)).find_map(|Prefix { first, length }| {
            let (high, low) = (address.high ^ first.high, address.low ^ first.low);
            let Some(shift) = 64_u64.checked_sub(*length).map(|it| it % 64) else {
                return (high | low >> 32 == 0).then_some(address.low as u32);
            };
            // Bits 64 to 71 are not part of it.
            let window = address.high << 32 | address.low >> 24 & 0xffff_ffff;
            (high >> shift == 0).then_some((window >> shift) as u32)
        })
    }

    /// What a peer counts as.
    pub fn client(&self, family: Family, address: Address) -> (Family, Address) {
        match (family == Family::V6).then(|| self.embedded(address)).flatten() {
            Some(bits) => (Family::V4, Address::from_v4(bits.to_be_bytes())),
            None => (family, address),
        }
    }
}

#[cfg(test)]
mod tests {
    use core::net::IpAddr;

    use super::*;

    /// The examples of RFC 6052, 2.4.
    #[test]
    fn each_length_embeds_the_address_in_its_own_place() {
        let parse = |text: &str| Address::from(text.parse::<IpAddr>().unwrap());
        for (prefix, length, address) in [
            ("2001:db8::", 32, "2001:db8:c000:221::"),
            ("2001:db8:100::", 40, "2001:db8:1c0:2:21::"),
            ("2001:db8:122::", 48, "2001:db8:122:c000:2:2100::"),
            ("2001:db8:122:300::", 56, "2001:db8:122:3c0:0:221::"),
            ("2001:db8:122:344::", 64, "2001:db8:122:344:c0:2:2100::"),
            ("2001:db8:122:344::", 96, "2001:db8:122:344::192.0.2.33"),
        ] {
            let nat64 = Nat64::new([(parse("64:ff9b::"), 96), (parse(prefix), length)]);
            assert_eq!(nat64.embedded(parse(address)), Some(0xc000_0221), "/{length}");
            assert_eq!(nat64.embedded(parse("64:ff9b::1.2.3.4")), Some(0x0102_0304));
            assert_eq!(nat64.embedded(parse("64:ff9b::1:0:0")), None);
            assert_eq!(nat64.embedded(parse("2001:db9:122:344::")), None);
        }
        assert_eq!(Nat64::new([]).embedded(parse("::")), None);
    }
}
