//! Finds the section for a server name, and charges its limits and the rule's.

use filter_common::{
    address::{Address, Family},
    branchless::opaque,
    generation::{BLOCKED_NAMES, NO_RULE},
    hash::mix,
    hello::{self, HELLO_LIMITS, HelloLimit, Search},
    limit::{Limit, LimitSet},
    rank::Rank,
    table::Table,
};

use super::{
    ceiling,
    state::{State, as_buffer},
};
use crate::{
    platform::subprogram,
    steps::{context::Context, totals},
    tables::{
        buckets::{BucketKey, PrefixBuckets},
        flows::FlowSet,
        token_bucket::{Pass, look_at_all, take_from_all},
    },
};

/// A name of nothing but dots takes this many.
const MAX_SEARCH_STEPS: usize = 255;

/// Decides on a hello whose name is the first `length` bytes of the state's.
pub fn judge(cx: &Context, state: &mut State, length: u32) {
    find_section(cx, state, length);
    if state.section == BLOCKED_NAMES {
        return;
    }
    if state.rule == NO_RULE {
        return ceiling::judge(cx, state);
    }
    rank_name(cx, state);
    let limits = limits(cx, state);
    let mut meet = |index, pass| meet(cx, state, index, pass);
    let met = look_at_all::<HELLO_LIMITS>(limits, &mut meet)
        .and_then(|()| take_from_all::<HELLO_LIMITS>(limits, meet));
    if let Some(refusing) = met.err().and_then(|index| limit(cx, state, index)) {
        state.decision = refusing.refusal;
    } else if !state.sender.met_pressure {
        remember_name(cx, state);
    }
}

/// Only a real client's hello can make a name known, and only a total asks whether it is.
fn known_name<'a>(cx: &Context<'a>, state: &State) -> Option<FlowSet<'a>> {
    let is_ranked = state.is_followed() && limits(cx, state).and(totals(state)) != LimitSet::NONE;
    is_ranked.then(|| FlowSet::by_hash(cx.tables(), Table::KnownNames, state.sender.users[0]))?
}

subprogram!(
    pub fn rank_name(cx: &Context, state: &mut State) {
        state.sender.start(Rank::NEWCOMER, false);
        state.sender.users = [mix(state.search.hash), mix(!state.search.hash)];
        if let Some(set) = known_name(cx, state) {
            state.sender.set_proof(set.proven_since(cx.flow_time()));
        }
    }
);

subprogram!(
    /// Names are not learned under pressure, or invented ones would push the real ones out.
    fn remember_name(cx: &Context, state: &State) {
        known_name(cx, state).map(|set| set.prove(cx.flow_time()));
    }
);

/// The limits at which names take turns. Hellos that may be forged meet plain buckets instead.
pub fn totals(state: &State) -> LimitSet {
    let both = HelloLimit::Total.alone().0 | HelloLimit::RuleTotal.alone().0;
    LimitSet(both * u16::from(state.is_proven))
}

/// Also sets the decision for a hello that no limit refuses.
pub fn find_section(cx: &Context, state: &mut State, length: u32) {
    state.search =
        Search::new(cx.generation.section(state.rule), as_buffer(&mut state.name), length);
    for _ in 0..MAX_SEARCH_STEPS {
        if !search_name(cx, state) {
            break;
        }
    }
    let has_section = state.is_followed() && state.search.slot != Search::NONE;
    state.section = if has_section { state.search.slot } else { state.rule };
    let section = cx.generation.section(state.section);
    state.decision = if state.is_followed() { section.decision } else { section.unfollowed };
}

subprogram!(
    /// Returns true while there is more.
    fn search_name(cx: &Context, state: &mut State) -> bool {
        let cell = |hash| cx.tables().cell(cx.generation, cx.generation.names.index(hash));
        state.search.step(as_buffer(&mut state.name), |hash| {
            let own = cell(hash)?;
            match hello::find(own, hash) {
                None if hello::is_full(own) => hello::find(cell(hash.wrapping_add(1))?, hash),
                found => found,
            }
        })
    }
);

/// Those that the hello meets.
pub fn limits(cx: &Context, state: &State) -> LimitSet {
    let unless =
        |is_exempt, limit: HelloLimit| if is_exempt { limit.alone() } else { LimitSet::NONE };
    if state.decision.resets() {
        return LimitSet::NONE;
    }
    let in_use = cx.generation.section(state.section).in_use;
    in_use
        .without(unless(state.is_followed(), HelloLimit::Unfollowed))
        .without(unless(state.is_proxy, HelloLimit::Source))
}

pub fn limit<'a>(cx: &Context<'a>, state: &State, index: u8) -> Option<&'a Limit> {
    cx.generation.section(state.section).limits.get(opaque(index.into()) as usize)
}

/// The bucket of the limit with the state's index.
pub fn bucket<'a>(cx: &Context<'a>, state: &State, limit: &Limit) -> Option<BucketKey<'a>> {
    // Hellos that may be forged have buckets of their own, so they take nothing from real clients.
    let salt = if state.is_proven { limit.salt } else { !limit.salt };
    let buckets = if state.limit == HelloLimit::Source as u8 {
        cx.prefix_buckets(salt, &cx.generation.rule(state.rule).source_mask)
    } else {
        let high = if state.limit == HelloLimit::Each as u8 { state.search.hash } else { 0 };
        PrefixBuckets::new(salt, Family::V4, Address { high, low: 0 }, cx.now_ns())
    };
    buckets.nth(cx.tables(), 0, 0, limit.scale)
}

/// Shows the hello to the limit with an index. The result is false for a refusal.
pub fn meet(cx: &Context, state: &mut State, index: u8, pass: Pass) -> bool {
    (state.limit, state.pass) = (index, pass);
    if totals(state).contains(index) {
        let is_admitted = meet_total_of_hellos(cx, state);
        totals::record_use(cx, &mut state.sender);
        is_admitted
    } else {
        meet_handshakes(cx, state)
    }
}

subprogram!(
    fn meet_total_of_hellos(cx: &Context, state: &mut State) -> bool {
        let Some(limit) = limit(cx, state, state.limit) else { return true };
        let (charge, pass) = (cx.charge(limit), state.pass);
        totals::meet(cx, &mut state.sender, (limit, charge), pass, pass == Pass::Look)
    }
);

subprogram!(
    fn meet_handshakes(cx: &Context, state: &State) -> bool {
        let Some(limit) = limit(cx, state, state.limit) else { return true };
        bucket(cx, state, limit).is_none_or(|it| it.meet(state.pass, cx.charge(limit)))
    }
);
