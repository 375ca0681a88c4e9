//! TCP, UDP, SCTP and ICMP headers. A first fragment must hold the whole header (RFC 1858, RFC 7112).

use filter_common::{
    address::Family,
    protocol::{
        ICMP, ICMPV6, IGMP, SCTP, TCP, UDP,
        tcp_flags::{ACK, FIN, RST, SYN},
    },
};
use network_types::{tcp::TcpHdr, udp::UdpHdr};

use super::{Cursor, Fragment, Packet, Role};

/// Returns `None` for a header that is cut short, or at odds with the `length` that IP gives it.
pub fn parse(cursor: &impl Cursor, length: u32, packet: &mut Packet) -> Option<()> {
    packet.role = match (packet.protocol, packet.family) {
        (TCP, _) => tcp(cursor, length, packet)?,
        (UDP, _) => udp(cursor, length, packet)?,
        (ICMP, Family::V4) | (ICMPV6, Family::V6) => icmp(cursor, length, packet)?,
        (IGMP, Family::V4) => Role::Multicast,
        (SCTP, _) => sctp(cursor, length, packet).unwrap_or(Role::Other),
        _ => Role::Other,
    };
    Some(())
}

fn tcp(cursor: &impl Cursor, length: u32, packet: &mut Packet) -> Option<Role> {
    // `TcpHdr` assembles its offset and flags a bit at a time.
    let header = cursor.peek::<[u8; TcpHdr::LEN]>()?;
    let (data_offset, flags) = (header[12], header[13]);
    let header_length = u32::from(data_offset >> 4) * 4;
    if header_length < TcpHdr::LEN as u32 || header_length > length {
        return None;
    }
    packet.source_port = u16::from_be_bytes([header[0], header[1]]);
    packet.destination_port = u16::from_be_bytes([header[2], header[3]]);
    // With jumps, the verifier would check the steps that follow again for each role.
    let role = TCP_ROLES >> (2 * (flags & (FIN | SYN | RST | ACK))) & 3;
    bytemuck::checked::try_cast(role as u8 + Role::Syn as u8).ok()
}

/// Two bits for each set of flags: how far its role comes after [`Role::Syn`].
const TCP_ROLES: u64 = {
    let (mut roles, mut flags) = (0, 0);
    while flags < 32 {
        let role = match (flags & SYN, flags & ACK) {
            (0, _) if flags & (FIN | RST) != 0 => Role::Close,
            (0, _) => Role::Segment,
            (_, 0) => Role::Syn,
            _ => Role::SynAck,
        };
        roles |= (role as u64 - Role::Syn as u64) << (2 * flags);
        flags += 1;
    }
    roles
};

fn udp(cursor: &impl Cursor, length: u32, packet: &mut Packet) -> Option<Role> {
    let header = cursor.peek::<UdpHdr>()?;
    let stated = u32::from(u16::from_be_bytes(header.len));
    // A first fragment holds less than the datagram that it begins.
    let needed = if packet.fragment == Fragment::Whole { stated } else { UdpHdr::LEN as u32 };
    if stated < UdpHdr::LEN as u32 || needed > length {
        return None;
    }
    packet.source_port = u16::from_be_bytes(header.src);
    packet.destination_port = u16::from_be_bytes(header.dst);
    Some(Role::Datagram)
}

fn sctp(cursor: &impl Cursor, length: u32, packet: &mut Packet) -> Option<Role> {
    const INIT: u8 = 1;
    let [a, b, c, d, .., first_chunk] = *cursor.peek::<[u8; 13]>().filter(|_| length >= 13)?;
    packet.source_port = u16::from_be_bytes([a, b]);
    packet.destination_port = u16::from_be_bytes([c, d]);
    Some(if first_chunk == INIT { Role::SctpInit } else { Role::Sctp })
}

fn icmp(cursor: &impl Cursor, length: u32, packet: &mut Packet) -> Option<Role> {
    let [kind, _, _, _, id_high, id_low, _, _] = *cursor.peek::<[u8; 8]>()?;
    if length < 8 {
        return None;
    }
    let identifier = u16::from_be_bytes([id_high, id_low]);
    Some(match (packet.family, kind) {
        (Family::V4, 8) | (Family::V6, 128) => {
            packet.source_port = identifier;
            Role::EchoRequest
        }
        (Family::V4, 0) | (Family::V6, 129) => {
            packet.destination_port = identifier;
            Role::EchoReply
        }
        // Unreachable, too big, time exceeded, parameter problem.
        (Family::V4, 3 | 11 | 12) | (Family::V6, 1..=4) => Role::IcmpError,
        (Family::V6, 133..=136) => Role::NeighbourDiscovery,
        (Family::V6, 130..=132 | 143) => Role::Multicast,
        _ => Role::Other,
    })
}
