//! Watches what leaves, after NAT: the flows that this host opens, and those that it accepts. It
//! never drops.

mod accepted;
mod answered;
mod opened;
mod services;

use filter_common::{address::Family, flow::flow_time, generation::Generation};

use crate::{
    parse::{Framing, LinkFlags, Packet, Role},
    platform::{Tc, subprogram},
    steps::tunnels,
    tables::{proofs, services::tracks_sessions},
};

/// No interface has this index.
const UNKNOWN_INTERFACE: u32 = u32::MAX;

/// A packet that leaves, with what most steps ask about it. Like a [`Packet`], it has no padding.
#[repr(C)]
struct Sent {
    packet: Packet,
    flow_hash: u64,
    /// The index of the interface that a forwarded packet came in on, or 0.
    arrived_on: u32,
    /// In flow time.
    now: u32,
}

impl Sent {
    fn is_from_this_host(&self) -> bool {
        self.arrived_on == 0
    }

    /// What came in through the filter is a stranger's, even when it leaves again.
    fn is_strangers(&self, tc: Tc) -> bool {
        !self.is_from_this_host() && tc.tables().is_filtered(self.arrived_on)
    }
}

/// `arrived_on` is the index of the interface that a forwarded packet came in on, or 0.
pub fn run(tc: Tc, framing: Framing, arrived_on: u32, now_ns: u64) {
    let sent =
        &mut Sent { packet: Packet::EMPTY, flow_hash: 0, arrived_on, now: flow_time(now_ns) };
    if !read(tc, framing, &mut sent.packet) {
        return;
    }
    sent.packet.time_ns = now_ns;
    sent.flow_hash = sent.packet.outbound_flow().hash(tc.tables().secret());
    // A tunnel device makes the kernel forget it, and the packet may be a guest's.
    if sent.packet.link.has(LinkFlags::TUNNELLED) {
        sent.arrived_on = UNKNOWN_INTERFACE;
    }
    if is_answer(tc, sent) {
        track_answer(tc, sent);
    }
}

/// Fills in an empty packet. For one to the peer of a tunnel, that is the packet inside.
fn read(tc: Tc, framing: Framing, packet: &mut Packet) -> bool {
    // This saves a call and most of the parser.
    if framing == Framing::Ethernet
        && (packet.parse_if_usual(&tc.frame(), Family::V4)
            || packet.parse_if_usual(&tc.frame(), Family::V6))
    {
        return true;
    }
    packet.link = framing.into();
    if !parse_sent(tc, 0, packet) {
        return false;
    }
    if !packet.may_be_tunnel() {
        return true;
    }
    let inner = tunnels::enter_leaving(tc, packet);
    inner != 0 && parse_sent(tc, inner, packet)
}

subprogram!(
    fn parse_sent(tc: Tc, offset: u32, packet: &mut Packet) -> bool {
        packet.parse_from(&tc.frame(), offset).is_ok() && packet.fault.is_none()
    }
);

/// Whether the packet belongs to a flow that a peer began. Any other flow is tracked here.
fn is_answer(tc: Tc, sent: &Sent) -> bool {
    let is_peers = opened::is_peers(tc, sent);
    match sent.packet.role {
        Role::SynAck => true,
        Role::Segment | Role::Close | Role::Datagram => is_peers,
        _ => false,
    }
}

fn track_answer(tc: Tc, sent: &Sent) {
    let Packet { role, source_port: port, .. } = sent.packet;
    if !sent.is_from_this_host() {
        proofs::note_guests(tc.tables());
    }
    services::track_service(tc, sent);
    if role == Role::Datagram {
        let tracks = |it: &Generation| tracks_sessions(tc.tables(), it.udp_port(port), port);
        if tc.tables().generation().is_some_and(tracks) && !sent.is_strangers(tc) {
            answered::track(tc, sent);
        }
        return;
    }
    if role == Role::Close {
        accepted::release_open(tc, sent);
    }
    if accepted::track_accepted(tc, sent) {
        services::count_first_send(tc, &sent.packet);
    }
}
