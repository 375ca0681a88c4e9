//! A defence's limits, and those among them that are for each source and each subnet.

use filter_common::{
    limit::{Limit, Scope},
    rank::Rank,
};

use super::{hints, state::State, totals};
use crate::{
    platform::subprogram,
    steps::{context::Context, totals::record_use},
    tables::{buckets::BucketKey, token_bucket::Pass},
};

/// Shows the packet to the rule's limit with an index. The result is false for a refusal.
pub fn meeting(cx: &Context, state: &mut State) -> impl FnMut(u8, Pass) -> bool {
    |index, pass| {
        (state.limit, state.pass) = (index, pass);
        if state.defence(cx).totals.contains(index) {
            let is_admitted = totals::meet_total(cx, state);
            record_use(cx, &mut state.sender);
            if !is_admitted {
                hints::set(cx, hints::totals(cx, state));
                state.is_outranked = true;
            }
            is_admitted
        } else {
            meet_bucket(cx, state)
        }
    }
}

pub fn bucket<'a>(cx: &Context<'a>, state: &State, limit: &Limit) -> Option<BucketKey<'a>> {
    let buckets = state.buckets(is_for_subnets(limit));
    // Open connections have buckets of their own, which forged packets cannot drain.
    let salt = if state.sender.rank == Rank::CONNECTED { !limit.salt } else { limit.salt };
    buckets.nth(cx.tables(), limit.nth, salt, limit.scale)
}

fn is_for_subnets(limit: &Limit) -> bool {
    limit.scope == Scope::Subnet as u16
}

subprogram!(
    fn meet_bucket(cx: &Context, state: &mut State) -> bool {
        let Some(limit) = state.limit(cx) else { return true };
        let whole = state.charge(cx, limit);
        let found = bucket(cx, state, limit).and_then(|key| key.find_for(state.pass, whole.now));
        let Some(bucket) = found else { return true };
        state.was_refused |= bucket.has_refused();
        let mut own = whole;
        if is_for_subnets(limit) && bucket.has_refused() {
            own = whole.leaving(state.sender.rank.subnet_reserve(whole.cost, whole.headroom));
        }
        if bucket.meet(state.pass, own) {
            return true;
        }
        state.is_outranked = is_for_subnets(limit) && bucket.tokens.admits(whole);
        hints::set(cx, hints::subnet(cx, state));
        false
    }
);
