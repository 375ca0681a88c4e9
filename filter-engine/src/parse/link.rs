//! Ethernet and VLAN tags, or no link header at all.

use filter_common::{address::Family, verdict::Reason};
use network_types::{
    eth::{EthHdr, EtherType},
    vlan::VlanHdr,
};

use super::{Cursor, Fault, Packet};

/// Tags that a frame may have.
const MAX_TAGS: usize = 2;
/// Tags that are read past, only to see whether the source is allowed.
const MAX_TAGS_READ: usize = 6;

pub const IPV4: u16 = EtherType::Ipv4 as u16;
pub const IPV6: u16 = EtherType::Ipv6 as u16;
const CUSTOMER_TAG: u16 = EtherType::Ieee8021q as u16;
const SERVICE_TAG: u16 = EtherType::Ieee8021ad as u16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Ethernet,
    /// The frame starts at the IP header, as on tun devices.
    Ip,
}

/// How a packet came, with a bit for each fact. None is set for Ethernet from outside.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LinkFlags(u8);

impl LinkFlags {
    pub const NONE: Self = Self(0);
    /// On an interface that faces guests.
    pub const INSIDE: Self = Self(1);
    /// No Ethernet header comes just before its IP header.
    pub const BARE_IP: Self = Self(2);
    pub const TUNNELLED: Self = Self(4);
    /// The rest of it is in later fragments of the tunnel's packet.
    pub const PARTIAL: Self = Self(8);

    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}

impl From<Framing> for LinkFlags {
    fn from(framing: Framing) -> Self {
        if framing == Framing::Ip { Self::BARE_IP } else { Self::NONE }
    }
}

/// Moves the cursor to the IP header.
pub fn parse(cursor: &mut impl Cursor, packet: &mut Packet) -> Result<Family, Reason> {
    if packet.link.has(LinkFlags::BARE_IP) {
        return match *cursor.peek::<u8>().ok_or(Reason::Malformed)? >> 4 {
            4 => Ok(Family::V4),
            6 => Ok(Family::V6),
            _ => Err(Reason::NotIp),
        };
    }

    // These two header types ask for an alignment that a frame does not promise.
    let [.., first, second] = *cursor.peek::<[u8; EthHdr::LEN]>().ok_or(Reason::Malformed)?;
    let mut ether_type = u16::from_ne_bytes([first, second]);
    cursor.skip(EthHdr::LEN as u32);
    for tags in 0..=MAX_TAGS_READ {
        match ether_type {
            IPV4 => return Ok(Family::V4),
            IPV6 => return Ok(Family::V6),
            CUSTOMER_TAG | SERVICE_TAG => {}
            _ => return Err(Reason::NotIp),
        }
        if tags == MAX_TAGS {
            packet.fault = Some(Fault::TooManyHeaders);
        }
        let [.., first, second] = *cursor.peek::<[u8; VlanHdr::LEN]>().ok_or(Reason::Malformed)?;
        ether_type = u16::from_ne_bytes([first, second]);
        cursor.skip(VlanHdr::LEN as u32);
    }
    Err(Reason::TooManyHeaders)
}
