//! Plays both ends of a TCP connection against an [`Offline`] filter.

use std::net::IpAddr;

use etherparse::{SlicedPacket, TransportSlice};
use floodwall::kernel::Fate;

use crate::{Offline, Packet};

/// One connection to the server's port 80.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub source: IpAddr,
    pub port: u16,
    /// Its first sequence number.
    pub start: u32,
}

impl Caller {
    /// The usual first sequence number of each end.
    pub const OWN_START: u32 = 0x1234_5678;
    pub const SERVER_START: u32 = 0x9abc_def0;

    pub fn new(source: IpAddr, port: u16) -> Self {
        Self { source, port, start: Self::OWN_START }
    }

    pub fn packet(self, flags: u8) -> Packet {
        Packet::tcp(self.source, self.port, 80, flags)
    }

    pub fn syn(self) -> Vec<u8> {
        self.packet(Packet::SYN).numbered(self.start, 0).frame()
    }

    pub fn syn_ack(self) -> Vec<u8> {
        let answer = self.packet(Packet::SYN | Packet::ACK).reversed();
        answer.numbered(Self::SERVER_START, self.start + 1).frame()
    }

    /// The segment that ends the handshake, and any later one.
    pub fn ack(self) -> Packet {
        self.packet(Packet::ACK).numbered(self.start + 1, Self::SERVER_START + 1)
    }

    /// The reset with which TCP answers a challenge.
    pub fn answer(self, challenge: &[u8]) -> Vec<u8> {
        let packet = SlicedPacket::from_ethernet(challenge).unwrap();
        let Some(TransportSlice::Tcp(tcp)) = packet.transport else {
            panic!("no TCP in {packet:?}")
        };
        self.packet(Packet::RST).numbered(tcp.acknowledgment_number(), 0).frame()
    }

    /// Sends a SYN, and repeats it if it is challenged. Returns whether the server saw it.
    pub fn knock(self, filter: &Offline) -> bool {
        match filter.judge(&self.syn()) {
            Fate::Returned(challenge) => {
                filter.passes(&self.answer(&challenge));
                filter.passes(&self.syn())
            }
            fate => fate == Fate::Passed,
        }
    }

    pub fn finish(self, filter: &Offline) -> bool {
        filter.send(&self.syn_ack());
        filter.passes(&self.ack().frame())
    }

    pub fn connect(self, filter: &Offline) -> bool {
        self.knock(filter) && self.finish(filter)
    }
}
