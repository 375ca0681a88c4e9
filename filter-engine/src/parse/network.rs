//! IPv4 with options, and IPv6 with extension headers.
//!
//! Each parser returns `None` if the frame ends before the addresses do. Otherwise it moves the
//! cursor to the payload and returns that payload's length, or the header's fault.

use filter_common::{address::Address, protocol::TCP};
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};

use super::{Cursor, Fault, Fragment, Frame, LinkFlags, Packet};

/// RFC 8200 (4.1) foresees five of the kinds below in one packet.
const MAX_EXTENSION_HEADERS: usize = 8;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

const MAX_DATAGRAM: u32 = 0xffff;

type Payload = Result<u32, Fault>;

pub fn ipv4(cursor: &mut impl Cursor, frame: &impl Frame, packet: &mut Packet) -> Option<Payload> {
    const MORE_FRAGMENTS: u16 = 0x2000;
    const OFFSET: u16 = 0x1fff;

    let header = cursor.peek::<Ipv4Hdr>()?;
    packet.source = Address::from_v4(header.src_addr);
    packet.destination = Address::from_v4(header.dst_addr);
    packet.protocol = header.proto;
    packet.hop_limit = header.ttl;

    let header_length = u32::from(header.vihl & 0xf) * 4;
    let stated = u32::from(header.tot_len());
    let fits = measure(cursor, frame, stated, stated == 0, packet);
    if !fits
        || header.vihl >> 4 != 4
        || header_length < Ipv4Hdr::LEN as u32
        || packet.length < header_length
    {
        return Some(Err(Fault::Malformed));
    }
    let payload = packet.length - header_length;

    let fragmentation = u16::from_be_bytes(header.frags);
    if fragmentation & (MORE_FRAGMENTS | OFFSET) != 0 {
        let offset = u32::from(fragmentation & OFFSET) * 8;
        packet.fragment_id = u32::from(header.id()) << 8 | u32::from(header.proto);
        packet.fragment = if offset == 0 { Fragment::First } else { Fragment::Later };
        // A TCP fragment at offset 8 would overwrite the flags that were checked (RFC 1858).
        if offset + packet.length > MAX_DATAGRAM || (offset == 8 && header.proto == TCP) {
            return Some(Err(Fault::Malformed));
        }
    }
    cursor.skip(header_length);
    Some(Ok(payload))
}

pub fn ipv6(cursor: &mut impl Cursor, frame: &impl Frame, packet: &mut Packet) -> Option<Payload> {
    let header = cursor.peek::<Ipv6Hdr>()?;
    packet.source = Address::from_v6(header.src_addr);
    packet.destination = Address::from_v6(header.dst_addr);
    packet.protocol = header.next_hdr;
    packet.hop_limit = header.hop_limit;

    let stated = u32::from(header.payload_len());
    let fits = measure(cursor, frame, stated + Ipv6Hdr::LEN as u32, stated == 0, packet);
    if !fits || header.vcf[0] >> 4 != 6 {
        return Some(Err(Fault::Malformed));
    }
    cursor.skip(Ipv6Hdr::LEN as u32);
    Some(extension_headers(cursor, frame, packet.length - Ipv6Hdr::LEN as u32, packet))
}

/// Sets the packet's length, and says whether the frame holds that much.
fn measure(
    cursor: &impl Cursor,
    frame: &impl Frame,
    stated: u32,
    left_blank: bool,
    packet: &mut Packet,
) -> bool {
    packet.length = stated;
    if (stated <= cursor.remaining() && !left_blank) || packet.link.has(LinkFlags::PARTIAL) {
        return true;
    }
    let Some(whole) = frame.whole_length() else { return false };
    let present = whole.wrapping_sub(cursor.offset(frame));
    // Offload that merges TCP segments past 64 KB ("BIG TCP") leaves the length field at 0.
    if stated > present || (left_blank && present > MAX_DATAGRAM) {
        packet.length = present;
    }
    stated <= present
}

fn extension_headers(
    cursor: &mut impl Cursor,
    frame: &impl Frame,
    mut payload: u32,
    packet: &mut Packet,
) -> Payload {
    const MORE_FRAGMENTS: u16 = 1;
    const OFFSET: u16 = 0xfff8;

    for seen in 0..=MAX_EXTENSION_HEADERS {
        let kind = packet.protocol;
        if !matches!(kind, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS) {
            return Ok(payload);
        }
        if seen == MAX_EXTENSION_HEADERS {
            break;
        }
        let [next, units, a, b, id @ ..] = *cursor.peek::<[u8; 8]>().ok_or(Fault::Malformed)?;
        let length = if kind == FRAGMENT { 8 } else { (u32::from(units) + 1) * 8 };
        payload = payload.checked_sub(length).ok_or(Fault::Malformed)?;
        packet.protocol = next;
        cursor.skip(length);
        cursor.reset_for_verifier(frame);

        // A fragment header with no offset and no more to come holds a whole packet (RFC 6946).
        let fragmentation = u16::from_be_bytes([a, b]);
        if kind == FRAGMENT && fragmentation & (MORE_FRAGMENTS | OFFSET) != 0 {
            let offset = u32::from(fragmentation & OFFSET);
            if packet.fragment != Fragment::Whole || offset + payload > MAX_DATAGRAM {
                return Err(Fault::Malformed);
            }
            packet.fragment_id = u32::from_ne_bytes(id);
            if offset != 0 {
                packet.fragment = Fragment::Later;
                return Ok(payload);
            }
            packet.fragment = Fragment::First;
        }
    }
    Err(Fault::TooManyHeaders)
}
