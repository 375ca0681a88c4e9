//! Next hops that are objects of their own, as routing daemons and `ip nexthop` make them.

use netlink_packet_route::route::RouteAttribute;
use netlink_sys::protocols::NETLINK_ROUTE;

use super::{
    DefaultRoute,
    raw_message::{RawMessage, address, attribute, encode},
};

const RTM_GETNEXTHOP: u16 = 106;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
/// The sizes of `nhmsg` and `nexthop_grp`.
const HEADER: usize = 8;
const MEMBER: usize = 8;

/// The hops of a route that gives only their id, as all do with `nexthop_compat_mode` off.
pub fn behind(route: &[RouteAttribute], in_main_table: bool) -> Vec<DefaultRoute> {
    let mut named = None;
    for attribute in route {
        match attribute {
            RouteAttribute::Oif(_) | RouteAttribute::MultiPath(_) => return Vec::new(),
            RouteAttribute::NhId(id) => named = object(&id.to_ne_bytes()),
            _ => {}
        }
    }
    let Some(named) = named else { return Vec::new() };
    let hop = |object: &[u8]| {
        let interface = u32::from_ne_bytes(*attribute(object, NHA_OIF)?.first_chunk()?);
        let gateway = attribute(object, NHA_GATEWAY).and_then(address);
        Some(DefaultRoute { interface, gateway, in_main_table })
    };
    match attribute(&named, NHA_GROUP) {
        Some(group) => {
            group.as_chunks::<MEMBER>().0.iter().filter_map(|it| hop(&object(&it[..4])?)).collect()
        }
        None => Vec::from_iter(hop(&named)),
    }
}

/// Its attributes, unless it has just been removed.
fn object(id: &[u8]) -> Option<Vec<u8>> {
    let payload = [vec![0; HEADER], encode(NHA_ID, id)].concat();
    RawMessage { kind: RTM_GETNEXTHOP, payload }.ask(NETLINK_ROUTE, 0, HEADER).ok()
}
