//! Turns a DNS query into a truncated answer. See [`filter_common::dns`].

use bytemuck::Zeroable;
use filter_common::{
    branchless::{min, opaque},
    dns::{Buffer, MOST_READ, Truncated},
    protocol::UDP,
};

use super::headers::{self, checksum, write};
use crate::{
    parse::{Frame, Payload},
    platform::subprogram,
    steps::context::Context,
};

const UDP_LENGTH: u32 = 8;

#[derive(Zeroable)]
pub struct State {
    message: [u32; 128],
    answer: Truncated,
}

impl Default for State {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl State {
    fn bytes(&mut self) -> &mut Buffer {
        bytemuck::must_cast_mut(&mut self.message)
    }

    /// Copies the start of the payload.
    fn load(&mut self, cx: &Context, length: u32) -> bool {
        let offset = Payload::of(&cx.xdp.frame(), cx.packet).offset;
        cx.xdp.frame().load(offset, &mut self.bytes()[..bounded(length)])
    }
}

/// A length of 1 to 512, as the verifier wants to see it.
fn bounded(length: u32) -> usize {
    opaque(length.wrapping_sub(1).into()) as usize % 512 + 1
}

/// Returns false, with the frame unchanged, if the query is malformed.
pub fn prepare(cx: &Context, state: &mut State) -> bool {
    plan_answer(cx, state) && compose_answer(cx, state)
}

subprogram!(
    fn plan_answer(cx: &Context, state: &mut State) -> bool {
        let length = Payload::of(&cx.xdp.frame(), cx.packet).length;
        let length = min(length.into(), MOST_READ as u64) as u32;
        let plan = state.load(cx, length).then(|| Truncated::plan(state.bytes(), length));
        plan.flatten().map(|answer| state.answer = answer).is_some()
    }
);

subprogram!(
    fn compose_answer(cx: &Context, state: &mut State) -> bool {
        state.message[..MOST_READ / 4].fill(0);
        let answer = state.answer;
        state.load(cx, answer.kept).then(|| answer.write(state.bytes())).is_some()
    }
);

subprogram!(
    pub fn write_answer(cx: &Context, state: &mut State) -> bool {
        write_datagram(cx, state).is_some()
    }
);

fn write_datagram(cx: &Context, state: &mut State) -> Option<()> {
    let (flow, length) = (cx.packet.outbound_flow(), UDP_LENGTH + state.answer.length);
    let mut offset = headers::network_offset(cx.packet);
    let pseudo_header = headers::write_ip(cx.xdp, &mut offset, &flow, UDP, length)?;
    let ports = headers::ports(&flow);
    let words = state.message[..MOST_READ / 4].iter().map(|&it| u64::from(u32::from_be(it)));
    let rest = words.sum::<u64>() + u64::from(ports) + u64::from(length);
    let check = if let Some(at) = state.answer.spare() {
        let (check, spare) = headers::offload_proof_checksum(pseudo_header, rest);
        let (bytes, at) = (state.bytes(), at as usize);
        // Each byte goes to its own half of a 16-bit word.
        bytes[opaque((at + at % 2) as u64) as usize % 512] = (spare >> 8) as u8;
        bytes[opaque((at + 1 - at % 2) as u64) as usize % 512] = spare as u8;
        check
    } else {
        // 0 would mean that there is none.
        Some(checksum(pseudo_header + rest)).filter(|&it| it != 0).unwrap_or(0xffff)
    };
    write(cx.xdp, &mut offset, [ports, length << 16 | check])?;
    let length = state.answer.length;
    cx.xdp.store_bytes(offset, &state.bytes()[..bounded(length)])?;
    cx.xdp.truncate(offset + length)
}
