//! Step 5: packets of flows that this host opened.

use filter_common::{
    flow::{UDP_IDLE, UNANSWERED_IDLE, flow_time},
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
    let Some(found) = flows::opened(&arrival.flow(), now) else { return false };
    // A UDP stream may need no word from this side for as long as it runs.
    if packet.role == Role::Datagram {
        found.renew(false, now + UDP_IDLE);
    }
    true
}

/// Notes a UDP datagram that a peer sent unasked, so that answering it opens nothing.
#[inline(always)]
pub fn note_passed(arrival: &Arrival, decision: Decision) {
    if arrival.packet.role == Role::Datagram && !decision.is(Reason::Reply) {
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
    let flow = arrival.flow();
    let now = flow_time(arrival.now_ns);
    let Some(place) = Place::in_heard(&flow) else { return };
    let unread = || {
        flows::serving_until(flow.local_port) <= now && !sockets::has_udp_socket(arrival.ctx, &flow)
    };
    let expiry = now + UNANSWERED_IDLE;
    match place.find(now) {
        Some(found) => found.renew(found.note.flag() && unread(), expiry.max(found.note.expiry())),
        None => place.insert(unread(), expiry),
    }
}
