//! Looks a source up in all the tables at once.
//!
//! A forged source misses the cache in every one, and a miss costs more than a whole step. Begun
//! together, the misses overlap.

use filter_common::{protocol::TCP, rank::Rank};

use super::{
    bans, challenges, connections, hints,
    state::{Order, State},
};
use crate::{
    parse::{Fragment, Role},
    platform::subprogram,
    stages::handover::Match,
    steps::{context::Context, fragments},
    tables::{
        bans::BanSet, buckets::PrefixBuckets, challenges::ChallengeSet, flows::FlowSet, proofs,
    },
};

/// Fills in the state, with a rank by the source and its challenge. Returns true for a ban.
///
/// Under [`Order::TotalsFirst`] it leaves the ban and the buckets to [`look_up_rest`].
pub fn look_up(cx: &Context, rule: Match, state: &mut State) -> bool {
    (state.slot, state.is_follower, state.was_refused) = (rule.slot, rule.is_follower, false);
    let is_first = cx.packet.fragment == Fragment::First;
    state.followers = if is_first { fragments::expected_followers(cx) as u8 } else { 0 };
    if rule.is_proxy || rule.is_follower {
        state.rank = match () {
            () if rule.is_proxy => Rank::PROXY,
            () if is_proven(cx) => Rank::PROVEN_FOLLOWER,
            () => Rank::FOLLOWER,
        };
        state.order = Order::LookFirst;
        find_buckets(cx, state);
        return false;
    }
    if cx.packet.protocol == TCP && !cx.packet.is_syn() {
        state.flow_hash = cx.flow_hash();
    }
    state.order = hints::order(cx, state);
    if state.order != Order::TotalsFirst {
        find_buckets(cx, state);
    }
    rank_source(cx, state)
}

/// Returns true for a ban.
pub fn look_up_rest(cx: &Context, state: &mut State) -> bool {
    find_buckets(cx, state);
    state.defence(cx).bans() && bans::is_banned(cx, state)
}

fn proof<'a>(cx: &Context<'a>) -> Option<FlowSet<'a>> {
    let (family, address) = cx.packet.sender();
    proofs::proof_set(cx.tables(), &cx.generation.proof_mask, family, address)
}

subprogram!(
    fn is_proven(cx: &Context) -> bool {
        proof(cx).is_some_and(|it| it.find(cx.flow_time()).is_some())
    }
);

fn find_buckets(cx: &Context, state: &mut State) {
    let defence = state.defence(cx);
    state.source_buckets = cx.prefix_buckets(defence.source_salt, &state.rule(cx).source_mask);
    state.subnet_buckets = cx.prefix_buckets(defence.subnet_salt, &defence.subnet_mask);
}

subprogram!(
    fn rank_source(cx: &Context, state: &mut State) -> bool {
        let (packet, defence) = (cx.packet, state.defence(cx));
        let is_segment = || matches!(packet.role, Role::Segment | Role::Close | Role::SynAck);
        let looks_up_all = state.order != Order::TotalsFirst;

        // These take a call each to find, so none is read until the last is found.
        let ban = (looks_up_all && defence.bans()).then(|| bans::set(cx, state)).flatten();
        let ranks = cx.generation.keeps_proofs != 0 && (!is_segment() || defence.limits_segments());
        let proof = ranks.then(|| proof(cx));
        let is_challenged = packet.is_syn() && defence.challenges != 0;
        let challenge = is_challenged.then(|| challenges::set_of_syn(cx));
        let (proof, challenge) = (proof.flatten(), challenge.flatten());
        if proof.is_some() && is_segment() {
            connections::of(cx, state).set().inspect(FlowSet::prefetch);
        }
        ban.inspect(BanSet::prefetch);
        proof.inspect(FlowSet::prefetch);
        challenge.inspect(ChallengeSet::prefetch);
        if looks_up_all {
            let [for_most, for_syn] = defence.bucket_sets;
            let [for_source, for_subnet] = if packet.is_syn() { for_syn } else { for_most };
            prefetch(cx, state.source_buckets, for_source);
            prefetch(cx, state.subnet_buckets, for_subnet);
        }

        let is_proven = proof.is_some_and(|it| it.find(cx.flow_time()).is_some());
        state.rank = match (is_proven, is_segment()) {
            (true, true) => Rank::FAMILIAR,
            (true, false) => Rank::PROVEN,
            (false, true) => Rank::STRAY,
            (false, false) => challenge.map_or(Rank::NEWCOMER, ChallengeSet::rank),
        };
        ban.is_some_and(|set| bans::refuses(cx, state, &set))
    }
);

/// `wanted` has a bit for each bucket.
fn prefetch(cx: &Context, buckets: PrefixBuckets, wanted: u16) {
    for nth in 0..3 {
        if wanted >> nth & 1 != 0 {
            buckets.prefetch(cx.tables(), nth);
        }
    }
}
