//! Watches what leaves, after NAT: the flows that this host opens, and those that it accepts. It
//! never drops.

mod accepted;
mod answered;
mod opened;
mod services;

use filter_common::{flow::flow_time, generation::Generation};

use crate::{
    parse::{self, Framing, LinkFlags, Packet, Role},
    platform::{Tc, subprogram},
    steps::tunnels,
    tables::{proofs, services::tracks_sessions},
};

/// No interface has this index.
const UNKNOWN_INTERFACE: u32 = u32::MAX;

/// `arrived_on` is the index of the interface that a forwarded packet came in on, or 0.
pub fn run(tc: Tc, framing: Framing, arrived_on: u32, now_ns: u64) {
    let mut packet = Packet { time_ns: now_ns, ..Packet::EMPTY };
    let packet = &mut packet;
    packet.link = framing.into();
    if !parse_sent(tc, 0, packet) {
        return;
    }
    if packet.may_be_tunnel() {
        let inner = tunnels::enter_leaving(tc, packet);
        if inner == 0 || !parse_sent(tc, inner, packet) {
            return;
        }
    }
    // A tunnel device makes the kernel forget it, and the packet may be a guest's.
    let is_tunnelled = packet.link.has(LinkFlags::TUNNELLED);
    let arrived_on = if is_tunnelled { UNKNOWN_INTERFACE } else { arrived_on };
    let is_peers = track_opened(tc, packet, arrived_on);
    let is_answer = match packet.role {
        Role::SynAck => true,
        Role::Segment | Role::Close | Role::Datagram => is_peers,
        _ => false,
    };
    if !is_answer {
        return;
    }
    if arrived_on != 0 {
        proofs::note_guests(tc.tables());
    }
    services::track_service(tc, packet, arrived_on);
    if packet.role == Role::Close {
        accepted::release_open(tc, packet, arrived_on);
    }
    if packet.role != Role::Datagram {
        if accepted::track_accepted(tc, packet, arrived_on) {
            services::count_first_send(tc, packet);
        }
    } else if is_tracked(tc, packet.source_port, arrived_on) {
        answered::track(tc, packet);
    }
}

subprogram!(
    fn is_tracked(tc: Tc, port: u16, arrived_on: u32) -> bool {
        let tracks = |it: &Generation| tracks_sessions(tc.tables(), it.udp_port(port), port);
        tc.tables().generation().is_some_and(tracks) && !is_strangers(tc, arrived_on)
    }
);

/// What came in through the filter is a stranger's, even when it leaves again.
fn is_strangers(tc: Tc, arrived_on: u32) -> bool {
    arrived_on != 0 && tc.tables().is_filtered(arrived_on)
}

subprogram!(
    fn parse_sent(tc: Tc, offset: u32, packet: &mut Packet) -> bool {
        packet.parse_from(&tc.frame(), offset).is_ok() && packet.fault.is_none()
    }
);

subprogram!(
    /// Returns true if the packet belongs to a flow that a peer began.
    fn track_opened(tc: Tc, packet: &Packet, arrived_on: u32) -> bool {
        // Only the link's header shows that an address is a subnet's broadcast one.
        let is_to_group = matches!(packet.role, Role::Datagram | Role::EchoRequest)
            && (packet.destination.is_group(packet.family)
                || (!packet.link.has(LinkFlags::BARE_IP) && parse::is_to_group(&tc.frame())));
        let (is_strangers, now) = (|| is_strangers(tc, arrived_on), flow_time(packet.time_ns));
        opened::track(tc.tables(), packet, is_to_group, arrived_on == 0, is_strangers, now)
            == Some(false)
    }
);
