//! Step 5: packets of flows that this host opened.

use filter_common::{
    flow::{CROWD, CROWD_PAUSE, SERVING_IDLE, UDP_IDLE, UNANSWERED_IDLE, flow_time},
    sample::Forgetful,
    verdict::{Decision, Reason},
};

use super::{Arrival, out_of_line, sockets};
use crate::{
    flows::{self, Place},
    parse::Role,
};

#[inline(always)]
pub fn is_reply(arrival: &Arrival) -> bool {
    let packet = &arrival.packet;
    if !matches!(
        packet.role,
        Role::SynAck | Role::Close | Role::Segment | Role::Datagram | Role::EchoReply
    ) {
        return false;
    }
    let now = flow_time(arrival.now_ns);
    let Some(port) = flows::port(packet.destination_port) else { return false };
    let Some(found) = flows::opened(
        port,
        now,
        #[inline(always)]
        || Some(arrival.packet_again()?.inbound_flow()),
    ) else {
        return false;
    };
    // A UDP stream may need no word from this side for as long as it runs.
    if packet.role == Role::Datagram {
        found.renew(false, now + UDP_IDLE);
    }
    true
}

/// Notes a UDP datagram that a peer sent unasked, so that answering it opens nothing.
#[inline(always)]
pub fn note_passed(arrival: &Arrival, decision: Decision) {
    if arrival.packet.role != Role::Datagram || decision.is(Reason::Reply) {
        return;
    }
    let (number, now) = (arrival.packet.destination_port, flow_time(arrival.now_ns));
    let Some(port) = flows::port(number) else { return };
    if arrival.generation.names_udp_port(number) {
        port.serving_until.set(now + SERVING_IDLE);
    } else if port.crowded_until.get() <= now + UNANSWERED_IDLE {
        note_heard(arrival, 0);
    }
}

out_of_line! {
    fn note_heard(arrival, _) -> u32 {
        hear(arrival);
        0
    }
}

#[inline(always)]
fn hear(arrival: &Arrival) {
    let flow = arrival.packet.inbound_flow();
    let now = flow_time(arrival.now_ns);
    let Some(place) = Place::in_heard(&flow) else { return };
    let Some(port) = flows::port(flow.local_port) else { return };
    let unread = || port.serving_until.get() <= now && !sockets::has_udp_socket(arrival.ctx, &flow);
    let expiry = now + UNANSWERED_IDLE;
    if let Some(found) = place.find(now) {
        return found.renew(found.note.flag() && unread(), expiry.max(found.note.expiry()));
    }
    place.insert(unread(), expiry).tally(Forgetful::HeardFlows, now);

    let (tally, this_second) = (port.newcomers.get(), now << 16);
    let newcomers = if tally >> 16 == this_second >> 16 { tally as u16 } else { 0 };
    port.newcomers.set(this_second | u32::from(newcomers.wrapping_add(1)));
    if u32::from(newcomers) >= CROWD {
        port.crowded_until.set(expiry + CROWD_PAUSE);
    }
}
