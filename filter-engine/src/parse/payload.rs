//! A datagram's payload, which only defences and limits on connections look at.

use filter_common::{
    application::{Head, IdField},
    branchless::opaque,
};
use network_types::udp::UdpHdr;

use super::{Copying, Cursor, Frame, InPlace, Packet};

pub struct Payload<'a, F> {
    frame: &'a F,
    /// Where it starts in the frame.
    pub offset: u32,
    pub length: u32,
}

impl<'a, F: Frame> Payload<'a, F> {
    /// `packet` must be a datagram, and come from this frame.
    pub fn of(frame: &'a F, packet: &Packet) -> Self {
        let header = UdpHdr::LEN as u32;
        let length = packet.length.saturating_sub(u32::from(packet.network_length) + header);
        Self { frame, offset: u32::from(packet.transport_offset) + header, length }
    }

    pub fn head(&self) -> Head {
        fn at(cursor: &impl Cursor) -> Option<[u32; 3]> {
            let words: [[u8; 4]; 3] = bytemuck::must_cast(*cursor.peek::<[u8; 12]>()?);
            Some(words.map(u32::from_be_bytes))
        }
        let (frame, offset, length) = (self.frame, self.offset, self.length);
        let read = || at(&InPlace::at(frame, offset)).or_else(|| at(&Copying { frame, offset }));
        // Ethernet pads a short frame.
        Head { words: (length >= 12).then(read).flatten().unwrap_or_default(), length }
    }

    pub fn byte(&self, offset: u32) -> Option<u8> {
        let mut byte = [0];
        (offset < self.length && self.frame.load(self.offset + offset, &mut byte))
            .then_some(byte[0])
    }

    /// An identifier, followed by zeros. `None` if it is too short, too long or cut off.
    pub fn id(&self, IdField { offset, length }: IdField) -> Option<[u64; 3]> {
        let extra = length.wrapping_sub(IdField::SHORTEST);
        if extra > IdField::LONGEST - IdField::SHORTEST || offset + length > self.length {
            return None;
        }
        // The verifier needs to see both bounds, so there is room for more than an identifier.
        let (mut id, length) = ([0_u64; 4], opaque((length - 1).into()) as usize % 32 + 1);
        let is_read =
            self.frame.load(self.offset + offset, &mut bytemuck::bytes_of_mut(&mut id)[..length]);
        is_read.then_some([id[0], id[1], id[2]])
    }
}
