//! Tracks the flows that this host opens, and tells them from its answers to peers.

use filter_common::{
    application::UdpPort,
    flow::{
        Flow, GROUP_IDLE, PING_IDLE, SCTP_IDLE, SERVING_IDLE, TCP_IDLE, TCP_TRANSIENT, UDP_IDLE,
    },
    table::Table,
};

use crate::{
    parse::{Packet, Role},
    platform::Tables,
    tables::{
        endpoints::Endpoint,
        flows::{FlowSet, Port},
    },
};

/// Returns whether the packet's flow is one that this host opened, or `None` if it has no flow.
pub fn track(
    tables: Tables,
    packet: &Packet,
    is_to_group: bool,
    is_from_this_host: bool,
    is_strangers: impl Fn() -> bool,
    now: u32,
) -> Option<bool> {
    let idle = match packet.role {
        Role::Segment => TCP_IDLE,
        Role::Syn | Role::Close | Role::SctpInit => TCP_TRANSIENT,
        Role::Sctp => SCTP_IDLE,
        Role::Datagram | Role::EchoRequest if is_to_group => GROUP_IDLE,
        Role::Datagram => UDP_IDLE,
        Role::EchoRequest => PING_IDLE,
        // The peer opened this connection, so any entry is left over from an earlier one.
        Role::SynAck => 0,
        _ => return None,
    };
    let flow =
        if is_to_group { packet.outbound_flow().with_any_peer() } else { packet.outbound_flow() };
    let port = Port::new(tables, flow.local_port)?;
    if let Some(found) = port.find_opened(&flow, now) {
        match packet.role {
            Role::Close => found.renew(true, now + TCP_TRANSIENT),
            Role::Segment if found.entry.flag() => found.renew(true, now + TCP_TRANSIENT),
            _ => found.renew(false, now + idle),
        }
        return Some(true);
    }
    let may_open = match packet.role {
        Role::Syn | Role::SctpInit | Role::EchoRequest => true,
        Role::Datagram => !answers(tables, &flow, port, is_from_this_host, now),
        _ => false,
    };
    if may_open && !is_strangers() {
        port.set_opened(is_to_group);
        FlowSet::of(tables, Table::OpenedFlows, &flow)?.insert_counting(false, now + idle, now);
    }
    Some(may_open)
}

/// Whether a UDP datagram that belongs to no opened flow is an answer to a peer.
fn answers(tables: Tables, flow: &Flow, port: Port, is_from_this_host: bool, now: u32) -> bool {
    let endpoint = Endpoint::of(tables, flow);
    let serving =
        endpoint.is_serving(tables, now) || (is_from_this_host && port.serving_until.load() > now);
    let named =
        tables.generation().is_some_and(|it| it.udp_port(flow.local_port).has(UdpPort::NAMED));
    let is_crowded = || port.crowded_until.load() > now && endpoint.crowded_until(tables, now) != 0;
    if (serving && named) || is_crowded() {
        endpoint.serve_until(tables, now + SERVING_IDLE, now);
        return true;
    }
    let Some(set) = FlowSet::of(tables, Table::HeardFlows, flow) else { return false };
    if let Some(found) = set.find(now) {
        // A datagram that found no socket was not read by this host, so this is no answer to it.
        // Otherwise a flood across the ports would spoil them for the host's own queries.
        let unread = found.entry.flag() && is_from_this_host;
        if !unread {
            found.renew(false, now + UDP_IDLE);
            endpoint.serve_until(tables, now + SERVING_IDLE, now);
            return true;
        }
    }
    // A flood may have pushed the peer's entry out.
    serving && set.is_full(now)
}
