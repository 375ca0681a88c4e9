//! The `clsact` queueing discipline, which holds an interface's classic tc filters.

use std::io;

use netlink_packet_route::{
    RouteNetlinkMessage,
    tc::{TcAttribute, TcHandle, TcMessage},
};
use netlink_sys::protocols::NETLINK_ROUTE;

use super::netlink::Netlink;

pub(crate) struct TcFilter {
    pub priority: u16,
    pub handle: u32,
    /// Like "bpf" or "u32".
    pub kind: String,
}

/// Removes an interface's `clsact`, unless it holds a filter in either direction.
pub fn remove_clsact_if_empty(interface: u32) -> io::Result<()> {
    if !(filters(interface, TcHandle::MIN_INGRESS)?.is_empty()
        && egress_filters(interface)?.is_empty())
    {
        return Ok(());
    }
    let removal = RouteNetlinkMessage::DelQueueDiscipline(below(interface, TcHandle::CLSACT));
    Netlink::open(NETLINK_ROUTE)?.request(removal, 0, drop)
}

/// Whether a plain `ingress` qdisc has the place of `clsact`. It takes the filters that are meant for
/// either direction, and runs them all on what comes in.
pub(crate) fn has_plain_ingress(interface: u32) -> io::Result<bool> {
    let dump = RouteNetlinkMessage::GetQueueDiscipline(TcMessage::default());
    let found = Netlink::open(NETLINK_ROUTE)?.dump(&dump, |answer| {
        let RouteNetlinkMessage::NewQueueDiscipline(qdisc) = answer else { return None };
        (qdisc.header.index == interface.cast_signed() && kind(&qdisc) == "ingress").then_some(())
    })?;
    Ok(!found.is_empty())
}

/// In the order in which they run.
pub(crate) fn egress_filters(interface: u32) -> io::Result<Vec<TcFilter>> {
    filters(interface, TcHandle::MIN_EGRESS)
}

fn filters(interface: u32, minor: u16) -> io::Result<Vec<TcFilter>> {
    let dump = RouteNetlinkMessage::GetTrafficFilter(below(
        interface,
        TcHandle { minor, ..TcHandle::CLSACT },
    ));
    Netlink::open(NETLINK_ROUTE)?.dump(&dump, |answer| {
        let RouteNetlinkMessage::NewTrafficFilter(filter) = answer else { return None };
        let (priority, handle) = ((filter.header.info >> 16) as u16, filter.header.handle.into());
        // Each priority starts with a message that stands for no filter.
        (handle != 0).then(|| TcFilter { priority, handle, kind: kind(&filter).to_owned() })
    })
}

fn kind(message: &TcMessage) -> &str {
    let mut kinds = message.attributes.iter().filter_map(|attribute| match attribute {
        TcAttribute::Kind(kind) => Some(kind.as_str()),
        _ => None,
    });
    kinds.next_back().unwrap_or_default()
}

fn below(interface: u32, parent: TcHandle) -> TcMessage {
    let mut message = TcMessage::with_index(interface.cast_signed());
    message.header.parent = parent;
    message
}
