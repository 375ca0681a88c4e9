//! The link and IP headers of a response, and checksums.

use filter_common::{
    address::{Address, Family},
    flow::Flow,
};

use crate::{
    parse::{self, Fragment, LinkFlags, Packet},
    platform::Xdp,
    steps::context::Context,
};

const HOP_LIMIT: u32 = 64;

/// The frame's two addresses, as little-endian words. The lowest bit of each marks a group.
fn macs(cx: &Context) -> Option<[u32; 3]> {
    parse::link_addresses(&cx.xdp.frame()).map(bytemuck::must_cast)
}

pub fn may_answer(cx: &Context) -> bool {
    let packet = cx.packet;
    packet.fragment == Fragment::Whole
        && !packet.link.has(LinkFlags::BARE_IP)
        && !packet.source.is_group(packet.family)
        && !packet.destination.is_group(packet.family)
        && macs(cx).is_some_and(|[a, b, _]| (a | b >> 16) & 1 == 0)
}

/// Swaps the frame's two addresses.
pub fn turn_round(cx: &Context) -> bool {
    let swapped = |[a, b, c]: [u32; 3]| [b >> 16 | c << 16, c >> 16 | a << 16, a >> 16 | b << 16];
    macs(cx).and_then(|it| cx.xdp.store(0, swapped(it))).is_some()
}

pub fn network_offset(packet: &Packet) -> u32 {
    u32::from(packet.transport_offset) - u32::from(packet.network_length)
}

pub fn ports(flow: &Flow) -> u32 {
    u32::from(flow.peer_port) << 16 | u32::from(flow.local_port)
}

/// Writes the header of a packet from the flow's peer. Returns the sum of the pseudo header.
pub fn write_ip(xdp: Xdp, offset: &mut u32, flow: &Flow, protocol: u8, length: u32) -> Option<u64> {
    let (from, to) = (flow.peer, flow.local);
    let addresses = sum(from.high) + sum(from.low) + sum(to.high) + sum(to.low);
    let half = |bits: u64, nth: u32| (bits >> (32 - 32 * nth)) as u32;
    if flow.family == Family::V4 {
        // The second word forbids fragmenting, and so needs no identifier.
        let [first, second] = [0x4500_0000 | (20 + length), 0x4000];
        let third = HOP_LIMIT << 24 | u32::from(protocol) << 16;
        let check = checksum(addresses + u64::from(first) + u64::from(second) + u64::from(third));
        write(xdp, offset, [first, second, third | check, half(from.high, 0), half(to.high, 0)])?;
    } else {
        write(xdp, offset, [6 << 28, length << 16 | u32::from(protocol) << 8 | HOP_LIMIT])?;
        for Address { high, low } in [from, to] {
            write(xdp, offset, [half(high, 0), half(high, 1), half(low, 0), half(low, 1)])?;
        }
    }
    Some(addresses + u64::from(length) + u64::from(protocol))
}

pub fn write<const N: usize>(xdp: Xdp, offset: &mut u32, words: [u32; N]) -> Option<()> {
    xdp.store(*offset, words.map(u32::to_be))?;
    *offset += 4 * N as u32;
    Some(())
}

/// A checksum, and the value for 16 bits that mean nothing, which are 0 in the sum of the `rest`.
///
/// In generic mode the frame may still be marked for checksum offload, which wants the sum of the
/// pseudo header in the field, and nothing says whether it is. The spare bits make that sum the
/// finished checksum too.
pub fn offload_proof_checksum(pseudo_header: u64, rest: u64) -> (u32, u32) {
    (0xffff - checksum(pseudo_header), checksum(2 * pseudo_header + rest))
}

fn sum(bits: u64) -> u64 {
    (bits >> 32) + (bits & 0xffff_ffff)
}

/// The Internet checksum of words that add up to `total` (RFC 1071).
pub fn checksum(total: u64) -> u32 {
    let fold = |total: u64| (total >> 16) + (total & 0xffff);
    u32::from(!(fold(fold(fold(total))) as u16))
}
