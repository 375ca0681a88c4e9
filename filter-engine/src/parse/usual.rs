//! A short cut through the parser for the usual frame.

use filter_common::address::Family;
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
    const FRAGMENTED: u16 = 0x3fff;

    let frame = &FirstBuffer::of(frame);
    let (mut cursor, mut packet) = (InPlace::new(frame), Packet::EMPTY);
    let [.., first, second] = *cursor.peek::<[u8; EthHdr::LEN]>()?;
    cursor.skip(EthHdr::LEN as u32);
    let stated = match (u16::from_ne_bytes([first, second]), family) {
        (IPV4, Family::V4) => {
            let header = cursor.peek::<Ipv4Hdr>()?;
            let is_plain =
                header.vihl == 0x45 && u16::from_be_bytes(header.frags) & FRAGMENTED == 0;
            is_plain.then_some(())?;
            header.proto
        }
        (IPV6, Family::V6) => cursor.peek::<Ipv6Hdr>()?.next_hdr,
        _ => return None,
    };
    if stated != protocol {
        return None;
    }
    packet.parse_ip(frame, cursor, family).ok()?;
    (packet.fault.is_none() && packet.fragment == Fragment::Whole)
        .then_some(Packet { protocol, ..packet })
}
