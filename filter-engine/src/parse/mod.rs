//! Step 1: from a frame to the few fields that the other steps use.

mod cursor;
mod fields;
mod link;
mod network;
mod payload;
mod segment;
mod transport;
mod tunnel;
mod usual;

pub use cursor::Frame;
use cursor::{Copying, Cursor};
pub(crate) use cursor::{FirstBuffer, InPlace};
use filter_common::{
    address::{Address, Family},
    flow::Flow,
    fragment::Orphans,
    limit::Size,
    verdict::Reason,
};
pub use link::{Framing, LinkFlags};
pub use payload::Payload;
pub use segment::Segment;
pub use usual::usual;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fragment {
    Whole,
    First,
    Later,
}

/// What the transport header says of the packet's part in a flow.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::CheckedBitPattern)]
#[repr(u8)]
pub enum Role {
    /// A later fragment, or a protocol or ICMP message that nothing looks into.
    Other,
    /// SYN without ACK, whatever the other flags.
    Syn,
    SynAck,
    /// FIN or RST.
    Close,
    Segment,
    Datagram,
    /// The packet that opens an association, and any other.
    SctpInit,
    Sctp,
    EchoRequest,
    EchoReply,
    IcmpError,
    NeighbourDiscovery,
    /// MLD or IGMP.
    Multicast,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    // This makes `None` 0, and so an empty packet is cleared in whole words.
    Malformed = 1,
    TooManyHeaders,
}

impl Fault {
    pub fn reason(self) -> Reason {
        match self {
            Self::Malformed => Reason::Malformed,
            Self::TooManyHeaders => Reason::TooManyHeaders,
        }
    }
}

/// It has no padding, since the verifier wants every byte set of what a subprogram is given.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Packet {
    /// When it arrived. The parser leaves this to its caller.
    pub time_ns: u64,
    pub source: Address,
    pub destination: Address,
    pub fragment_id: u32,
    /// For a first fragment, those that came before it. The parser leaves this to its caller.
    pub orphans: Orphans,
    /// The IPv4 address that the source counts as, if `is_nat64`. The caller sets these too.
    pub nat64_source: u32,
    /// From the start of the IP header.
    pub length: u32,
    /// Where the transport header starts in the frame.
    pub transport_offset: u16,
    /// The IP header with its options or extension headers.
    pub network_length: u16,
    /// Both ports are 0 for a protocol without any. An echo message has its identifier in the
    /// place of the asking side's port.
    pub source_port: u16,
    pub destination_port: u16,
    pub protocol: u8,
    pub hop_limit: u8,
    pub fragment: Fragment,
    pub link: LinkFlags,
    pub family: Family,
    pub role: Role,
    /// With a fault, only the addresses and the length can be relied on.
    pub fault: Option<Fault>,
    pub is_nat64: bool,
}

impl Default for Packet {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Packet {
    pub const EMPTY: Self = Self {
        time_ns: 0,
        source: Address { high: 0, low: 0 },
        destination: Address { high: 0, low: 0 },
        length: 0,
        fragment_id: 0,
        orphans: Orphans::NONE,
        nat64_source: 0,
        transport_offset: 0,
        network_length: 0,
        source_port: 0,
        destination_port: 0,
        link: LinkFlags::NONE,
        family: Family::V4,
        protocol: 0,
        hop_limit: 0,
        fragment: Fragment::Whole,
        role: Role::Other,
        fault: None,
        is_nat64: false,
    };

    /// Fills in a packet that starts out [`Self::EMPTY`]. Fails for a frame that has no source
    /// address to judge it by.
    pub fn parse(&mut self, frame: &impl Frame, framing: Framing) -> Result<(), Reason> {
        self.link = framing.into();
        self.parse_from(frame, 0)
    }

    /// The same from an offset in the frame, for a packet whose `link` is set.
    pub fn parse_from(&mut self, frame: &impl Frame, offset: u32) -> Result<(), Reason> {
        let parsed = self.parse_with(frame, InPlace::at(frame, offset));
        let is_cut = parsed == Err(Reason::Malformed) || self.fault == Some(Fault::Malformed);
        if is_cut && frame.whole_length().is_some_and(|it| it > InPlace::new(frame).remaining()) {
            (self.fault, self.fragment) = (None, Fragment::Whole);
            return self.parse_with(frame, Copying { frame, offset });
        }
        parsed
    }

    fn parse_with(&mut self, frame: &impl Frame, mut cursor: impl Cursor) -> Result<(), Reason> {
        let family = link::parse(&mut cursor, self)?;
        cursor.reset_for_verifier(frame);
        self.parse_ip(frame, cursor, family)
    }

    fn parse_ip(
        &mut self,
        frame: &impl Frame,
        mut cursor: impl Cursor,
        family: Family,
    ) -> Result<(), Reason> {
        self.family = family;
        let payload = match family {
            Family::V4 => network::ipv4(&mut cursor, frame, self),
            Family::V6 => network::ipv6(&mut cursor, frame, self),
        };
        let parsed = match payload.ok_or(Reason::Malformed)? {
            Ok(_) if self.fragment == Fragment::Later => Ok(()),
            Ok(length) => {
                self.transport_offset = cursor.offset(frame) as u16;
                self.network_length = (self.length - length) as u16;
                transport::parse(&cursor, length, self).ok_or(Fault::Malformed)
            }
            Err(fault) => Err(fault),
        };
        if let Err(fault) = parsed {
            self.fault = Some(fault);
        }
        Ok(())
    }

    /// Who the lists, rules and limits take it to be from.
    pub fn sender(&self) -> (Family, Address) {
        if self.is_nat64 {
            (Family::V4, Address::from_v4(self.nat64_source.to_be_bytes()))
        } else {
            (self.family, self.source)
        }
    }

    pub fn size(&self) -> Size {
        let bytes = (self.length + u32::from(self.orphans.bytes())).min(u16::MAX.into()) as u16;
        Size { bytes, orphans: self.orphans.count }
    }

    pub fn is_from_inside(&self) -> bool {
        self.link.has(LinkFlags::INSIDE)
    }

    pub fn is_syn(&self) -> bool {
        self.role == Role::Syn
    }

    /// Whether it is TCP, and no SYN.
    pub fn is_segment(&self) -> bool {
        matches!(self.role, Role::Segment | Role::Close | Role::SynAck)
    }

    /// The flow of a packet that arrives.
    pub fn inbound_flow(&self) -> Flow {
        Flow {
            family: self.family,
            protocol: self.protocol,
            local: self.destination,
            local_port: self.destination_port,
            peer: self.source,
            peer_port: self.source_port,
        }
    }

    /// The flow of a packet that leaves.
    pub fn outbound_flow(&self) -> Flow {
        Flow {
            local: self.source,
            local_port: self.source_port,
            peer: self.destination,
            peer_port: self.destination_port,
            ..self.inbound_flow()
        }
    }
}

/// Whether an Ethernet frame is for a multicast or broadcast address.
pub fn is_to_group(frame: &impl Frame) -> bool {
    InPlace::new(frame).peek::<u8>().is_some_and(|first| *first & 1 != 0)
}

/// The destination's and the source's address in an Ethernet frame.
pub(crate) fn link_addresses(frame: &impl Frame) -> Option<[u8; 12]> {
    fn at(cursor: &impl Cursor) -> Option<[u8; 12]> {
        cursor.peek().map(|it| *it)
    }
    at(&InPlace::new(frame)).or_else(|| at(&Copying { frame, offset: 0 }))
}
