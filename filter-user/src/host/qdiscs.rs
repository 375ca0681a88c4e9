//! The `clsact` queueing discipline, which holds an interface's classic tc filters.

use std::io;

use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::{
    RouteNetlinkMessage,
    tc::{TcHandle, TcMessage},
};
use netlink_sys::protocols::NETLINK_ROUTE;

use super::netlink::Netlink;

/// Removes an interface's `clsact`, unless it holds a filter in either direction.
pub fn remove_clsact_if_empty(interface: u32) -> io::Result<()> {
    let below = |parent| {
        let mut message = TcMessage::with_index(interface.cast_signed());
        message.header.parent = parent;
        message
    };
    let mut is_empty = true;
    for minor in [TcHandle::MIN_INGRESS, TcHandle::MIN_EGRESS] {
        let filters = below(TcHandle { minor, ..TcHandle::CLSACT });
        let dump = RouteNetlinkMessage::GetTrafficFilter(filters);
        Netlink::open(NETLINK_ROUTE)?.request(dump, NLM_F_DUMP, |_| is_empty = false)?;
    }
    if !is_empty {
        return Ok(());
    }
    let removal = RouteNetlinkMessage::DelQueueDiscipline(below(TcHandle::CLSACT));
    Netlink::open(NETLINK_ROUTE)?.request(removal, 0, drop)
}
