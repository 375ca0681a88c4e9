//! The entry points: one pair for each way in which a link frames its packets.

#![expect(clippy::needless_pass_by_value, reason = "aya's macros fix these signatures")]

use aya_ebpf::{
    bindings::xdp_action::XDP_PASS,
    macros::{classifier, xdp},
    programs::{TcContext, XdpContext},
};
use filter_common::generation::Probe;

use crate::{egress, frames::header_mut, ingress, maps, parse::Framing, settings};

/// Hands the packet to the next tc program. `TC_ACT_OK` would skip other tools' programs.
const TC_NEXT: i32 = -1;

#[xdp(frags)]
#[inline(always)]
pub fn floodwall(ctx: XdpContext) -> u32 {
    ingress::filter(&ctx, Framing::Ethernet)
}

#[xdp(frags)]
#[inline(always)]
pub fn floodwall_ip(ctx: XdpContext) -> u32 {
    ingress::filter(&ctx, Framing::Ip)
}

#[classifier]
#[inline(always)]
pub fn floodwall_tx(ctx: TcContext) -> i32 {
    egress::note(&ctx, Framing::Ethernet);
    TC_NEXT
}

#[classifier]
#[inline(always)]
pub fn floodwall_ip_tx(ctx: TcContext) -> i32 {
    egress::note(&ctx, Framing::Ip);
    TC_NEXT
}

/// Never attached. The agent runs it to learn what no system call would tell it.
#[xdp]
pub fn floodwall_probe(ctx: XdpContext) -> u32 {
    if let Some(out) = header_mut::<[u8; size_of::<Probe>()]>(&ctx) {
        *out = bytemuck::must_cast(Probe {
            now_ns: settings::now_ns(),
            cells_slot: maps::generation().map_or(Probe::UNPUBLISHED, |it| it.cells_slot),
        });
    }
    XDP_PASS
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses a program that can reach this loop, so no program that loads can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
