//! The packets without which the network itself stops working.

use filter_common::{
    address::{Address, Family},
    flow::Flow,
    generation::Budget,
    protocol::{ICMP, ICMPV6, TCP},
};

use super::context::Context;
use crate::{
    parse::{Fragment, Frame, Packet, Role},
    platform::subprogram,
    tables::{flows::Port, token_bucket::Pass},
};

/// Whether the packet is upkeep and within its budget.
pub fn passes(cx: &Context) -> bool {
    budget(cx.packet).is_some() && cx.packet.fragment == Fragment::Whole && within_budget(cx)
}

fn budget(packet: &Packet) -> Option<Budget> {
    match (packet.role, packet.destination_port, packet.family) {
        // A server may send from any port (RFC 8415, 7.2).
        (Role::Datagram, 68, Family::V4) | (Role::Datagram, 546, Family::V6) => Some(Budget::Dhcp),
        // No router forwards a packet without lowering this, so it comes from the link.
        (Role::NeighbourDiscovery, ..) if packet.hop_limit == 255 => {
            Some(Budget::NeighbourDiscovery)
        }
        (Role::Multicast, ..) if packet.hop_limit == 1 => Some(Budget::Multicast),
        (Role::IcmpError, ..) => Some(Budget::IcmpErrors),
        _ => None,
    }
}

subprogram!(
    fn within_budget(cx: &Context) -> bool {
        if cx.packet.is_from_inside() {
            return cx.meet_budget(Budget::InsideUpkeep, Pass::Take);
        }
        budget(cx.packet).is_some_and(|budget| cx.meet_budget(budget, Pass::Take))
            || (cx.packet.role == Role::IcmpError
                && quoted_flow(cx).is_some_and(|flow| is_known(cx, &flow))
                && cx.meet_budget(Budget::FlowErrors, Pass::Take))
    }
);

/// Whether this host opened the flow, or has it as a TCP connection.
fn is_known(cx: &Context, flow: &Flow) -> bool {
    Port::new(cx.tables(), flow.local_port)
        .is_some_and(|port| port.find_opened(flow, cx.flow_time()).is_some())
        || (flow.protocol == TCP && cx.xdp.has_tcp_connection(flow))
}

/// The flow of the packet that an error quotes, which this host is said to have sent.
fn quoted_flow(cx: &Context) -> Option<Flow> {
    const ICMP_HEADER: u32 = 8;
    let family = cx.packet.family;
    let ip = u32::from(cx.packet.transport_offset) + ICMP_HEADER;
    let (protocol, local, peer, header_length) = match family {
        Family::V4 => {
            let [[first, ..], _, [_, protocol, ..], local, peer]: [[u8; 4]; 5] = load(cx, ip)?;
            (protocol, Address::from_v4(local), Address::from_v4(peer), u32::from(first & 0xf) * 4)
        }
        Family::V6 => {
            let [.., protocol, _]: [u8; 8] = load(cx, ip)?;
            let [local, peer]: [[u8; 16]; 2] = load(cx, ip + 8)?;
            (protocol, Address::from_v6(local), Address::from_v6(peer), 40)
        }
    };
    let [first, second, third]: [[u8; 2]; 3] = load(cx, ip + header_length)?;
    let (local_port, peer_port) = match protocol {
        ICMP | ICMPV6 => (u16::from_be_bytes(third), 0),
        _ => (u16::from_be_bytes(first), u16::from_be_bytes(second)),
    };
    Some(Flow { family, protocol, local, local_port, peer, peer_port })
}

fn load<T: bytemuck::Pod>(cx: &Context, offset: u32) -> Option<T> {
    let mut value = T::zeroed();
    cx.xdp.frame().load(offset, bytemuck::bytes_of_mut(&mut value)).then_some(value)
}
