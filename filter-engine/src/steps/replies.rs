//! Packets of flows that this host opened.

use filter_common::{
    address::Family,
    application::UdpPort,
    flow::{CROWD, CROWD_PAUSE, Flow, UDP_IDLE, UNANSWERED_IDLE},
    generation::Budget,
    table::Table,
    verdict::{Decision, Reason},
};

use super::context::Context;
use crate::{
    parse::Role,
    platform::subprogram,
    tables::{
        endpoints::Endpoint,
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
    if endpoint(cx).newcomers(cx.tables(), cx.flow_time()) < CROWD && record_heard(cx) {
        record_crowd(cx);
    }
}

fn endpoint(cx: &Context) -> Endpoint {
    Endpoint::of(cx.tables(), &cx.packet.inbound_flow())
}

fn is_named(cx: &Context) -> bool {
    cx.generation.udp_port(cx.packet.destination_port).has(UdpPort::NAMED)
}

subprogram!(
    /// Returns true if the endpoint's flows are not to be recorded one by one.
    fn record_heard(cx: &Context) -> bool {
        let (tables, now) = (cx.tables(), cx.flow_time());
        let Some(port) = Port::new(tables, cx.packet.destination_port) else { return false };
        let expiry = now + UNANSWERED_IDLE;
        if cx.packet.is_from_inside() {
            return false;
        }
        if is_named(cx) {
            return true;
        }
        let endpoint = endpoint(cx);
        if port.crowded_until.load() > expiry && endpoint.crowded_until(tables, now) > expiry {
            return true;
        }
        let Some(set) = FlowSet::of(tables, Table::HeardFlows, &cx.packet.inbound_flow()) else {
            return false;
        };
        let found = set.find(now);
        let is_unread = found.as_ref().is_none_or(|it| it.entry.flag())
            && port.serving_until.load() <= now
            && !endpoint.is_serving(tables, now)
            && !cx.xdp.has_udp_socket(&cx.packet.inbound_flow());
        if let Some(found) = found {
            found.renew(is_unread, expiry.max(found.entry.expiry()));
            return false;
        }
        set.insert_counting(is_unread, expiry, now);
        let newcomers = endpoint.newcomers(tables, now) + 1;
        endpoint.set_newcomers(tables, newcomers, now);
        newcomers >= CROWD
    }
);

subprogram!(
    /// Saves the endpoint's datagrams all recording for the rest of this second.
    fn record_crowd(cx: &Context) {
        let (tables, now, endpoint) = (cx.tables(), cx.flow_time(), endpoint(cx));
        if is_named(cx) {
            // An answer makes it longer, so that a flood across a prefix pushes no real server out.
            endpoint.serve_until(tables, now + UDP_IDLE, now);
        } else if endpoint.newcomers(tables, now) >= CROWD {
            let until = now + UNANSWERED_IDLE + CROWD_PAUSE;
            endpoint.crowd_until(tables, until, now);
            if let Some(port) = Port::new(tables, cx.packet.destination_port) {
                port.crowded_until.update(until);
            }
        }
        endpoint.set_newcomers(tables, CROWD, now);
    }
);
