//! Packets of flows that this host opened.

use filter_common::{
    address::Family,
    application::UdpPort,
    flow::{CROWD, CROWD_PAUSE, Flow, SERVING_IDLE, UDP_IDLE, UNANSWERED_IDLE},
    generation::Budget,
    table::Table,
    verdict::{Decision, Reason},
};

use super::context::Context;
use crate::{
    parse::Role,
    platform::subprogram,
    tables::{
        flows::{FlowSet, Port},
        token_bucket::Pass,
    },
};

/// The packet must not be a later fragment.
pub fn is_reply(cx: &Context) -> bool {
    use Role::{Close, Datagram, EchoReply, Sctp, Segment, SynAck};
    matches!(cx.packet.role, SynAck | Close | Segment | Datagram | Sctp | EchoReply)
        && Port::new(cx.tables(), cx.packet.destination_port).is_some_and(Port::has_opened)
        && find_opened_flow(cx)
}

subprogram!(
    fn find_opened_flow(cx: &Context) -> bool {
        let (flow, now) = (cx.packet.inbound_flow(), cx.flow_time());
        let Some(port) = Port::new(cx.tables(), flow.local_port) else { return false };
        let Some(found) = port.find_opened(&flow, now) else {
            // Anyone on the link may answer a query to a group, so the answers have a budget.
            return port.has_asked_a_group()
                && may_be_on_link(&flow)
                && port.find_opened(&flow.with_any_peer(), now).is_some()
                && cx.meet_budget(Budget::GroupReplies, Pass::Take);
        };
        // A UDP stream may need no word from this side for as long as it runs.
        if cx.packet.role == Role::Datagram {
            found.renew(false, now + UDP_IDLE);
        }
        true
    }
);

fn may_be_on_link(flow: &Flow) -> bool {
    let difference = flow.peer.high ^ flow.local.high;
    match flow.family {
        Family::V4 => difference >> 48 == 0,
        Family::V6 => difference == 0 || flow.peer.high >> 48 == 0xfe80,
    }
}

/// Records a UDP datagram that a peer sent unasked, so that answering it opens nothing.
pub fn record_passed(cx: &Context, decision: Decision) {
    if cx.packet.role != Role::Datagram || decision.is(Reason::Reply) {
        return;
    }
    let (number, now) = (cx.packet.destination_port, cx.flow_time());
    let Some(port) = Port::new(cx.tables(), number) else { return };
    if cx.generation.udp_port(number).has(UdpPort::NAMED) {
        port.serving_until.update(now + SERVING_IDLE);
    } else if port.crowded_until.load() <= now + UNANSWERED_IDLE {
        record_heard(cx);
    }
}

subprogram!(
    fn record_heard(cx: &Context) {
        let (flow, now) = (cx.packet.inbound_flow(), cx.flow_time());
        let Some(set) = FlowSet::of(cx.tables(), Table::HeardFlows, &flow) else { return };
        let Some(port) = Port::new(cx.tables(), flow.local_port) else { return };
        let unread = || {
            port.serving_until.load() <= now && !cx.xdp.has_udp_socket(&cx.packet.inbound_flow())
        };
        let expiry = now + UNANSWERED_IDLE;
        if let Some(found) = set.find(now) {
            return found.renew(found.entry.flag() && unread(), expiry.max(found.entry.expiry()));
        }
        set.insert_counting(unread(), expiry, now);

        let (tally, this_second) = (port.newcomers.load(), now << 16);
        let newcomers = if tally >> 16 == this_second >> 16 { tally as u16 } else { 0 };
        port.newcomers.update(this_second | u32::from(newcomers.wrapping_add(1)));
        if u32::from(newcomers) >= CROWD {
            port.crowded_until.update(expiry + CROWD_PAUSE);
        }
    }
);
