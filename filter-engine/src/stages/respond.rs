//! Writes a bare TCP segment over a frame: a challenge to its sender, or a stand-in for the host.
//!
//! The new segment keeps the frame's VLAN tags and has the shortest headers, so it is never longer.

use filter_common::{
    address::{Address, Family},
    challenge::{Cookie, digest},
    flow::Flow,
    protocol::TCP,
};

use super::handover::{Response, ResponseKind, Step};
use crate::{
    parse::{Fragment, Frame, Framing},
    platform::{Xdp, subprogram},
    steps::context::Context,
};

const HOP_LIMIT: u32 = 64;
const TCP_LENGTH: u32 = 20;

pub fn run(cx: &Context, response: &mut Response) -> Step {
    let is_ready = response.kind != ResponseKind::Challenge || prepare_challenge(cx, response);
    let is_sent = is_ready && write_response(cx, response);
    Step::Decided(if is_sent { response.if_sent } else { response.otherwise })
}

subprogram!(
    /// Turns the frame round and makes its cookie. Returns false where no answer may be sent.
    ///
    /// A challenge is no SYN-ACK, because Linux's NAT takes one with a wrong number for invalid. It
    /// lets a bare ACK through as the sign of a half-open connection.
    fn prepare_challenge(cx: &Context, response: &mut Response) -> bool {
        let (packet, frame) = (cx.packet, cx.xdp.frame());
        if packet.fragment != Fragment::Whole
            || packet.framing != Framing::Ethernet
            || packet.source.is_group(packet.family)
            || packet.destination.is_group(packet.family)
        {
            return false;
        }
        let Some(syn) = cx.segment() else { return false };
        let (key, flow) = (&cx.generation.cookie_key, packet.inbound_flow());
        response.acknowledgement = Cookie::new(key, &flow, digest(syn.sequence), cx.now_ns()).0;
        response.sequence = 0;

        // The two addresses, as little-endian words. The lowest bit of each marks a group.
        let mut macs = [0_u32; 3];
        if !frame.load(0, bytemuck::bytes_of_mut(&mut macs)) {
            return false;
        }
        let [a, b, c] = macs;
        (a | b >> 16) & 1 == 0
            && cx.xdp.store(0, [b >> 16 | c << 16, c >> 16 | a << 16, a >> 16 | b << 16]).is_some()
    }
);

subprogram!(
    fn write_response(cx: &Context, response: &Response) -> bool {
        let packet = cx.packet;
        let offset = u32::from(packet.transport_offset) - u32::from(packet.network_length);
        let flow = match response.kind {
            ResponseKind::Challenge => packet.outbound_flow(),
            ResponseKind::Reset | ResponseKind::Ack => packet.inbound_flow(),
        };
        rewrite(cx.xdp, offset, &flow, response).is_some()
    }
);

/// Writes a segment from the flow's peer, from `offset` on, and cuts off the rest.
fn rewrite(xdp: Xdp, mut offset: u32, flow: &Flow, response: &Response) -> Option<()> {
    let (from, to) = (flow.peer, flow.local);
    let addresses = sum(from.high) + sum(from.low) + sum(to.high) + sum(to.low);
    let half = |bits: u64, nth: u32| (bits >> (32 - 32 * nth)) as u32;
    if flow.family == Family::V4 {
        // The second word forbids fragmenting, and so needs no identifier.
        let [first, second] = [0x4500_0000 | (20 + TCP_LENGTH), 0x4000];
        let third = HOP_LIMIT << 24 | u32::from(TCP) << 16;
        let check = checksum(addresses + u64::from(first) + u64::from(second) + u64::from(third));
        write(
            xdp,
            &mut offset,
            [first, second, third | check, half(from.high, 0), half(to.high, 0)],
        )?;
    } else {
        write(xdp, &mut offset, [6 << 28, TCP_LENGTH << 16 | u32::from(TCP) << 8 | HOP_LIMIT])?;
        for Address { high, low } in [from, to] {
            write(xdp, &mut offset, [half(high, 0), half(high, 1), half(low, 0), half(low, 1)])?;
        }
    }
    let ports = u32::from(flow.peer_port) << 16 | u32::from(flow.local_port);
    let is_reset = response.kind == ResponseKind::Reset;
    // With the header's length of five words, and a window of 0.
    let flags: u32 = if is_reset { 0x5004_0000 } else { 0x5010_0000 };
    let Response { mut sequence, mut acknowledgement, .. } = *response;
    let pseudo_header = addresses + u64::from(TCP_LENGTH) + u64::from(TCP);
    // In generic mode the frame may still be marked for checksum offload, which wants the sum of the
    // pseudo header in the field, and nothing says whether it is. So 16 bits that mean nothing in
    // this segment are chosen to make that sum the finished checksum too.
    if !is_reset {
        sequence &= !0xffff;
    }
    let header = [ports, sequence, acknowledgement, flags].map(u64::from).iter().sum::<u64>();
    let (check, spare) = (0xffff - checksum(pseudo_header), checksum(2 * pseudo_header + header));
    *(if is_reset { &mut acknowledgement } else { &mut sequence }) |= spare;
    write(xdp, &mut offset, [ports, sequence, acknowledgement, flags, check << 16])?;
    xdp.truncate(offset)
}

fn write<const N: usize>(xdp: Xdp, offset: &mut u32, words: [u32; N]) -> Option<()> {
    xdp.store(*offset, words.map(u32::to_be))?;
    *offset += 4 * N as u32;
    Some(())
}

fn sum(bits: u64) -> u64 {
    (bits >> 32) + (bits & 0xffff_ffff)
}

/// The Internet checksum of words that add up to `total` (RFC 1071).
fn checksum(total: u64) -> u32 {
    let fold = |total: u64| (total >> 16) + (total & 0xffff);
    u32::from(!(fold(fold(fold(total))) as u16))
}
