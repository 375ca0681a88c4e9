//! The parts of a TCP header that only defences and hostnames look at, and so the parser leaves for later.

use filter_common::protocol::tcp_flags::{ACK, FIN, RST};

use super::{Copying, Cursor, Frame, InPlace, Packet};

#[derive(Clone, Copy)]
pub struct Segment {
    pub sequence: u32,
    pub acknowledgement: u32,
    pub header_length: u32,
    flags: u8,
}

impl Segment {
    /// `packet` must be TCP, and come from this frame.
    pub fn read(frame: &impl Frame, packet: &Packet) -> Option<Self> {
        let offset = packet.transport_offset.into();
        Self::at(&InPlace::at(frame, offset)).or_else(|| Self::at(&Copying { frame, offset }))
    }

    fn at(cursor: &impl Cursor) -> Option<Self> {
        let header = cursor.peek::<[u8; 14]>()?;
        let ([_ports, sequence, acknowledgement], &[data_offset, flags]) = header.as_chunks()
        else {
            return None;
        };
        Some(Self {
            sequence: u32::from_be_bytes(*sequence),
            acknowledgement: u32::from_be_bytes(*acknowledgement),
            header_length: u32::from(data_offset >> 4) * 4,
            flags,
        })
    }

    pub fn data_offset(self, packet: &Packet) -> u32 {
        u32::from(packet.transport_offset) + self.header_length
    }

    pub fn data_length(self, packet: &Packet) -> u32 {
        packet.length - u32::from(packet.network_length) - self.header_length
    }

    /// `None` if the data begins in a later buffer.
    pub fn first_byte(self, frame: &impl Frame, packet: &Packet) -> Option<u8> {
        InPlace::at(frame, self.data_offset(packet)).peek().map(|byte| *byte)
    }

    pub fn acknowledges(self) -> bool {
        self.flags & ACK != 0
    }

    pub fn resets(self) -> bool {
        self.flags & RST != 0
    }

    pub fn finishes(self) -> bool {
        self.flags & FIN != 0
    }
}
