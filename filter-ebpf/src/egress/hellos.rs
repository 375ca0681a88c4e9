//! Tells the reader of hellos what the server has made of a connection.

use filter_common::{flow::Flow, hello::Progress};

use crate::{hellos::Pending, parse::Segment};

/// The SYN-ACK says where the server expects data, whatever the client has sent so far.
#[inline(always)]
pub fn note_answer(flow: &Flow, syn_ack: Segment, now: u32) -> Option<()> {
    let pending = Pending::of(flow)?;
    let awaited = pending.find()?;
    let progress = awaited.progress()?;
    let taken = syn_ack.acknowledgement.wrapping_sub(progress.start);
    // It is a repeat, or it takes data that came with the SYN.
    let agrees = taken <= progress.passed && (progress.answered != 0 || taken > 0);
    if !agrees {
        *progress = Progress::new(syn_ack.acknowledgement);
        awaited.keep(false, now);
        // An earlier connection may have had the same ports.
        pending.greeted().and_then(|place| place.find(0)).map(|found| found.remove());
    }
    (progress.acknowledgement, progress.answered) = (syn_ack.sequence.wrapping_add(1), 1);
    Some(())
}

/// A TLS server says nothing until it has a hello, so nothing after its data is one.
#[inline(always)]
pub fn note_data(flow: &Flow, now: u32) -> Option<()> {
    let pending = Pending::of(flow)?;
    pending.find()?.forget();
    pending.greet(now);
    Some(())
}
