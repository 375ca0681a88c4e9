//! Step 6, second half, for a rule that limits each source and does nothing more.

use filter_common::{
    branchless::opaque,
    generation::{Limit, Rule},
    verdict::Decision,
};

use super::{Arrival, out_of_line};
use crate::{buckets::Bucket, parse::Role};

/// Charges every bucket that the packet meets, or none and returns the refusal.
#[inline(always)]
pub fn charge(arrival: &Arrival, rule: &Rule, overdraft: u64) -> Option<Decision> {
    let is_syn = arrival.packet.role == Role::Syn;
    match if is_syn { rule.limits_in_use[1] } else { rule.limits_in_use[0] } {
        1 => {
            let only = &rule.limits[0];
            let charge = arrival.charge(&only.rate, overdraft);
            (!bucket(arrival, rule, only)?.take(charge, arrival.now_ns)).then_some(only.refusal)
        }
        0 => None,
        in_use => charge_several(arrival, rule, in_use.into(), overdraft),
    }
}

#[inline(always)]
fn charge_several(
    arrival: &Arrival,
    rule: &Rule,
    in_use: usize,
    overdraft: u64,
) -> Option<Decision> {
    // The loops stay loops: unrolled, they would not fit the stack.
    let limit = |index: usize| rule.limits.get(opaque(index as u64) as usize);
    let charge = |limit: &Limit| arrival.charge(&limit.rate, overdraft);

    // The first bucket needs no pass of its own, since `take` looks before it charges.
    for limit in (1..in_use).map_while(limit) {
        if !bucket(arrival, rule, limit)?.admits(charge(limit)) {
            return Some(limit.refusal);
        }
    }
    let (mut next, mut index) = (&rule.limits[0], 0);
    while bucket(arrival, rule, next)?.take(charge(next), arrival.now_ns) {
        index += 1;
        if index >= in_use {
            return None;
        }
        next = limit(index)?;
    }
    if index > 0 {
        refund(arrival, next.refusal.0.into());
    }
    Some(next.refusal)
}

out_of_line! {
    /// Undoes a rule's limits before the one that refused, whose last tokens another CPU took.
    fn refund(arrival, refusal) -> u32 {
        let refusal = Decision(refusal as u32);
        let rule = arrival.generation.rule(refusal.rule());
        for limit in rule.limits.iter().take_while(|limit| limit.refusal != refusal) {
            if let Some(bucket) = bucket(arrival, rule, limit) {
                bucket.refund(arrival.charge(&limit.rate, 0));
            }
        }
        0
    }
}

#[inline(always)]
fn bucket(arrival: &Arrival, rule: &Rule, limit: &Limit) -> Option<Bucket> {
    arrival.bucket(limit.salt, limit.scale, &rule.source_mask)
}
