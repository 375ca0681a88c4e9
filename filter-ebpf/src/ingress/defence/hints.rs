//! A short cut for floods. While a total refuses packets, an unproven one is shown to the totals
//! first, and most are refused without a cache miss for their ban and buckets.
//!
//! Whatever the totals would admit still meets every step, so a wrong hint lets nothing in.

use filter_common::{
    flow::{flow_time, seconds},
    hash::{absorb, mix},
};

use super::{Arrival, Case};
use crate::{
    maps::{self, TROUBLED_SLOTS},
    settings::SECRET,
    word::{Word, words},
};

const MEMORY: u32 = seconds(1);

/// A subnet that has met a refusal of its own takes the long way, so that its sources are counted
/// towards their bans and put no pressure on the total.
#[inline(always)]
pub fn totals_come_first(arrival: &Arrival, case: Case) -> bool {
    let is_set =
        |hint: Option<&Word>| hint.is_some_and(|it| it.load() > flow_time(arrival.now_ns).into());
    is_set(pressed(case)) && !is_set(troubled(arrival, case))
}

#[inline(always)]
pub fn note_total_refusal(arrival: &Arrival, case: Case) {
    set(arrival, pressed(case));
}

#[inline(always)]
pub fn note_own_refusal(arrival: &Arrival, case: Case) {
    set(arrival, troubled(arrival, case));
}

#[inline(always)]
fn set(arrival: &Arrival, hint: Option<&Word>) {
    if let Some(until) = hint {
        until.update((flow_time(arrival.now_ns) + MEMORY).into());
    }
}

#[inline(always)]
fn pressed(case: Case) -> Option<&'static Word> {
    words(&maps::PRESSED, case.slot().into()).map(|[until]| until)
}

#[inline(always)]
fn troubled(arrival: &Arrival, case: Case) -> Option<&'static Word> {
    let family = arrival.packet.family;
    let subnet = arrival.packet.source.masked(family, &case.defence(arrival).subnet_mask);
    let hash = mix(absorb(SECRET.load(), family, subnet));
    words(&maps::TROUBLED, hash as u32 % TROUBLED_SLOTS as u32).map(|[until]| until)
}
