//! Who has been refused lately, which decides the cheapest way through the limits. Whatever is
//! admitted has met every step, so a wrong hint lets nothing in.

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

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Outlook {
    /// No refusal is likely, so the buckets are charged without a look first.
    Calm,
    /// A total is refusing. An unproven packet is shown to the totals first, and most are refused
    /// without a cache miss for their ban and buckets.
    Pressed,
    /// The subnet has met a refusal of its own. It takes the long way, so that its sources are
    /// counted towards their bans and put no pressure on the total.
    Troubled,
}

#[inline(always)]
pub fn outlook(arrival: &Arrival, case: Case) -> Outlook {
    let is_set =
        |hint: Option<&Word>| hint.is_some_and(|it| it.load() > flow_time(arrival.now_ns).into());
    if is_set(troubled(arrival, case)) {
        Outlook::Troubled
    } else if is_set(pressed(case)) {
        Outlook::Pressed
    } else {
        Outlook::Calm
    }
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
