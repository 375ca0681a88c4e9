//! Step 6, last part: a TLS hello meets the limits of its server name. See [`filter_common::hello`].
//!
//! Each step is a function of its own that the verifier checks once. They share a [`Desk`].

mod gate;
mod reading;
mod verdict;

use aya_ebpf::{helpers::generated::bpf_xdp_load_bytes, programs::XdpContext};
use bytemuck::{Pod, Zeroable};
use filter_common::{
    hello::{Buffer, Finding, HANDSHAKE, Progress, STEPS, Search},
    protocol::TCP,
    verdict::Decision,
};

use super::{Arrival, out_of_line};
use crate::{
    hellos::Pending,
    maps,
    parse::{Fragment, Role, Segment},
};

/// Browsers send about 20 extensions.
const MAX_FIELDS: usize = 128;
/// A name of nothing but dots takes this many.
const MAX_SEARCH_STEPS: usize = 255;

/// One CPU's work on one segment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Desk {
    name: [u64; 64],
    search: Search,
    flow_hash: u64,
    /// What the segment is: a reader's finding, or one of those in [`reading`].
    finding: Finding,
    decision: Decision,
    /// The offset in the frame of position 0, and the position at which the segment ends.
    origin: u32,
    end: u32,
    /// The rule's slot, and that of the gate which the hello meets.
    rule: u16,
    gate: u16,
    /// 1 if the sender has shown that it saw the SYN-ACK.
    is_proven: u8,
    is_proxy: u8,
    /// Where it is among the gate's limits.
    pass: u8,
    step: u8,
}

impl Desk {
    #[inline(always)]
    fn own() -> Option<&'static mut Self> {
        // SAFETY: the value is this CPU's own, XDP runs with bottom halves disabled, and each step
        // takes it once.
        maps::DESK.get_ptr_mut(0).map(|desk| unsafe { &mut *desk })
    }

    /// A sender that has not seen the SYN-ACK can neither settle nor end the connection.
    #[inline(always)]
    fn speaks_for(&self, progress: &Progress) -> bool {
        self.is_proven != 0 || progress.answered == 0
    }
}

#[inline(always)]
fn as_buffer(name: &mut [u64; 64]) -> &mut Buffer {
    bytemuck::must_cast_mut(name)
}

/// Decides on a packet that its rule would pass.
#[inline(always)]
pub fn decide(arrival: &Arrival, passed: Decision) -> Decision {
    let packet = arrival.packet;
    if has_no_part(arrival) {
        return passed;
    }
    if packet.role == Role::Syn
        && packet.fragment == Fragment::Whole
        && let Some(segment) = arrival.segment().filter(|it| it.data_length(packet) == 0)
    {
        reading::await_hello(arrival, segment.sequence.into());
        return passed;
    }
    Decision(meet_hello(arrival, passed.0.into()))
}

/// True for nearly every packet that neither opens a connection nor holds a piece of a hello.
#[inline(always)]
pub fn has_no_part(arrival: &Arrival) -> bool {
    match arrival.packet.role {
        _ if arrival.packet.protocol != TCP => return true,
        Role::Other | Role::SynAck => return true,
        Role::Syn => return false,
        _ => {}
    }
    let frame = &XdpContext::new(arrival.ctx);
    let Some(packet) = &arrival.packet_again() else { return false };
    let Some(segment) = Segment::read(frame, packet) else { return true };
    // Most data is ruled out with one look at a table that stays in the cache.
    packet.fragment == Fragment::Whole
        && (segment.data_length(packet) == 0
            || segment.first_byte(frame, packet).is_some_and(|byte| byte != HANDSHAKE)
                && !Pending::of(&packet.inbound_flow()).is_some_and(Pending::has_note))
}

/// Calls a step until it returns 0.
macro_rules! repeat {
    ($most:expr, $step:expr) => {
        for _ in 0..$most {
            if $step == 0 {
                break;
            }
        }
    };
}

out_of_line! {
    fn meet_hello(arrival, passed) -> u32 {
        if reading::begin_reading(arrival, passed) == 0 {
            return passed as u32;
        }
        repeat!(MAX_FIELDS, reading::read_field(arrival, 0));
        if gate::begin_search(arrival, 0) != 0 {
            repeat!(MAX_SEARCH_STEPS, gate::search_name(arrival, 0));
            if gate::choose_gate(arrival, 0) != 0 {
                repeat!(3 * STEPS, gate::meet_handshakes(arrival, 0));
            }
        }
        verdict::conclude(arrival)
    }
}

/// Copies from an offset in any of the frame's buffers.
#[inline(always)]
fn load(arrival: &Arrival, offset: u32, to: &mut [u8]) -> bool {
    // SAFETY: the context is this program's. The helper checks the offset, and fills `to` exactly.
    unsafe { bpf_xdp_load_bytes(arrival.ctx, offset, to.as_mut_ptr().cast(), to.len() as u32) == 0 }
}
