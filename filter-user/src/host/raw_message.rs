//! A netlink message for which the netlink crates have no type.

use std::{io, net::IpAddr};

use netlink_packet_core::{
    DecodeError, DefaultNla, Emitable, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable,
    NlasIterator,
};

use super::netlink::Netlink;

pub struct RawMessage {
    pub kind: u16,
    pub payload: Vec<u8>,
}

impl RawMessage {
    /// The attributes of all the answers, each of which starts with a header of this size.
    pub fn ask(self, protocol: isize, flags: u16, header: usize) -> io::Result<Vec<u8>> {
        let mut all = Vec::new();
        Netlink::open(protocol)?.request(self, flags, |answer| {
            all.extend(answer.payload.get(header..).unwrap_or_default());
        })?;
        Ok(all)
    }
}

pub fn encode(kind: u16, value: &[u8]) -> Vec<u8> {
    let attribute = DefaultNla::new(kind, value.to_vec());
    let mut bytes = vec![0; attribute.buffer_len()];
    attribute.emit(&mut bytes);
    bytes
}

/// Each attribute's type and value.
pub fn attributes(bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    NlasIterator::new(bytes).map_while(Result::ok).filter_map(|it| {
        let (kind, length) = (it.kind(), it.length().into());
        Some((kind, it.into_inner().get(4..length)?))
    })
}

pub fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    attributes(bytes).find(|it| it.0 == kind).map(|it| it.1)
}

pub fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

impl NetlinkSerializable for RawMessage {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        self.payload.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.payload);
    }
}

impl NetlinkDeserializable for RawMessage {
    type Error = DecodeError;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self { kind: header.message_type, payload: payload.to_vec() })
    }
}
