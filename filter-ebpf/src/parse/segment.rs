//! The parts of a TCP header that only defences look at, and so the parser leaves for later.

use network_types::tcp::TcpHdr;

use super::{
    Cursor, Frame, Packet,
    transport::{ACK, FIN, RST},
};

#[derive(Clone, Copy)]
pub struct Segment {
    pub sequence: u32,
    pub acknowledgement: u32,
    pub header_length: u32,
    flags: u8,
}

impl Segment {
    /// `packet` must be TCP, and come from this frame.
    #[inline(always)]
    pub fn read(frame: &impl Frame, packet: &Packet) -> Option<Self> {
        /// Past the longest headers that the parser follows, and a bound for the verifier.
        const FURTHEST: u32 = 0x7fff;

        let mut cursor = Cursor::new(frame);
        cursor.skip(packet.transport_offset & FURTHEST);
        let header = cursor.peek::<TcpHdr>()?;
        let &[.., data_offset, flags] = cursor.peek::<[u8; 14]>()?;
        Some(Self {
            sequence: u32::from_be_bytes(header.seq),
            acknowledgement: u32::from_be_bytes(header.ack_seq),
            header_length: u32::from(data_offset >> 4) * 4,
            flags,
        })
    }

    #[inline(always)]
    pub fn acknowledges(self) -> bool {
        self.flags & ACK != 0
    }

    #[inline(always)]
    pub fn resets(self) -> bool {
        self.flags & RST != 0
    }

    #[inline(always)]
    pub fn finishes(self) -> bool {
        self.flags & FIN != 0
    }
}
