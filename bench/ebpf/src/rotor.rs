//! A test run repeats one packet. The rotors write the next address of a table into it, and then
//! jump to the program under test.

use aya_ebpf::{
    EbpfContext,
    bindings::xdp_action::{XDP_ABORTED, XDP_PASS},
    helpers::generated::{bpf_xdp_adjust_tail, bpf_xdp_store_bytes},
    macros::{classifier, map, xdp},
    maps::{Array, ProgramArray},
    programs::{TcContext, XdpContext},
};

/// An IPv4 address, or the first half of an IPv6 one, as on the wire.
#[map]
static ADDRESSES: Array<[u8; 8]> = Array::with_max_entries(1 << 20, 1 << 10);
/// How many packets have been sent, and the number of addresses in use less one.
#[map]
static POSITION: Array<[u32; 2]> = Array::with_max_entries(1, 0);

/// The frame's length, from 64 to 127, and then the frame.
#[map]
static ORIGINAL: Array<[u8; 128]> = Array::with_max_entries(1, 0);

// One array can hold only programs of one kind, and handling multi-buffer frames makes a kind.
#[map]
static NEXT: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
static NEXT_PLAIN: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
static NEXT_TX: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// Where the address goes in an IPv4 frame, and in an IPv6 one.
const SOURCE: [usize; 2] = [26, 22];
const DESTINATION: [usize; 2] = [30, 38];

#[xdp(frags)]
pub fn rotor(ctx: XdpContext) -> u32 {
    rotate(&ctx, ctx.data(), ctx.data_end(), SOURCE, &NEXT);
    XDP_ABORTED
}

#[xdp(frags)]
pub fn rotor_restoring(ctx: XdpContext) -> u32 {
    let Some([length, frame @ ..]) = ORIGINAL.get(0) else { return XDP_ABORTED };
    let length = u32::from(length & 63) + 64;
    let missing = length.wrapping_sub((ctx.data_end() - ctx.data()) as u32).cast_signed();
    // SAFETY: the context is this program's, and `frame` holds the 127 bytes that are read at most.
    unsafe {
        bpf_xdp_adjust_tail(ctx.ctx, missing);
        bpf_xdp_store_bytes(ctx.ctx, 0, frame.as_ptr().cast_mut().cast(), length);
    }
    rotate(&ctx, ctx.data(), ctx.data_end(), SOURCE, &NEXT);
    XDP_ABORTED
}

#[xdp]
pub fn rotor_plain(ctx: XdpContext) -> u32 {
    rotate(&ctx, ctx.data(), ctx.data_end(), SOURCE, &NEXT_PLAIN);
    XDP_ABORTED
}

#[classifier]
pub fn rotor_tx(ctx: TcContext) -> i32 {
    rotate(&ctx, ctx.data(), ctx.data_end(), DESTINATION, &NEXT_TX);
    0
}

#[xdp(frags)]
pub fn empty(_: XdpContext) -> u32 {
    XDP_PASS
}

#[classifier]
pub fn empty_tx(_: TcContext) -> i32 {
    -1
}

#[inline(always)]
fn rotate(
    ctx: &impl EbpfContext,
    start: usize,
    end: usize,
    offsets: [usize; 2],
    next: &ProgramArray,
) {
    let Some(position) = POSITION.get_ptr_mut(0) else { return };
    // SAFETY: the pointer is to a live map value, and the benchmark runs on one CPU.
    let [sent, mask] = unsafe { &mut *position };
    *sent = sent.wrapping_add(1);
    let Some(address) = ADDRESSES.get(*sent & *mask) else { return };
    if start + 54 > end {
        return;
    }
    let frame = start as *mut u8;
    // SAFETY: all offsets are within the 54 bytes just checked, and nothing follows the jump.
    unsafe {
        if *frame.add(12) == 0x08 {
            frame.add(offsets[0]).copy_from_nonoverlapping(address.as_ptr(), 4);
        } else {
            frame.add(offsets[1]).copy_from_nonoverlapping(address.as_ptr(), 8);
        }
        next.tail_call(ctx, 0);
    }
}
