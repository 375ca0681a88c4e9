//! Messages about links and routes, read so that one odd attribute does not fail a whole dump.
//!
//! To the kernel a name or an alias is any bytes, and a newer kernel may lengthen an attribute. The
//! parser refuses the whole message for either.

use netlink_packet_core::{
    DecodeError, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable, NlasIterator,
};
use netlink_packet_route::RouteNetlinkMessage;
use nix::libc::{IFLA_IFNAME, RTM_NEWLINK, RTM_NEWROUTE};

use super::raw_message::encode;

/// The sizes of `ifinfomsg` and `rtmsg`.
const LINK_HEADER: usize = 16;
const ROUTE_HEADER: usize = 12;

/// A message without the attributes that cannot be parsed.
#[derive(Clone)]
pub struct Lenient(pub RouteNetlinkMessage);

impl NetlinkDeserializable for Lenient {
    type Error = DecodeError;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        let parse = |payload: &[u8]| RouteNetlinkMessage::deserialize(header, payload).map(Self);
        parse(payload).or_else(|error| {
            let is_link = header.message_type == RTM_NEWLINK;
            let (fixed, attributes) = match header.message_type {
                RTM_NEWLINK => payload.split_at_checked(LINK_HEADER),
                RTM_NEWROUTE => payload.split_at_checked(ROUTE_HEADER),
                _ => None,
            }
            .ok_or(error)?;
            let mut kept = fixed.to_vec();
            for attribute in NlasIterator::new(attributes).map_while(Result::ok) {
                let mut value = attribute.value().to_vec();
                if is_link && attribute.kind() == IFLA_IFNAME {
                    value = String::from_utf8_lossy(&value).into_owned().into_bytes();
                }
                // With those before it, since one attribute may say how to read a later one.
                let longer = [&kept[..], &encode(attribute.kind(), &value)].concat();
                if parse(&longer).is_ok() {
                    kept = longer;
                }
            }
            parse(&kept)
        })
    }
}

impl NetlinkSerializable for Lenient {
    fn message_type(&self) -> u16 {
        self.0.message_type()
    }

    fn buffer_len(&self) -> usize {
        self.0.buffer_len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        self.0.serialize(buffer);
    }
}
