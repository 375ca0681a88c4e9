//! Crafts a frame that fits what is known of a packet, for the engine to judge.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{
    IpFragOffset, IpHeaders, Ipv4Extensions, Ipv4Header, Ipv6Extensions, Ipv6FragmentHeader,
    Ipv6Header, PacketBuilder, TcpHeader, UdpHeader,
};
use filter_common::protocol::{ICMP, ICMPV6, TCP, UDP, tcp_flags::ACK};

use crate::policy::{Inbound, Shape};

/// Where the shape leaves it open: a bare ACK, a DNS query, or a ping. To other services the query
/// is any small datagram. The source's family is the packet's.
pub fn frame(packet: &Inbound, shape: Shape) -> Vec<u8> {
    const QUERY: &[u8] = b"\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\x02\0\x01";

    let (ip, protocol) = (ip_headers(packet, shape), packet.protocol);
    let (source_port, destination_port) = (packet.source.port(), packet.destination.port());
    let icmp = |echo: u8| vec![shape.icmp_type.unwrap_or(echo), 0, 0, 0, 0, 0, 0, 0];
    let mut body = match protocol {
        TCP => TcpHeader::new(source_port, destination_port, 0, 0).to_bytes().to_vec(),
        UDP => {
            UdpHeader { source_port, destination_port, ..UdpHeader::default() }.to_bytes().into()
        }
        ICMP => icmp(8),
        ICMPV6 => icmp(128),
        _ => Vec::new(),
    };
    let header_length = body.len();
    body.extend(if protocol == UDP && shape.payload.is_empty() { QUERY } else { shape.payload });
    if let Some(length) = shape.length {
        body.resize(usize::from(length).saturating_sub(ip.header_len()).max(header_length), 0);
    }
    let length = (body.len() as u16).to_be_bytes();
    match protocol {
        TCP => body[13] = shape.tcp_flags.unwrap_or(ACK),
        UDP => body[4..6].copy_from_slice(&length),
        _ => {}
    }
    let mut frame = Vec::new();
    // It fails only for a payload that is too long.
    let _ =
        PacketBuilder::ethernet2([2; 6], [2; 6]).ip(ip).write(&mut frame, protocol.into(), &body);
    frame
}

fn ip_headers(packet: &Inbound, shape: Shape) -> IpHeaders {
    let (ttl, is_fragment) = (shape.ttl_or_usual(), shape.fragment == Some(true));
    let to = packet.destination.ip();
    match packet.source.ip() {
        IpAddr::V4(from) => IpHeaders::Ipv4(
            Ipv4Header {
                source: from.octets(),
                destination: if let IpAddr::V4(to) = to { to } else { Ipv4Addr::UNSPECIFIED }
                    .octets(),
                time_to_live: ttl,
                more_fragments: is_fragment,
                ..Ipv4Header::default()
            },
            Ipv4Extensions::default(),
        ),
        IpAddr::V6(from) => IpHeaders::Ipv6(
            Ipv6Header {
                source: from.octets(),
                destination: if let IpAddr::V6(to) = to { to } else { Ipv6Addr::UNSPECIFIED }
                    .octets(),
                hop_limit: ttl,
                ..Ipv6Header::default()
            },
            Ipv6Extensions {
                fragment: is_fragment.then(|| {
                    Ipv6FragmentHeader::new(packet.protocol.into(), IpFragOffset::ZERO, true, 0)
                }),
                ..Ipv6Extensions::default()
            },
        ),
    }
}
