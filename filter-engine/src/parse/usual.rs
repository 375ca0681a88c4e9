//! A short cut through the parser for the usual frame.

use filter_common::{
    address::Family,
    protocol::{TCP, UDP},
};
use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
};

use super::{
    Cursor, Fragment, Frame, Packet,
    cursor::{FirstBuffer, InPlace},
    link::{IPV4, IPV6},
};

/// A sound, whole packet of this family and protocol in one Ethernet frame, with no tags, options
/// or extension headers. These checks let the compiler drop most of the parser.
pub fn usual(frame: &impl Frame, family: Family, protocol: u8) -> Option<Packet> {
    let frame = &FirstBuffer::of(frame);
    let (mut cursor, mut packet) = (InPlace::new(frame), Packet::EMPTY);
    if plain_protocol(&mut cursor, family)? != protocol {
        return None;
    }
    packet.parse_ip(frame, cursor, family).ok()?;
    (packet.fault.is_none() && packet.fragment == Fragment::Whole)
        .then_some(Packet { protocol, ..packet })
}

impl Packet {
    /// Fills in an empty packet if the frame is a usual one of TCP or UDP, and leaves it empty if not.
    /// Only the headers need be in the first buffer, as in most segments that a host sends.
    pub(crate) fn parse_if_usual(&mut self, frame: &impl Frame, family: Family) -> bool {
        let mut cursor = InPlace::new(frame);
        if !matches!(plain_protocol(&mut cursor, family), Some(TCP | UDP)) {
            return false;
        }
        let is_sound = self.parse_ip(frame, cursor, family).is_ok() && self.fault.is_none();
        if !is_sound {
            *self = Self::EMPTY;
        }
        is_sound
    }
}

/// Moves from the Ethernet header to a plain IP header of this family, and returns its protocol.
fn plain_protocol(cursor: &mut InPlace, family: Family) -> Option<u8> {
    const FRAGMENTED: u16 = 0x3fff;

    let [.., first, second] = *cursor.peek::<[u8; EthHdr::LEN]>()?;
    cursor.skip(EthHdr::LEN as u32);
    match (u16::from_ne_bytes([first, second]), family) {
        (IPV4, Family::V4) => {
            let header = cursor.peek::<Ipv4Hdr>()?;
            let is_plain =
                header.vihl == 0x45 && u16::from_be_bytes(header.frags) & FRAGMENTED == 0;
            is_plain.then_some(header.proto)
        }
        (IPV6, Family::V6) => Some(cursor.peek::<Ipv6Hdr>()?.next_hdr),
        _ => None,
    }
}
