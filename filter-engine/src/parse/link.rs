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

/// Moves the cursor to the IP header.
pub fn parse(
    cursor: &mut impl Cursor,
    framing: Framing,
    packet: &mut Packet,
) -> Result<Family, Reason> {
    if let Framing::Ip = framing {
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
