//! One representation for the addresses of both families.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

/// An IP version. Tables with a part for each family are indexed by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const ALL: [Self; 2] = [Self::V4, Self::V6];

    pub const fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(_) => Self::V4,
            IpAddr::V6(_) => Self::V6,
        }
    }

    pub const fn from_number(number: u8) -> Self {
        if number == Self::V4 as u8 { Self::V4 } else { Self::V6 }
    }

    /// The length of an address.
    pub const fn bits(self) -> u32 {
        match self {
            Self::V4 => 32,
            Self::V6 => 128,
        }
    }
}

/// An address or mask in host byte order. IPv4 fills the top 32 bits, so that a prefix is the
/// same shift or mask in both families.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub high: u64,
    pub low: u64,
}

impl Address {
    pub const fn from_v4(octets: [u8; 4]) -> Self {
        Self { high: (u32::from_be_bytes(octets) as u64) << 32, low: 0 }
    }

    pub fn from_v6(octets: [u8; 16]) -> Self {
        let [high, low]: [u64; 2] = bytemuck::cast(octets);
        Self { high: u64::from_be(high), low: u64::from_be(low) }
    }

    pub const fn from_bits(bits: u128) -> Self {
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }

    pub const fn to_bits(self) -> u128 {
        (self.high as u128) << 64 | self.low as u128
    }

    /// The mask that keeps the first `length` bits.
    pub const fn mask(length: u32) -> Self {
        Self::from_bits(!u128::MAX.unbounded_shr(length))
    }

    /// `masks` has one for each family.
    #[must_use]
    pub const fn masked(self, family: Family, masks: &[Self; 2]) -> Self {
        let mask = match family {
            Family::V4 => masks[0],
            Family::V6 => masks[1],
        };
        Self { high: self.high & mask.high, low: self.low & mask.low }
    }

    /// Whether it is a multicast address, or IPv4's broadcast one.
    pub const fn is_group(self, family: Family) -> bool {
        match family {
            Family::V4 => self.high >> 56 >= 224,
            Family::V6 => self.high >> 56 == 0xff,
        }
    }

    pub const fn to_ip(self, family: Family) -> IpAddr {
        match family {
            Family::V4 => IpAddr::V4(Ipv4Addr::from_bits((self.high >> 32) as u32)),
            Family::V6 => IpAddr::V6(Ipv6Addr::from_bits(self.to_bits())),
        }
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::from_v4(address.octets()),
            IpAddr::V6(address) => Self::from_v6(address.octets()),
        }
    }
}
