//! Builds packets, odd ones included.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{PacketBuilder, PacketBuilderStep, checksum::Sum16BitWords};
use filter_common::address::Family;

use crate::network::{CLIENT_MAC, SERVER_MAC};

/// Test address number `n`: 198.18.0.0 + n, or the first address of the nth /64 in `2001:db8::/32`.
/// The server is number 1.
pub fn address(family: Family, n: u32) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::from_bits(0xc612_0000_u32.wrapping_add(n)).into(),
        Family::V6 => Ipv6Addr::from_bits((0x2001_0db8 << 96) + (u128::from(n) << 64) + 1).into(),
    }
}

/// Source number `n` in test subnet number `subnet`, by the usual prefix lengths.
pub fn in_subnet(family: Family, subnet: u32, n: u32) -> IpAddr {
    address(family, n + (subnet << if family == Family::V4 { 8 } else { 16 }))
}

/// Puts VLAN tags on a frame: service tags, and then one customer tag.
pub fn tagged(frame: &[u8], tags: usize) -> Vec<u8> {
    let tag = |i| if i + 1 == tags { [0x81, 0x00, 0, 7] } else { [0x88, 0xa8, 0, 9] };
    [&frame[..12], &(0..tags).flat_map(tag).collect::<Vec<_>>(), &frame[12..]].concat()
}

#[derive(Clone, Debug)]
enum Transport {
    Tcp { ports: [u16; 2], flags: u8 },
    Udp { ports: [u16; 2] },
    Icmp { kind: u8, rest: [u8; 4] },
    Raw(u8),
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Packet {
    source: IpAddr,
    destination: IpAddr,
    transport: Transport,
    payload: Vec<u8>,
    hop_limit: u8,
    /// TCP's sequence and acknowledgement numbers.
    numbers: [u32; 2],
    /// Words of IPv4 options, or IPv6 extension headers.
    extras: usize,
    /// In words.
    tcp_options: usize,
}

impl Packet {
    pub const FIN: u8 = 1;
    pub const SYN: u8 = 2;
    pub const RST: u8 = 4;
    pub const ACK: u8 = 16;

    fn new(source: IpAddr, transport: Transport) -> Self {
        let destination = address(Family::of(source), 1);
        Self {
            source,
            destination,
            transport,
            payload: Vec::new(),
            hop_limit: 64,
            numbers: [1, 0],
            extras: 0,
            tcp_options: 0,
        }
    }

    /// Packets go to the server unless [`Self::to`] says otherwise.
    pub fn tcp(source: IpAddr, source_port: u16, port: u16, flags: u8) -> Self {
        Self::new(source, Transport::Tcp { ports: [source_port, port], flags })
    }

    pub fn udp(source: IpAddr, source_port: u16, port: u16) -> Self {
        Self::new(source, Transport::Udp { ports: [source_port, port] })
    }

    pub fn icmp(source: IpAddr, kind: u8, rest: [u8; 4]) -> Self {
        Self::new(source, Transport::Icmp { kind, rest })
    }

    pub fn ping(source: IpAddr, id: u8) -> Self {
        Self::icmp(source, if source.is_ipv4() { 8 } else { 128 }, [0, id, 0, 1])
    }

    pub fn pong(source: IpAddr, id: u8) -> Self {
        Self::icmp(source, if source.is_ipv4() { 0 } else { 129 }, [0, id, 0, 1])
    }

    /// A router's "packet too big" about `quoted`.
    pub fn too_big(source: IpAddr, quoted: &Self) -> Self {
        Self::icmp(source, if source.is_ipv4() { 3 } else { 2 }, [0, 0, 5, 0]).carrying(quoted.ip())
    }

    pub fn raw(source: IpAddr, protocol: u8) -> Self {
        Self::new(source, Transport::Raw(protocol)).carrying(vec![0; 16])
    }

    pub fn to(self, destination: IpAddr) -> Self {
        Self { destination, ..self }
    }

    /// With the addresses and ports swapped.
    pub fn reversed(mut self) -> Self {
        if let Transport::Tcp { ports, .. } | Transport::Udp { ports } = &mut self.transport {
            ports.reverse();
        }
        Self { source: self.destination, destination: self.source, ..self }
    }

    pub fn carrying(self, payload: Vec<u8>) -> Self {
        Self { payload, ..self }
    }

    /// Pads the payload until the packet is this long from its IP header on.
    pub fn sized(self, length: usize) -> Self {
        let headers = self.ip().len() - self.payload.len();
        self.carrying(vec![0; length - headers])
    }

    pub fn numbered(self, sequence: u32, acknowledgement: u32) -> Self {
        Self { numbers: [sequence, acknowledgement], ..self }
    }

    pub fn hop_limit(self, hop_limit: u8) -> Self {
        Self { hop_limit, ..self }
    }

    /// Adds words of IPv4 options, or IPv6 extension headers of several kinds and lengths.
    pub fn extras(self, extras: usize) -> Self {
        Self { extras, ..self }
    }

    pub fn tcp_options(self, words: usize) -> Self {
        Self { tcp_options: words, ..self }
    }

    pub fn frame(&self) -> Vec<u8> {
        self.framed(&self.ip())
    }

    /// From the IP header on.
    pub fn ip(&self) -> Vec<u8> {
        let (protocol, body) = self.body();
        self.with_header(protocol, &body, None)
    }

    /// Frames of `size` bytes of the datagram each.
    pub fn fragments(&self, id: u16, size: usize) -> Vec<Vec<u8>> {
        let (protocol, body) = self.body();
        let parts = body.chunks(size).enumerate().map(|(i, part)| {
            let more = (i + 1) * size < body.len();
            self.framed(&self.with_header(protocol, part, Some((id, (i * size) as u16, more))))
        });
        parts.collect()
    }

    fn framed(&self, ip: &[u8]) -> Vec<u8> {
        let ether_type: &[u8] = if self.source.is_ipv4() { &[0x08, 0x00] } else { &[0x86, 0xdd] };
        [&SERVER_MAC, &CLIENT_MAC, ether_type, ip].concat()
    }

    fn start(&self) -> (PacketBuilderStep<etherparse::IpHeaders>, usize) {
        match (self.source, self.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                (PacketBuilder::ipv4(from.octets(), to.octets(), 0), 20)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                (PacketBuilder::ipv6(from.octets(), to.octets(), 0), 40)
            }
            _ => panic!("the addresses are in different families"),
        }
    }

    /// The protocol, and its header and payload with their checksum.
    fn body(&self) -> (u8, Vec<u8>) {
        let ((ip, ip_length), mut out, payload) = (self.start(), Vec::new(), &self.payload[..]);
        let (protocol, written) = match self.transport {
            Transport::Raw(protocol) => return (protocol, self.payload.clone()),
            Transport::Udp { ports: [from, to] } => (17, ip.udp(from, to).write(&mut out, payload)),
            Transport::Tcp { ports: [from, to], flags } => {
                let mut tcp = etherparse::TcpHeader::new(from, to, self.numbers[0], 1024);
                tcp.acknowledgment_number = self.numbers[1];
                [tcp.fin, tcp.syn, tcp.rst, tcp.psh, tcp.ack, tcp.urg, tcp.ece, tcp.cwr] =
                    std::array::from_fn(|bit| flags >> bit & 1 != 0);
                tcp.set_options_raw(&vec![1; 4 * self.tcp_options]).unwrap();
                (6, ip.tcp_header(tcp).write(&mut out, payload))
            }
            Transport::Icmp { kind, rest } if self.source.is_ipv4() => {
                // Code 4 of "unreachable" is "fragmentation needed".
                (
                    1,
                    ip.icmpv4_raw(kind, if kind == 3 { 4 } else { 0 }, rest)
                        .write(&mut out, payload),
                )
            }
            Transport::Icmp { kind, rest } => {
                (58, ip.icmpv6_raw(kind, 0, rest).write(&mut out, payload))
            }
        };
        written.unwrap();
        (protocol, out.split_off(ip_length))
    }

    /// `fragment` is the identifier, the offset, and whether more follow.
    fn with_header(
        &self,
        protocol: u8,
        body: &[u8],
        fragment: Option<(u16, u16, bool)>,
    ) -> Vec<u8> {
        match (self.source, self.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let (id, offset, more) = fragment.unwrap_or_default();
                let length = (20 + 4 * self.extras + body.len()) as u16;
                let mut header = [
                    &[0x45 + self.extras as u8, 0][..],
                    &length.to_be_bytes(),
                    &id.to_be_bytes(),
                    &((offset / 8) | u16::from(more) << 13).to_be_bytes(),
                    &[self.hop_limit, protocol, 0, 0],
                    &from.octets(),
                    &to.octets(),
                    &vec![1; 4 * self.extras],
                ]
                .concat();
                let checksum = Sum16BitWords::new().add_slice(&header).ones_complement();
                header[10..12].copy_from_slice(&checksum.to_ne_bytes());
                [&header, body].concat()
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let (mut next, mut rest) = (protocol, body.to_vec());
                if let Some((id, offset, more)) = fragment {
                    let offset = (offset | u16::from(more)).to_be_bytes();
                    rest = [&[next, 0][..], &offset, &u32::from(id).to_be_bytes(), &rest].concat();
                    next = 44;
                }
                for i in (0..self.extras).rev() {
                    let units = i % 3;
                    rest = [&[next, units as u8][..], &vec![0; 6 + 8 * units], &rest].concat();
                    // Hop-by-hop options come first, then destination options and routing in turn.
                    next = if i == 0 { 0 } else { [43, 60][i % 2] };
                }
                let length = (rest.len() as u16).to_be_bytes();
                [
                    &[0x60, 0, 0, 0][..],
                    &length,
                    &[next, self.hop_limit],
                    &from.octets(),
                    &to.octets(),
                    &rest,
                ]
                .concat()
            }
            _ => panic!("the addresses are in different families"),
        }
    }
}

/// A tunnel from a peer to the server.
#[derive(Clone, Copy, Debug)]
pub struct Tunnel {
    peer: IpAddr,
    /// GRE's bits for a checksum, a key and a sequence number. `None` is IP in IP.
    gre: Option<u8>,
}

impl Tunnel {
    pub fn all(peer: IpAddr) -> [Self; 4] {
        [None, Some(0), Some(0x20), Some(0xb0)].map(|gre| Self { peer, gre })
    }

    pub fn carrying(self, inner: &Packet) -> Packet {
        let (protocol, ether_type) =
            if inner.source.is_ipv4() { (4, [0x08, 0x00]) } else { (41, [0x86, 0xdd]) };
        let Some(bits) = self.gre else {
            return Packet::raw(self.peer, protocol).carrying(inner.ip());
        };
        let words = vec![0; 4 * bits.count_ones() as usize];
        Packet::raw(self.peer, 47)
            .carrying([&[bits, 0], &ether_type, &words[..], &inner.ip()].concat())
    }
}
