//! Writes a bare TCP segment over a frame: an answer to its sender, or a stand-in for the host.
//!
//! The new segment keeps the frame's VLAN tags and has the shortest headers, so it is never longer.

use aya_ebpf::{
    bindings::xdp_md,
    helpers::generated::{bpf_xdp_adjust_tail, bpf_xdp_store_bytes},
    programs::XdpContext,
};
use filter_common::{
    address::{Address, Family},
    flow::Flow,
    protocol::TCP,
};

use crate::{
    frames::header_mut,
    parse::{self, Fragment, Frame, Packet},
};

const HOP_LIMIT: u32 = 64;
const TCP_LENGTH: u32 = 20;

/// What a segment says, with a window of 0.
#[derive(Clone, Copy)]
pub struct Numbers {
    sequence: u32,
    acknowledgement: u32,
    /// With the header's length of five words.
    flags: u32,
}

impl Numbers {
    #[inline(always)]
    pub fn ack(sequence: u32, acknowledgement: u32) -> Self {
        Self { sequence, acknowledgement, flags: 0x5010_0000 }
    }

    #[inline(always)]
    pub fn reset(sequence: u32) -> Self {
        Self { sequence, acknowledgement: 0, flags: 0x5004_0000 }
    }
}

/// Turns a segment into a bare ACK to its sender. Returns `None` where no answer may be sent.
///
/// It is not a SYN-ACK, because Linux's NAT takes one with a wrong number for invalid. It lets a
/// bare ACK through as the sign of a half-open connection.
#[inline(always)]
pub fn acknowledge(ctx: *mut xdp_md, packet: &Packet, number: u32) -> Option<()> {
    let frame = &XdpContext::new(ctx);
    let is_group = |address: Address| match packet.family {
        Family::V4 => address.high >> 56 >= 224,
        Family::V6 => address.high >> 56 == 0xff,
    };
    if packet.fragment != Fragment::Whole
        || packet.framing != parse::Framing::Ethernet
        || is_group(packet.source)
        || is_group(packet.destination)
    {
        return None;
    }
    let offset = parse::link_length(frame)?;
    let [to, from] = header_mut::<[[u8; 6]; 2]>(frame)?;
    if (to[0] | from[0]) & 1 != 0 {
        return None;
    }
    core::mem::swap(to, from);
    rewrite(ctx, offset, &packet.outbound_flow(), Numbers::ack(0, number))
}

/// Puts another segment from the same sender in the place of a whole one.
#[inline(always)]
pub fn replace(ctx: *mut xdp_md, packet: &Packet, numbers: Numbers) -> Option<()> {
    let offset = u32::from(packet.transport_offset) - u32::from(packet.network_length);
    rewrite(ctx, offset, &packet.inbound_flow(), numbers)
}

/// Writes a segment from the flow's peer, from `offset` on, and cuts off the rest.
#[inline(always)]
fn rewrite(ctx: *mut xdp_md, mut offset: u32, flow: &Flow, numbers: Numbers) -> Option<()> {
    let (from, to) = (flow.peer, flow.local);
    let addresses = sum(from.high) + sum(from.low) + sum(to.high) + sum(to.low);
    let half = |bits: u64, nth: u32| (bits >> (32 - 32 * nth)) as u32;
    if flow.family == Family::V4 {
        // The second word forbids fragmenting, and so needs no identifier.
        let [first, second] = [0x4500_0000 | (20 + TCP_LENGTH), 0x4000];
        let third = HOP_LIMIT << 24 | u32::from(TCP) << 16;
        let check = checksum(addresses + u64::from(first) + u64::from(second) + u64::from(third));
        write(
            ctx,
            &mut offset,
            [first, second, third | check, half(from.high, 0), half(to.high, 0)],
        )?;
    } else {
        write(ctx, &mut offset, [6 << 28, TCP_LENGTH << 16 | u32::from(TCP) << 8 | HOP_LIMIT])?;
        for Address { high, low } in [from, to] {
            write(ctx, &mut offset, [half(high, 0), half(high, 1), half(low, 0), half(low, 1)])?;
        }
    }
    let ports = u32::from(flow.peer_port) << 16 | u32::from(flow.local_port);
    let Numbers { sequence, acknowledgement, flags } = numbers;
    let constant = u64::from(flags + TCP_LENGTH) + u64::from(TCP);
    let numbered = u64::from(sequence) + u64::from(acknowledgement);
    let check = checksum(addresses + constant + u64::from(ports) + numbered);
    write(ctx, &mut offset, [ports, sequence, acknowledgement, flags, check << 16])?;

    let excess = XdpContext::new(ctx).whole_length()?.wrapping_sub(offset).cast_signed();
    // SAFETY: the context is this program's, and no pointer into the frame is used after this.
    (excess == 0 || unsafe { bpf_xdp_adjust_tail(ctx, -excess) } == 0).then_some(())
}

#[inline(always)]
fn write<const N: usize>(ctx: *mut xdp_md, offset: &mut u32, words: [u32; N]) -> Option<()> {
    let (mut words, length) = (words.map(u32::to_be), 4 * N as u32);
    // SAFETY: the context is this program's. The helper checks the offset, and reads `length` bytes.
    let status = unsafe { bpf_xdp_store_bytes(ctx, *offset, words.as_mut_ptr().cast(), length) };
    *offset += length;
    (status == 0).then_some(())
}

#[inline(always)]
fn sum(bits: u64) -> u64 {
    (bits >> 32) + (bits & 0xffff_ffff)
}

/// The Internet checksum of words that add up to `total` (RFC 1071).
#[inline(always)]
fn checksum(total: u64) -> u32 {
    let fold = |total: u64| (total >> 16) + (total & 0xffff);
    u32::from(!(fold(fold(fold(total))) as u16))
}
