//! Places a segment in its connection, and reads what it holds of the hello.

use bytemuck::Zeroable;
use filter_common::{
    branchless::opaque,
    flow::flow_time,
    hello::{
        CUT_NAMES, Finding, NAME_SAMPLES, NameSample, Phase, Progress, Reader, begins_like_hello,
    },
    verdict::Decision,
};

use super::{Arrival, Desk, as_buffer, load, out_of_line};
use crate::{
    hellos::{Awaited, Pending},
    maps,
    parse::{Fragment, Role, Segment},
};

/// It cannot be followed, and no reset could take its place: it comes before its turn, or in
/// fragments.
pub const UNTIMELY: Finding = Finding(16);
/// Its connection has been refused.
pub const REFUSED: Finding = Finding(17);

/// Twice the longest hello. Data further from the last is another connection's.
const REACH: u32 = 1 << 17;

out_of_line! {
    /// For a SYN without data.
    pub fn await_hello(arrival, sequence) -> u32 {
        let (start, now) = ((sequence as u32).wrapping_add(1), flow_time(arrival.now_ns));
        Pending::of(&arrival.packet.inbound_flow()).and_then(|it| open(it, start, now));
        0
    }
}

/// Notes a SYN, after which data begins at the sequence number `start`.
#[inline(always)]
fn open(pending: Pending, start: u32, now: u32) -> Option<Awaited> {
    let found = pending.find();
    let awaited = found.or_else(|| pending.claim(now))?;
    let progress = awaited.progress()?;
    // Once the server has answered, only its next SYN-ACK starts the connection anew.
    if found.is_none() || (progress.answered == 0 && progress.start != start) {
        *progress = Progress::new(start);
    }
    Some(awaited)
}

out_of_line! {
    /// Returns 0 if the segment has no part in a hello.
    pub fn begin_reading(arrival, passed) -> u32 {
        let Some(desk) = Desk::own() else { return 0 };
        desk.decision = Decision(passed as u32);
        (desk.rule, desk.is_proven) = (desk.decision.rule(), 0);
        place(arrival, desk).map(|finding| desk.finding = finding).is_some().into()
    }
}

#[inline(always)]
fn place(arrival: &Arrival, desk: &mut Desk) -> Option<Finding> {
    let (packet, now) = (arrival.packet, flow_time(arrival.now_ns));
    let pending = Pending::of(&packet.inbound_flow())?;
    desk.flow_hash = pending.hash;
    let (segment, is_syn) = (arrival.segment()?, packet.role == Role::Syn);
    let sequence = segment.sequence.wrapping_add(is_syn.into());

    let Some(awaited) = (if is_syn { open(pending, sequence, now) } else { pending.find() }) else {
        return stranger(arrival, pending, segment);
    };
    let progress = awaited.progress()?;

    let length = segment.data_length(packet);
    let first = sequence.wrapping_sub(progress.start);
    let (end, ahead) = (first.wrapping_add(length), first.wrapping_sub(progress.passed));
    if segment.resets() {
        return None;
    }
    if ahead.wrapping_add(REACH) > 2 * REACH {
        return stranger(arrival, pending, segment);
    }
    desk.origin = (u32::from(packet.transport_offset) + segment.header_length).wrapping_sub(first);
    desk.end = end;
    desk.is_proven =
        (progress.answered != 0 && progress.acknowledgement == segment.acknowledgement).into();

    match progress.phase {
        Phase::READING => {}
        Phase::RESET_DUE | Phase::ACK_DUE => return Some(REFUSED),
        Phase::PLAIN if first.cast_signed() <= 0 => {
            (progress.reader, progress.passed) = (Reader::zeroed(), 0);
            progress.phase = Phase::READING;
        }
        _ => {
            // Where the server's packets take another way, nothing else ends the note.
            if progress.answered == 0 && awaited.has_expired(now) {
                awaited.forget();
            }
            return None;
        }
    }
    if packet.fragment != Fragment::Whole || ahead.cast_signed() > 0 {
        return Some(UNTIMELY);
    }
    if end.wrapping_sub(progress.passed).cast_signed() <= 0 {
        return None;
    }
    // The sender has forged its address, or hopes to be taken for one who has.
    if !desk.speaks_for(progress) {
        return Some(Finding::LOST);
    }
    if progress.reader.name_length() > 0 {
        let Some(cut) = cut_name(desk).filter(|cut| cut.number == desk.flow_hash) else {
            return Some(Finding::LOST);
        };
        copy_name(&cut.name, &mut desk.name);
    }
    Some(Finding::MORE)
}

/// Data of a connection whose start is not known. It is a hello only if it begins like one, and the
/// connection has not had one.
#[inline(always)]
fn stranger(arrival: &Arrival, pending: Pending, segment: Segment) -> Option<Finding> {
    let packet = arrival.packet;
    let (mut start, last) = ([0; 16], segment.data_length(packet).checked_sub(1)?.min(15));
    let length = opaque(last.into()) as usize % 16 + 1;
    let is_hello = load(
        arrival,
        u32::from(packet.transport_offset) + segment.header_length,
        &mut start[..length],
    ) && begins_like_hello(&start, length as u32)
        && pending.greeted()?.find(0).is_none();
    is_hello.then_some(if packet.fragment == Fragment::Whole { Finding::LOST } else { UNTIMELY })
}

out_of_line! {
    /// Returns 1 while there is more.
    pub fn read_field(arrival, _) -> u32 {
        let Some(desk) = Desk::own().filter(|desk| desk.finding == Finding::MORE) else { return 0 };
        desk.finding = step(arrival, desk).unwrap_or(Finding::LOST);
        (desk.finding == Finding::MORE).into()
    }
}

#[inline(always)]
fn step(arrival: &Arrival, desk: &mut Desk) -> Option<Finding> {
    let reader = &mut Pending::by_hash(desk.flow_hash)?.find()?.progress()?.reader;
    let origin = desk.origin;
    let finding = reader.step(desk.end, as_buffer(&mut desk.name), |position, to| {
        load(arrival, origin.wrapping_add(position), to)
    });
    if finding == Finding::WAITING && reader.name_length() > 0 {
        let cut = cut_name(desk)?;
        cut.number = desk.flow_hash;
        copy_name(&desk.name, &mut cut.name);
    }
    Some(finding)
}

/// Where the connection's name waits for its second part.
#[inline(always)]
fn cut_name(desk: &Desk) -> Option<&'static mut NameSample> {
    let index = NAME_SAMPLES as u32 + desk.flow_hash as u32 % CUT_NAMES as u32;
    // SAFETY: the value is live and plain numbers. If two CPUs write it at once, one connection
    // finds it another's and the other's name is garbled, as its own client could have made it.
    maps::NAMES.get_ptr_mut(index).map(|record| unsafe { &mut *record })
}

#[inline(always)]
pub fn copy_name<const FROM: usize, const TO: usize>(from: &[u64; FROM], to: &mut [u64; TO]) {
    // The barrier keeps the compiler from calling `memcpy`, which goes byte by byte.
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = opaque(from));
}
