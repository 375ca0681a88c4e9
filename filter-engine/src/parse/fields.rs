//! What only rules and samples look at, and so the parser leaves in the frame.

use filter_common::{
    generation::Field,
    invalid::{are_invalid_flags, is_invalid_source},
    protocol::{ICMP, ICMPV6, TCP, UDP},
};

use super::{Cursor, Fragment, Frame, InPlace, LinkFlags, Packet};

/// The packet must come from the frame, and be no later fragment.
impl Packet {
    /// Means nothing for a field that the packet's protocol lacks.
    pub fn field(&self, frame: &impl Frame, field: Field) -> u16 {
        match field {
            Field::SourcePort => self.source_port,
            Field::Length => self.length.min(u16::MAX.into()) as u16,
            Field::Ttl => self.hop_limit.into(),
            Field::TcpFlags => self.tcp_flags(frame).into(),
            Field::IcmpType => self.transport_byte(frame, 0).unwrap_or(0).into(),
            Field::Fragment => (self.fragment != Fragment::Whole).into(),
        }
    }

    pub fn tcp_flags(&self, frame: &impl Frame) -> u8 {
        self.transport_byte(frame, 13).unwrap_or(0)
    }

    /// Counted from the start of the transport header. Ethernet's padding is not part of the packet.
    pub fn transport_byte(&self, frame: &impl Frame, offset: u32) -> Option<u8> {
        if u32::from(self.network_length) + offset >= self.length {
            return None;
        }
        byte(frame, u32::from(self.transport_offset) + offset)
    }

    /// 0 for a protocol that the parser does not know, whose header is then part of the payload.
    pub fn transport_header_length(&self, frame: &impl Frame) -> u32 {
        match self.protocol {
            TCP => u32::from(self.transport_byte(frame, 12).unwrap_or(0) >> 4) * 4,
            UDP | ICMP | ICMPV6 => 8,
            _ => 0,
        }
    }

    /// See [`filter_common::invalid`].
    pub fn is_invalid(&self, frame: &impl Frame) -> bool {
        let flags = || byte(frame, u32::from(self.transport_offset) + 13);
        // The loopback interface has no Ethernet addresses, and rightly carries such sources.
        let has_crossed_a_link = || {
            let header = InPlace::new(frame).peek::<[u8; 12]>();
            self.link.has(LinkFlags::BARE_IP)
                || header.is_none_or(|it| it.iter().fold(0, |a, b| a | b) != 0)
        };
        (self.protocol == TCP && flags().is_some_and(are_invalid_flags))
            || (is_invalid_source(self.family, self.source, self.destination)
                && has_crossed_a_link())
    }
}

fn byte(frame: &impl Frame, offset: u32) -> Option<u8> {
    let copied = || {
        let mut byte = [0];
        frame.load(offset, &mut byte).then_some(byte[0])
    };
    InPlace::at(frame, offset).peek::<u8>().map(|byte| *byte).or_else(copied)
}
