//! A defence's limits for each source and each subnet.

use filter_common::{
    defence::{Scope, ScopedLimit},
    rank::Rank,
};

use super::{
    Arrival, Case, Pass, hints,
    limits::{self, Answer},
    out_of_line,
};
use crate::buckets::Buckets;

#[inline(always)]
pub fn meet(arrival: &Arrival, case: Case) -> Answer {
    Answer(meet_buckets(arrival, case.0))
}

out_of_line! {
    fn meet_buckets(arrival, case) -> u32 {
        limits::sweep(arrival, Case(case), |it| 0..it.narrow_end, refusal).0
    }
}

#[inline(always)]
fn refusal(arrival: &Arrival, case: Case, scoped: &ScopedLimit) -> Option<Answer> {
    let rank = case.rank();
    let is_subnet = scoped.scope == Scope::Subnet as u32;
    // Open connections have buckets of their own, which forged packets cannot drain.
    let salt = if rank == Rank::CONNECTED { !scoped.limit.salt } else { scoped.limit.salt };
    let bucket =
        of_scope(arrival, case, scoped.scope).nth(scoped.nth.into(), salt, scoped.limit.scale)?;
    let way = if case.takes() { bucket.find_or_claim(arrival.now_ns)? } else { bucket.find()? };

    let whole = limits::charge(arrival, scoped, rank);
    if case.is(Pass::Refund) {
        way.meter.refund(whole);
        return None;
    }
    let mut own = whole;
    if is_subnet && way.has_refused() {
        own = whole.leaving(rank.subnet_reserve(whole.cost, whole.headroom));
    }
    if way.note(if case.takes() { way.meter.take(own) } else { way.meter.admits(own) }) {
        return None;
    }
    hints::note_own_refusal(arrival, case);
    Some(if is_subnet && way.meter.admits(whole) { Answer::OUTRANKED } else { Answer::REFUSED })
}

#[inline(always)]
pub fn of_scope(arrival: &Arrival, case: Case, scope: u32) -> Buckets {
    let defence = case.defence(arrival);
    if scope == Scope::Subnet as u32 {
        arrival.buckets(defence.subnet_salt, &defence.subnet_mask)
    } else {
        arrival.buckets(defence.source_salt, &arrival.generation.rule(case.slot()).source_mask)
    }
}
