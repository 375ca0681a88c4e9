//! Tracks the flows that this host opens, and tells them from its answers to peers.

use filter_common::{
    application::UdpPort,
    flow::{GROUP_IDLE, PING_IDLE, SCTP_IDLE, SERVING_IDLE, TCP_IDLE, TCP_TRANSIENT, UDP_IDLE},
    table::Table,
};

use super::Sent;
use crate::{
    parse::{self, LinkFlags, Role},
    platform::{Tables, Tc, subprogram},
    tables::{
        endpoints::Endpoint,
        flows::{FlowSet, Port},
    },
};

/// Whether the packet belongs to a flow that a peer began.
pub(super) fn is_peers(tc: Tc, sent: &Sent) -> bool {
    // A server's segments need no call.
    let is_server =
        || Port::new(tc.tables(), sent.packet.source_port).is_some_and(|it| !it.has_opened());
    (sent.packet.role == Role::Segment && is_server()) || track_opened(tc, sent)
}

subprogram!(
    fn track_opened(tc: Tc, sent: &Sent) -> bool {
        track(tc, sent) == Some(false)
    }
);

/// Returns whether the packet's flow is one that this host opened, or `None` if it has no flow.
fn track(tc: Tc, sent: &Sent) -> Option<bool> {
    let (tables, packet, now) = (tc.tables(), &sent.packet, sent.now);
    // Only the link's header shows that an address is a subnet's broadcast one.
    let is_to_group = matches!(packet.role, Role::Datagram | Role::EchoRequest)
        && (packet.destination.is_group(packet.family)
            || (!packet.link.has(LinkFlags::BARE_IP) && parse::is_to_group(&tc.frame())));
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
    let hash = if is_to_group {
        packet.outbound_flow().with_any_peer().hash(tables.secret())
    } else {
        sent.flow_hash
    };
    let port = Port::new(tables, packet.source_port)?;
    let opened = || FlowSet::by_hash(tables, Table::OpenedFlows, hash);
    if port.has_opened()
        && let Some(found) = opened()?.find(now)
    {
        match packet.role {
            Role::Close => found.renew(true, now + TCP_TRANSIENT),
            Role::Segment if found.entry.flag() => found.renew(true, now + TCP_TRANSIENT),
            _ => found.renew(false, now + idle),
        }
        return Some(true);
    }
    let may_open = match packet.role {
        Role::Syn | Role::SctpInit | Role::EchoRequest => true,
        Role::Datagram => !answers(tables, sent, hash, port),
        _ => false,
    };
    if may_open && !sent.is_strangers(tc) {
        port.set_opened(is_to_group);
        opened()?.insert_counting(false, now + idle, now);
    }
    Some(may_open)
}

/// Whether a UDP datagram that belongs to no opened flow is an answer to a peer.
fn answers(tables: Tables, sent: &Sent, hash: u64, port: Port) -> bool {
    let (flow, is_from_this_host, now) =
        (&sent.packet.outbound_flow(), sent.is_from_this_host(), sent.now);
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
    let Some(set) = FlowSet::by_hash(tables, Table::HeardFlows, hash) else { return false };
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
