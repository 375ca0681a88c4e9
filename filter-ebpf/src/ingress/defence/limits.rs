//! One limit of a defence, for a source or a subnet.

use filter_common::{
    defence::{Scope, ScopedLimit},
    limit::OVERDRAFT,
    rank::Rank,
};

use super::{Arrival, Case, Pass, out_of_line, total};
use crate::meter::Charge;

pub const ADMITTED: u32 = 0;
pub const REFUSED: u32 = 1;
/// A higher rank might have been admitted.
pub const OUTRANKED: u32 = 2;

#[inline(always)]
pub fn meet(arrival: &Arrival, case: Case) -> u32 {
    match case.limit(arrival) {
        Some(limit) if limit.scope == Scope::Total as u32 => total::meet_total(arrival, case.0),
        _ => meet_bucket(arrival, case.0),
    }
}

#[inline(always)]
pub fn charge(arrival: &Arrival, limit: &ScopedLimit, rank: Rank) -> Charge {
    arrival.charge(&limit.limit.rate, if rank == Rank::FOLLOWER { OVERDRAFT } else { 0 })
}

out_of_line! {
    fn meet_bucket(arrival, case) -> u32 {
        bucket_answer(arrival, Case(case)).unwrap_or(ADMITTED)
    }
}

#[inline(always)]
fn bucket_answer(arrival: &Arrival, case: Case) -> Option<u32> {
    let (scoped, rank) = (case.limit(arrival)?, case.rank());
    let is_subnet = scoped.scope == Scope::Subnet as u32;
    let masks = if is_subnet {
        &case.defence(arrival).subnet_mask
    } else {
        &arrival.generation.rule(case.slot()).source_mask
    };
    // Open connections have buckets of their own, which forged packets cannot drain.
    let salt = if rank == Rank::CONNECTED { !scoped.limit.salt } else { scoped.limit.salt };
    let bucket = arrival.bucket(salt, scoped.limit.scale, masks)?;
    let way =
        if case.is(Pass::Take) { bucket.find_or_claim(arrival.now_ns)? } else { bucket.find()? };

    let whole = charge(arrival, scoped, rank);
    if case.is(Pass::Refund) {
        way.meter.refund(whole);
        return None;
    }
    let mut own = whole;
    if is_subnet && way.has_refused() {
        own = whole.leaving(rank.subnet_reserve(whole.cost, whole.headroom));
    }
    if way.note(if case.is(Pass::Take) { way.meter.take(own) } else { way.meter.admits(own) }) {
        return None;
    }
    Some(if is_subnet && way.meter.admits(whole) { OUTRANKED } else { REFUSED })
}
