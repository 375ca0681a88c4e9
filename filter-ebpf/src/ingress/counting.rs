//! The way out: each packet is counted once, and a few are sampled. See [`filter_common::sample`].

use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use filter_common::{
    sample::{Counter, Pace, QUOTA, SAMPLES, Tally, position},
    verdict::Outcome,
};

use super::{Arrival, out_of_line};
use crate::{maps, settings::TAKES_SAMPLES, tallies, word::words};

/// Returns the action for the packet.
#[inline(always)]
pub fn count(arrival: &Arrival, outcome: Outcome) -> u32 {
    if let Some(counter) = add(outcome, arrival.packet.length)
        && TAKES_SAMPLES.load() != 0
        && position(arrival.now_ns, counter.count.packets) >= counter.due
    {
        take_sample(arrival, outcome.counter().into());
    }
    outcome.xdp_action()
}

/// The same for a frame with no addresses to sample.
#[inline(always)]
pub fn count_frame(outcome: Outcome, length: u32) -> u32 {
    add(outcome, length);
    outcome.xdp_action()
}

#[inline(always)]
fn add(outcome: Outcome, length: u32) -> Option<&'static Counter> {
    let counter = own(outcome.counter())?;
    counter.count.packets += 1;
    counter.count.bytes += u64::from(length);
    Some(counter)
}

#[inline(always)]
fn own(index: u32) -> Option<&'static mut Counter> {
    // SAFETY: the value is this CPU's own, and XDP runs with bottom halves disabled.
    maps::COUNTS.get_ptr_mut(index).map(|counter| unsafe { &mut *counter })
}

/// A random number below `bound`.
#[inline(always)]
pub fn random(bound: u32) -> u32 {
    // SAFETY: the helper takes no arguments.
    ((u64::from(unsafe { bpf_get_prandom_u32() }) * u64::from(bound)) >> 32) as u32
}

out_of_line! {
    fn take_sample(arrival, index) -> u32 {
        sample(arrival, index as u32);
        0
    }
}

#[inline(always)]
fn sample(arrival: &Arrival, index: u32) -> Option<()> {
    let (counter, [own_pace]) = (own(index)?, words(&maps::PACES, index)?);
    let pace_of_all = tallies::word(Tally::PaceOfAll);
    let pace = Pace(own_pace.load()).at(arrival.now_ns, QUOTA);
    let all = Pace(pace_of_all.load()).at(arrival.now_ns, u32::MAX);
    let weight = pace.gap(QUOTA) << all.doublings();

    // The gaps are random, or a flood that takes its sources in turn could fall into step.
    let here = position(arrival.now_ns, counter.count.packets);
    let begins_window = here != counter.due;
    counter.due = here + 1 + u64::from(random(2 * weight - 1));
    if begins_window && random(weight) != 0 {
        return None;
    }
    own_pace.store(pace.after(weight).0);
    pace_of_all.store(all.after(1).0);

    let number = tallies::word(Tally::Samples).fetch_add(1);
    let place = maps::SAMPLES.get_ptr_mut(number as u32 % SAMPLES as u32)?;
    let packet = arrival.packet;
    // SAFETY: the pointer is to a live map value, and the number gave this CPU the place.
    unsafe {
        (&raw mut (*place).number).write_volatile(0);
        let sample = &mut *place;
        (sample.time_ns, sample.weight, sample.counter) = (arrival.now_ns, weight, index as u16);
        (sample.source, sample.destination) = (packet.source, packet.destination);
        (sample.source_port, sample.destination_port) =
            (packet.source_port, packet.destination_port);
        (sample.length, sample.protocol) = (packet.length, packet.protocol);
        sample.family = packet.family as u8;
        (&raw mut (*place).number).write_volatile(number + 1);
    }
    Some(())
}
