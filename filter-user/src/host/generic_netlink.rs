//! Questions to the kernel's generic netlink families.

use std::io;

use netlink_packet_core::{
    DecodeError, DefaultNla, Emitable, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable,
    NlasIterator,
};
use netlink_sys::protocols::NETLINK_GENERIC;
use nix::libc::{CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME, CTRL_CMD_GETFAMILY, GENL_ID_CTRL};

use super::netlink::Netlink;

/// The command, the version, and two reserved bytes.
const HEADER: usize = 4;
/// A length and a type.
const ATTRIBUTE_HEADER: usize = 4;
const VERSION: u8 = 1;

/// The attributes of an answer, as the kernel sent them.
pub struct Answer(Vec<u8>);

impl Answer {
    /// The first attribute of this type, if it has the size of a number.
    pub fn number(&self, kind: u16) -> Option<u64> {
        match *self.nested(&[kind]).first()? {
            &[a, b] => Some(u16::from_ne_bytes([a, b]).into()),
            &[a, b, c, d] => Some(u32::from_ne_bytes([a, b, c, d]).into()),
            bytes => bytes.try_into().ok().map(u64::from_ne_bytes),
        }
    }

    /// Every value that is reached through attributes of these types, from the outermost in.
    pub fn nested(&self, path: &[u16]) -> Vec<&[u8]> {
        path.iter().fold(vec![&self.0[..]], |outer, &kind| {
            let inner =
                outer.into_iter().flat_map(|it| NlasIterator::new(it).map_while(Result::ok));
            let wanted = inner.filter(|it| it.kind() == kind);
            wanted
                .map(|it| (usize::from(it.length()), it.into_inner()))
                .map(|(end, it)| &it[ATTRIBUTE_HEADER..end])
                .collect()
        })
    }
}

/// Fails if the kernel has no such family, or the device does not support the command.
pub fn ask(family: &str, command: u8, argument: &DefaultNla) -> io::Result<Answer> {
    let name = DefaultNla::new(CTRL_ATTR_FAMILY_NAME as u16, format!("{family}\0").into_bytes());
    let found = exchange(GENL_ID_CTRL as u16, CTRL_CMD_GETFAMILY as u8, &name)?;
    let id = found.number(CTRL_ATTR_FAMILY_ID as u16).ok_or(io::ErrorKind::NotFound)?;
    exchange(id as u16, command, argument)
}

pub fn encoded(attribute: &DefaultNla) -> Vec<u8> {
    let mut bytes = vec![0; attribute.buffer_len()];
    attribute.emit(&mut bytes);
    bytes
}

fn exchange(family: u16, command: u8, argument: &DefaultNla) -> io::Result<Answer> {
    let payload = [vec![command, VERSION, 0, 0], encoded(argument)].concat();
    let mut attributes = Vec::new();
    Netlink::open(NETLINK_GENERIC)?.request(Message { family, payload }, 0, |answer| {
        attributes.extend(answer.payload.get(HEADER..).unwrap_or_default());
    })?;
    Ok(Answer(attributes))
}

struct Message {
    family: u16,
    payload: Vec<u8>,
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        self.family
    }

    fn buffer_len(&self) -> usize {
        self.payload.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.payload);
    }
}

impl NetlinkDeserializable for Message {
    type Error = DecodeError;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self { family: header.message_type, payload: payload.to_vec() })
    }
}
