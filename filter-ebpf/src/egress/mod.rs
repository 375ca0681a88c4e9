//! Watches what leaves, after NAT: the flows that this host opens, and those that it accepts. It
//! never drops.

mod accepted;
mod hellos;

use aya_ebpf::programs::TcContext;
use filter_common::{
    flow::{Flow, PING_IDLE, SERVING_IDLE, TCP_IDLE, TCP_TRANSIENT, UDP_IDLE, flow_time},
    sample::Forgetful,
};

use crate::{
    flows::{self, Place, Port},
    maps,
    parse::{Framing, Packet, Role},
    settings,
};

#[inline(always)]
pub fn note(ctx: &TcContext, framing: Framing) {
    let mut packet = Packet::EMPTY;
    if packet.parse(ctx, framing).is_err() || packet.fault.is_some() {
        return;
    }
    let flow = packet.outbound_flow();
    let now = flow_time(settings::now_ns());

    let idle = match packet.role {
        Role::Segment => TCP_IDLE,
        Role::Syn | Role::Close => TCP_TRANSIENT,
        Role::Datagram => UDP_IDLE,
        Role::EchoRequest => PING_IDLE,
        // The peer opened this connection, so any note is left over from an earlier one.
        Role::SynAck => 0,
        _ => return,
    };
    let Some(port) = flows::port(flow.local_port) else { return };
    let opened = flows::opened(port, now, || Some(flow));
    if let Some(found) = &opened {
        match packet.role {
            Role::Close => found.renew(true, now + TCP_TRANSIENT),
            Role::Segment if found.note.flag() => found.renew(true, now + TCP_TRANSIENT),
            _ => found.renew(false, now + idle),
        }
    } else if opens(ctx, packet.role, &flow, port, now)
        && let Some(place) = Place::in_opened(&flow)
    {
        port.opened.set(1);
        place.insert(false, now + idle).tally(Forgetful::OpenedFlows, now);
    }
    if packet.role == Role::SynAck
        || (opened.is_none() && matches!(packet.role, Role::Segment | Role::Close))
    {
        accepted::watch(ctx, &packet, &flow, now);
    }
}

#[inline(always)]
fn opens(ctx: &TcContext, role: Role, flow: &Flow, port: &Port, now: u32) -> bool {
    let may_open = match role {
        Role::Syn | Role::EchoRequest => true,
        Role::Datagram => !answers(flow, port, arrived_on(ctx) == 0, now),
        _ => false,
    };
    may_open && !is_strangers(ctx)
}

/// The index of the interface that a forwarded packet came in on, or 0.
#[inline(always)]
fn arrived_on(ctx: &TcContext) -> u32 {
    // SAFETY: the pointer is the context that the kernel passed to this program.
    unsafe { (*ctx.skb.skb).ingress_ifindex }
}

/// What came in through the filter is a stranger's, even when it leaves again.
#[inline(always)]
fn is_strangers(ctx: &TcContext) -> bool {
    arrived_on(ctx) != 0 && maps::FILTERED.get_ptr(arrived_on(ctx)).is_some()
}

/// Whether a UDP datagram that belongs to no opened flow is an answer to a peer.
#[inline(always)]
fn answers(flow: &Flow, port: &Port, from_this_host: bool, now: u32) -> bool {
    let serving = port.serving_until.get() > now;
    let named = maps::generation().is_some_and(|it| it.names_udp_port(flow.local_port));
    if (serving && named) || port.crowded_until.get() > now {
        port.serving_until.set(now + SERVING_IDLE);
        return true;
    }
    let Some(place) = Place::in_heard(flow) else { return false };
    if let Some(found) = place.find(now) {
        // A datagram that found no socket was not read by this host, so this is no answer to it.
        // Otherwise a flood across the ports would spoil them for the host's own queries.
        let unread = found.note.flag() && from_this_host;
        if !unread {
            found.renew(false, now + UDP_IDLE);
            port.serving_until.set(now + SERVING_IDLE);
            return true;
        }
    }
    // A flood may have pushed the peer's note out.
    serving && place.is_full(now)
}
