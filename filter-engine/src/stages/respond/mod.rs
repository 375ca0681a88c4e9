//! Writes a response over a frame: a challenge to its sender, or a stand-in for the host.
//!
//! A response keeps the frame's VLAN tags and has the shortest headers, so it is never longer.

pub mod dns;
mod headers;

use filter_common::{
    challenge::{Cookie, digest},
    protocol::TCP,
    verdict::Outcome,
};

use super::handover::{Next, Response, ResponseKind, Step};
use crate::{parse::LinkFlags, steps::context::Context};

const TCP_LENGTH: u32 = 20;

pub fn run(cx: &Context, response: &mut Response, dns: &mut dns::State) -> Next {
    let is_sent = match response.kind {
        ResponseKind::Challenge => make_cookie(cx, response) && headers::may_answer(cx),
        ResponseKind::Truncated => dns::prepare(cx, dns) && headers::may_answer(cx),
        ResponseKind::Reset | ResponseKind::Ack => true,
    };
    // Samples and captures must show the frame as it came.
    let decision = if is_sent { response.if_sent } else { response.otherwise };
    let next = Step::Decided(decision).finish(cx);
    let goes_back = matches!(response.kind, ResponseKind::Challenge | ResponseKind::Truncated);
    let mut write = || match response.kind {
        ResponseKind::Truncated => dns::write_answer(cx, dns),
        _ => write_segment(cx, response).is_some(),
    };
    let is_whole = !is_sent || ((!goes_back || headers::turn_round(cx)) && write());
    if is_whole { next } else { Next::Done { decision, xdp_action: Outcome::DROP.into() } }
}

/// A challenge is no SYN-ACK, because Linux's NAT takes one with a wrong number for invalid. It
/// lets a bare ACK through as the sign of a half-open connection.
fn make_cookie(cx: &Context, response: &mut Response) -> bool {
    let Some(syn) = cx.segment() else { return false };
    let (key, flow) = (&cx.generation.cookie_key, cx.packet.inbound_flow());
    response.acknowledgement = Cookie::new(key, &flow, digest(syn.sequence), cx.now_ns()).0;
    response.sequence = 0;
    true
}

/// Writes a bare segment, and cuts off the rest.
fn write_segment(cx: &Context, response: &Response) -> Option<()> {
    let (packet, is_reset) = (cx.packet, response.kind == ResponseKind::Reset);
    let is_challenge = response.kind == ResponseKind::Challenge;
    let flow = if is_challenge { packet.outbound_flow() } else { packet.inbound_flow() };
    let mut offset = headers::network_offset(packet);
    let pseudo_header = headers::write_ip(cx.xdp, &mut offset, &flow, TCP, TCP_LENGTH)?;
    // With the header's length of five words, and a window of 0.
    let flags: u32 = if is_reset { 0x5004_0000 } else { 0x5010_0000 };
    let Response { mut sequence, mut acknowledgement, .. } = *response;
    // The low half of this number means nothing, and neither does a reset's acknowledgement.
    if !is_reset {
        sequence &= !0xffff;
    }
    let ports = headers::ports(&flow);
    let header = [ports, sequence, acknowledgement, flags].map(u64::from).iter().sum();
    let (check, spare) = headers::offload_proof_checksum(pseudo_header, header);
    *(if is_reset { &mut acknowledgement } else { &mut sequence }) |= spare;
    headers::write(cx.xdp, &mut offset, [ports, sequence, acknowledgement, flags, check << 16])?;
    // The tunnel's header gives the length of the whole, and the host cuts the inner packet itself.
    if packet.link.has(LinkFlags::TUNNELLED) { Some(()) } else { cx.xdp.truncate(offset) }
}
