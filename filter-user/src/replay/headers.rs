//! The few header fields that a replay needs for itself. Verdicts are the kernel's alone.

use std::net::IpAddr;

use etherparse::{
    EtherType, IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeaderSlice, Ipv6Header, Ipv6HeaderSlice,
    TcpHeader, UdpHeader,
};
use filter_common::protocol::{ICMP, ICMPV6, TCP, UDP};
use filter_engine::parse::{Framing, Packet};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;
/// Where the flags are in a TCP header.
pub const FLAGS_AT: usize = 13;
/// As many tags, and as many extension headers, as the filter reads past.
const MAX_NESTING: usize = 8;

#[derive(Clone, Copy)]
pub struct Fragment {
    pub id: u32,
    pub is_first: bool,
}

#[derive(Clone, Copy)]
pub struct Headers {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub fragment: Option<Fragment>,
    /// The source's and the destination's, for TCP and UDP.
    pub ports: Option<[u16; 2]>,
    /// TCP's.
    pub flags: u8,
    /// Offsets in the frame. Only with `ports` is it certain that the first three lie within it.
    pub ip_at: usize,
    pub transport_at: usize,
    pub payload_at: usize,
    pub end: usize,
}

impl Headers {
    /// `None` for a frame without a sound IP header.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let mut tags = (12..).step_by(4).take(MAX_NESTING);
        let mut headers = loop {
            let at = tags.next()?;
            match EtherType(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?)) {
                EtherType::IPV4 => break Self::ipv4(frame, at + 2)?,
                EtherType::IPV6 => break Self::ipv6(frame, at + 2)?,
                EtherType::VLAN_TAGGED_FRAME | EtherType::PROVIDER_BRIDGING => {}
                _ => return None,
            }
        };
        if !headers.is_later_fragment() {
            headers.read_transport(frame);
        }
        Some(headers)
    }

    /// Those of the packet inside a tunnel's, found as the filter finds them.
    pub fn inner(frame: &[u8]) -> Option<Self> {
        let mut outer = Packet::EMPTY;
        outer.parse(&frame, Framing::Ethernet).ok()?;
        let at = outer.inner_offset(&frame)? as usize;
        let mut headers = Self::ipv4(frame, at).or_else(|| Self::ipv6(frame, at))?;
        if !headers.is_later_fragment() {
            headers.read_transport(frame);
        }
        Some(headers)
    }

    pub fn is_later_fragment(&self) -> bool {
        self.fragment.is_some_and(|it| !it.is_first)
    }

    /// Whether the limits on `connections` count it.
    pub fn is_syn(&self) -> bool {
        self.flags & (SYN | ACK) == SYN
    }

    /// How much of the frame a verdict depends on.
    pub fn needed(&self) -> usize {
        let of_transport = match self.protocol {
            _ if self.is_later_fragment() => 0,
            TCP => FLAGS_AT + 1,
            // Up to UDP's length, or the identifier of a ping.
            UDP | ICMP | ICMPV6 => 6,
            _ => 0,
        };
        self.transport_at + of_transport
    }

    fn ipv4(frame: &[u8], at: usize) -> Option<Self> {
        let ip = Ipv4HeaderSlice::from_slice(&frame[at..]).ok()?;
        let addresses = [ip.source_addr().into(), ip.destination_addr().into()];
        // Offload that merges segments past 64 KB leaves the length at 0.
        let end = if ip.total_len() == 0 { frame.len() } else { at + usize::from(ip.total_len()) };
        let fragment = ip.is_fragmenting_payload().then(|| Fragment {
            id: ip.identification().into(),
            is_first: ip.fragments_offset().value() == 0,
        });
        let bounds = [at, at + ip.slice().len(), end];
        Some(Self { fragment, ..Self::new(addresses, ip.protocol(), bounds) })
    }

    fn ipv6(frame: &[u8], at: usize) -> Option<Self> {
        let ip = Ipv6HeaderSlice::from_slice(&frame[at..]).ok()?;
        let addresses = [ip.source_addr().into(), ip.destination_addr().into()];
        let (start, length) = (at + Ipv6Header::LEN, usize::from(ip.payload_length()));
        let end = if length == 0 { frame.len() } else { start + length };
        let mut headers = Self::new(addresses, ip.next_header(), [at, start, end]);
        for _ in 0..MAX_NESTING {
            let rest = frame.get(headers.transport_at..).and_then(<[u8]>::first_chunk::<8>);
            let Some(extension) = rest.filter(|_| !headers.is_later_fragment()) else { break };
            headers.transport_at += match IpNumber(headers.protocol) {
                IpNumber::IPV6_HEADER_HOP_BY_HOP
                | IpNumber::IPV6_ROUTE_HEADER
                | IpNumber::IPV6_DESTINATION_OPTIONS => (usize::from(extension[1]) + 1) * 8,
                IpNumber::IPV6_FRAGMENTATION_HEADER => {
                    let header = Ipv6FragmentHeaderSlice::from_slice(extension).ok()?;
                    headers.fragment = header.is_fragmenting_payload().then(|| Fragment {
                        id: header.identification(),
                        is_first: header.fragment_offset().value() == 0,
                    });
                    extension.len()
                }
                _ => break,
            };
            headers.protocol = extension[0];
        }
        Some(headers)
    }

    fn new(
        [source, destination]: [IpAddr; 2],
        protocol: IpNumber,
        [ip_at, transport_at, end]: [usize; 3],
    ) -> Self {
        Self {
            source,
            destination,
            protocol: protocol.0,
            fragment: None,
            ports: None,
            flags: 0,
            ip_at,
            transport_at,
            payload_at: transport_at,
            end,
        }
    }

    fn read_transport(&mut self, frame: &[u8]) {
        let transport = frame.get(self.transport_at..self.end).unwrap_or_default();
        let (length, least, flags) = match (self.protocol, transport.get(FLAGS_AT - 1..)) {
            (TCP, Some(&[words, flags, ..])) => {
                (usize::from(words >> 4) * 4, TcpHeader::MIN_LEN, flags)
            }
            (UDP, _) => (UdpHeader::LEN, UdpHeader::LEN, 0),
            _ => return,
        };
        if (least..=transport.len()).contains(&length) {
            self.ports =
                Some([0, 2].map(|at| u16::from_be_bytes([transport[at], transport[at + 1]])));
            self.flags = flags;
            self.payload_at = self.transport_at + length;
        }
    }
}
