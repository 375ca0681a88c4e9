//! Copies frames for the agent. See [`filter_common::capture`].

use filter_common::{
    address::Address,
    capture::{ELEMENT_WORDS, FrameHeader, HEADER_WORDS, Selection},
    hello::HANDSHAKE,
    sample::Sampling,
    table::Table,
};

use super::context::Context;
use crate::{
    parse::{Fragment, Role},
    platform::{self, Word, read_words, write_words},
    tables::samples::{self, Ring},
};

/// For a packet that was due to be sampled. `weight` is 0 if it was not taken. Returns true if a
/// capture wants the counter's next packet too.
pub fn offer(cx: &Context, counter: u16, weight: u32) -> bool {
    let packet = cx.packet;
    let has_header = packet.fragment != Fragment::Later && packet.fault.is_none();
    let header = if has_header { packet.transport_header_length(&cx.xdp.frame()) } else { 0 };
    let copy = |ring: Ring<ELEMENT_WORDS>| {
        ring.write(cx.tables(), |[_, rest @ ..]| {
            let Some((own, frame)) = rest.split_first_chunk::<HEADER_WORDS>() else { return };
            let header = FrameHeader {
                length: cx.xdp.copy_to(frame),
                monotonic_ns: platform::monotonic_ns(),
                time_ns: packet.time_ns,
                interface: cx.xdp.interface(),
                weight,
                counter,
                payload_offset: packet.transport_offset + header as u16,
            };
            write_words(own, header);
        });
    };
    if weight != 0 {
        if is_on(cx, Sampling::EvidenceUntil) {
            copy(samples::EVIDENCE_FRAMES);
        }
        if packet.role == Role::Segment
            && !packet.is_from_inside()
            && packet.transport_byte(&cx.xdp.frame(), header) == Some(HANDSHAKE)
        {
            copy(samples::HELLO_FRAMES);
        }
    }
    let is_captured = is_on(cx, Sampling::CaptureUntil) && is_wanted(cx, counter);
    if is_captured && is_selected(cx) {
        copy(samples::CAPTURED_FRAMES);
    }
    is_captured
}

fn is_on(cx: &Context, until: Sampling) -> bool {
    cx.tables().word(Table::Sampling, until as u64).is_some_and(|it| it.load() > cx.now_ns())
}

fn is_wanted(cx: &Context, counter: u16) -> bool {
    let word = cx.tables().word(Table::CapturedCounters, (counter / 64).into());
    word.is_some_and(|it| it.load() >> (counter % 64) & 1 != 0)
}

fn is_selected(cx: &Context) -> bool {
    let words = cx.tables().words::<{ Selection::WORDS }>(Table::CaptureSelection, 0);
    let Some([families, bounds @ ..]) = words else { return false };
    let ([a, b, c, d], packet) = (bounds.as_chunks::<2>().0, cx.packet) else { return false };
    let bits = |words: &[Word; 2]| read_words::<Address, 2>(words).to_bits();
    let is_within = |address: Address, first, last| {
        bits(first) <= address.to_bits() && address.to_bits() <= bits(last)
    };
    families.load() & Selection::bit(packet.family) != 0
        && is_within(packet.source, a, b)
        && is_within(packet.destination, c, d)
}
