//! Places a segment in its connection, and reads what it holds of the hello.

use bytemuck::Zeroable;
use filter_common::{
    branchless::opaque,
    hello::{Finding, NAME_WORDS, Phase, Progress, Reader, begins_like_hello},
    table::Table,
};

use super::state::{State, as_buffer};
use crate::{
    parse::{Fragment, Frame, Segment},
    platform::{Word, subprogram},
    steps::context::Context,
    tables::hellos::{Hello, Pending},
};

/// Browsers send about 20 extensions.
const MAX_FIELDS: usize = 128;
/// Twice the longest hello. Data further from the last is another connection's.
const REACH: u32 = 1 << 17;

subprogram!(
    /// Records a SYN, after which the connection's data begins.
    pub fn await_hello(cx: &Context) {
        let Some(syn) = cx.segment() else { return };
        let hello = Hello::of(cx.tables(), &cx.packet.inbound_flow());
        let start = syn.sequence.wrapping_add(1);
        let starting = match hello.pending() {
            None => hello.claim(cx.flow_time()),
            // Once the server has answered, only its next SYN-ACK starts the connection anew.
            found => found.filter(|it| it.progress().answered == 0 && it.progress().start != start),
        };
        if let Some(pending) = starting {
            pending.set_progress(Progress::new(start));
        }
    }
);

/// Sets the state's finding. Returns false if the segment has no part in a hello.
pub fn read(cx: &Context, state: &mut State) -> bool {
    if !place_segment(cx, state) {
        return false;
    }
    for _ in 0..MAX_FIELDS {
        if !read_field(cx, state) {
            return true;
        }
    }
    state.finding = Finding::LOST;
    true
}

subprogram!(
    fn place_segment(cx: &Context, state: &mut State) -> bool {
        (state.flow_hash, state.is_proven) = (cx.flow_hash(), false);
        let Some(segment) = cx.segment() else { return false };
        let finding = match state.hello(cx).pending() {
            Some(pending) => continuing(cx, state, pending, segment),
            None => unknown(cx, state, segment),
        };
        finding.map(|finding| state.finding = finding).is_some()
    }
);

fn continuing(
    cx: &Context,
    state: &mut State,
    pending: Pending,
    segment: Segment,
) -> Option<Finding> {
    let packet = cx.packet;
    state.progress = pending.progress();
    let progress = &mut state.progress;
    let first = segment.sequence.wrapping_add(packet.is_syn().into()).wrapping_sub(progress.start);
    let ahead = first.wrapping_sub(progress.passed);
    if segment.resets() {
        return None;
    }
    if ahead.wrapping_add(REACH) > 2 * REACH {
        state.end = progress.passed;
        return unknown(cx, state, segment);
    }
    state.origin = segment.data_offset(packet).wrapping_sub(first);
    state.end = first.wrapping_add(segment.data_length(packet));
    state.is_proven = progress.answered != 0 && progress.acknowledgement == segment.acknowledgement;

    match progress.phase {
        Phase::READING => {}
        Phase::RESET_DUE | Phase::ACK_DUE => return Some(Finding::REFUSED),
        Phase::PLAIN if first.cast_signed() <= 0 => {
            (progress.reader, progress.passed) = (Reader::zeroed(), 0);
            progress.phase = Phase::READING;
            pending.set_progress(*progress);
        }
        _ => {
            // Where the server's packets take another way, nothing else ends the entry.
            if progress.answered == 0 && pending.has_expired(cx.flow_time()) {
                pending.forget();
            }
            return None;
        }
    }
    if packet.fragment != Fragment::Whole || ahead.cast_signed() > 0 {
        return Some(Finding::UNTIMELY);
    }
    if state.end.wrapping_sub(progress.passed).cast_signed() <= 0 {
        return None;
    }
    // The sender has forged its address, or hopes to be taken for one who has.
    if !state.speaks_for_connection() {
        return Some(Finding::LOST);
    }
    if state.progress.reader.name_length() > 0 {
        let cut = cut_name(cx, state).filter(|[owner, ..]| owner.load() == state.flow_hash);
        let Some([_, cut @ ..]) = cut else { return Some(Finding::LOST) };
        state.name.iter_mut().zip(cut).for_each(|(to, from)| *to = from.load());
    }
    Some(Finding::MORE)
}

/// Data of a connection whose start is not known. It is a hello only if it begins like one, and the
/// connection has not had one.
fn unknown(cx: &Context, state: &State, segment: Segment) -> Option<Finding> {
    let packet = cx.packet;
    let (mut start, last) = ([0; 16], segment.data_length(packet).checked_sub(1)?.min(15));
    let length = opaque(last.into()) as usize % 16 + 1;
    let is_hello = cx.xdp.frame().load(segment.data_offset(packet), &mut start[..length])
        && begins_like_hello(&start, length as u32)
        && !state.hello(cx).is_past()?;
    let is_whole = packet.fragment == Fragment::Whole;
    is_hello.then_some(if is_whole { Finding::LOST } else { Finding::UNTIMELY })
}

subprogram!(
    /// Returns true while there is more.
    fn read_field(cx: &Context, state: &mut State) -> bool {
        if state.finding != Finding::MORE {
            return false;
        }
        let (reader, origin) = (&mut state.progress.reader, state.origin);
        state.finding = reader.step(state.end, as_buffer(&mut state.name), |position, to| {
            cx.xdp.frame().load(origin.wrapping_add(position), to)
        });
        if state.finding == Finding::WAITING
            && reader.name_length() > 0
            && let Some([owner, cut @ ..]) = cut_name(cx, state)
        {
            owner.store(state.flow_hash);
            cut.iter().zip(&state.name).for_each(|(to, &from)| to.store(from));
        }
        state.finding == Finding::MORE
    }
);

/// Where the connection's name waits for its second part. If two CPUs write it at once, one
/// connection finds it another's, and the other's name is garbled, as its own client could make it.
fn cut_name<'a>(cx: &Context<'a>, state: &State) -> Option<&'a [Word; 1 + NAME_WORDS]> {
    cx.tables().words(Table::CutNames, state.flow_hash)
}
