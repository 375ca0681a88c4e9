//! Watches what leaves, after NAT: the flows that this host opens, and those that it accepts. It
//! never drops.

mod accepted;
mod opened;

use filter_common::flow::flow_time;

use crate::{
    parse::{self, Frame, Framing, Packet, Role},
    platform::{self, Tables},
};

/// `arrived_on` is the index of the interface that a forwarded packet came in on, or 0.
pub fn run(frame: &impl Frame, framing: Framing, arrived_on: u32, tables: Tables, now_ns: u64) {
    let mut packet = Packet::EMPTY;
    if packet.parse(frame, framing).is_err() || packet.fault.is_some() {
        return;
    }
    platform::spill(&mut packet);
    // What came in through the filter is a stranger's, even when it leaves again.
    let is_strangers = || arrived_on != 0 && tables.is_filtered(arrived_on);
    // Only the link's header shows that an address is a subnet's broadcast one.
    let is_to_group = matches!(packet.role, Role::Datagram | Role::EchoRequest)
        && (packet.destination.is_group(packet.family)
            || (framing == Framing::Ethernet && parse::is_to_group(frame)));
    let now = flow_time(now_ns);
    let Some(is_opened) =
        opened::track(tables, &packet, is_to_group, arrived_on == 0, is_strangers, now)
    else {
        return;
    };
    if packet.role == Role::SynAck
        || (!is_opened && matches!(packet.role, Role::Segment | Role::Close))
    {
        accepted::track(tables, frame, &packet, is_strangers, now);
    }
}
