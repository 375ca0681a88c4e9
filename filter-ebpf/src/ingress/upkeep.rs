//! Step 3: the packets without which the network itself stops working.

use aya_ebpf::helpers::generated::bpf_xdp_load_bytes;
use filter_common::{
    address::{Address, Family},
    flow::{Flow, flow_time},
    generation::Budget,
    protocol::{ICMP, ICMPV6, TCP},
};

use super::{Arrival, out_of_line, sockets};
use crate::{
    flows, meter,
    parse::{Fragment, Role},
};

/// Whether the packet is upkeep and within its budget.
#[inline(always)]
pub fn passes(arrival: &Arrival) -> bool {
    let packet = &arrival.packet;
    let budget = match (packet.role, packet.source_port, packet.destination_port, packet.family) {
        (Role::Datagram, 67, 68, Family::V4) | (Role::Datagram, 547, 546, Family::V6) => {
            Budget::Dhcp
        }
        // No router forwards a packet without lowering this, so it comes from the link.
        (Role::NeighbourDiscovery, ..) if packet.hop_limit == 255 => Budget::NeighbourDiscovery,
        (Role::Multicast, ..) if packet.hop_limit == 1 => Budget::Multicast,
        (Role::IcmpError, ..) => Budget::IcmpErrors,
        _ => return false,
    };
    packet.fragment == Fragment::Whole && within_budget(arrival, budget as u64) != 0
}

out_of_line! {
    fn within_budget(arrival, budget) -> u32 {
        let spend = |budget| meter::spend(arrival.generation, budget, arrival.now_ns);
        let is_error = budget == Budget::IcmpErrors as u64;
        u32::from(spend(budget as u32) || (is_error && quotes_known_flow(arrival) && spend(Budget::FlowErrors as u32)))
    }
}

/// Whether an ICMP error is about a flow that this host opened, or a TCP connection that it has.
#[inline(always)]
fn quotes_known_flow(arrival: &Arrival) -> bool {
    quoted_flow(arrival).is_some_and(|flow| {
        flows::port(flow.local_port).is_some_and(|port| {
            flows::opened(port, flow_time(arrival.now_ns), || Some(flow)).is_some()
        }) || (flow.protocol == TCP && sockets::has_tcp_connection(arrival.ctx, &flow))
    })
}

/// The flow of the packet that an error quotes, which this host is said to have sent.
#[inline(always)]
fn quoted_flow(arrival: &Arrival) -> Option<Flow> {
    const ICMP_HEADER: u32 = 8;
    let family = arrival.packet.family;
    let ip = u32::from(arrival.packet.transport_offset) + ICMP_HEADER;
    let (protocol, local, peer, header_length) = match family {
        Family::V4 => {
            let [[first, ..], _, [_, protocol, ..], local, peer]: [[u8; 4]; 5] = load(arrival, ip)?;
            (protocol, Address::from_v4(local), Address::from_v4(peer), u32::from(first & 0xf) * 4)
        }
        Family::V6 => {
            let [.., protocol, _]: [u8; 8] = load(arrival, ip)?;
            let [local, peer]: [[u8; 16]; 2] = load(arrival, ip + 8)?;
            (protocol, Address::from_v6(local), Address::from_v6(peer), 40)
        }
    };
    let [first, second, third]: [[u8; 2]; 3] = load(arrival, ip + header_length)?;
    let (local_port, peer_port) = match protocol {
        ICMP | ICMPV6 => (u16::from_be_bytes(third), 0),
        _ => (u16::from_be_bytes(first), u16::from_be_bytes(second)),
    };
    Some(Flow { family, protocol, local, local_port, peer, peer_port })
}

#[inline(always)]
fn load<T: bytemuck::Pod>(arrival: &Arrival, offset: u32) -> Option<T> {
    let mut value = T::zeroed();
    let length = size_of::<T>() as u32;
    // SAFETY: the helper checks the offset, and writes `length` bytes of which any are a valid `T`.
    let status =
        unsafe { bpf_xdp_load_bytes(arrival.ctx, offset, (&raw mut value).cast(), length) };
    (status == 0).then_some(value)
}
