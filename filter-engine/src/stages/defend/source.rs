//! Looks a source up in all the tables at once.
//!
//! A forged source misses the cache in every one, and a miss costs more than a whole step. Begun
//! together, the misses overlap.

use filter_common::{branchless::min, rank::Rank};

use super::{
    bans, challenges, connections, datagrams, hints,
    state::{Order, State},
};
use crate::{
    parse::{Fragment, Role},
    platform::subprogram,
    stages::handover::Match,
    steps::{context::Context, fragments, proofs},
    tables::{
        bans::BanSet, buckets::PrefixBuckets, challenges::ChallengeSet, flows::FlowSet,
        sessions::SessionSet,
    },
};

/// Fills in the state, with a rank by the source, its challenge and its session. Returns true for
/// a ban. Under [`Order::TotalsFirst`] it leaves the ban to [`is_banned`].
pub fn look_up(cx: &Context, rule: Match, state: &mut State) -> bool {
    (state.slot, state.is_follower, state.was_refused) = (rule.slot, rule.is_follower, false);
    let (packet, defence) = (cx.packet, state.defence(cx));
    let is_first = packet.fragment == Fragment::First;
    state.followers = if is_first { fragments::expected_followers(cx) as u8 } else { 0 };
    state.sender.users = [
        cx.prefix_buckets(defence.source_salt, &state.rule(cx).source_mask).0,
        cx.prefix_buckets(defence.subnet_salt, &defence.subnet_mask).0,
    ];
    if !packet.is_syn() {
        state.flow_hash = cx.flow_hash();
    }
    if rule.is_proxy || rule.is_follower {
        let rank = match () {
            () if rule.is_proxy => Rank::PROXY,
            () if is_proven(cx) => Rank::PROVEN_FOLLOWER,
            () => Rank::FOLLOWER,
        };
        state.sender.start(rank, defence.has_proxies != 0);
        (state.order, state.opens) = (Order::LookFirst, cx.opens_connection());
        return false;
    }
    (state.order, state.opens) = (hints::order(cx, state), packet.is_syn());
    state.proven_here_since =
        if ranks(cx, state) { proofs::proven_here_since(cx) } else { u32::MAX };
    let ban = rank_source(cx, state);
    if packet.role == Role::Datagram {
        datagrams::rank(cx, state);
    }
    bans::refuses(cx, state, ban)
}

pub fn is_banned(cx: &Context, state: &State) -> bool {
    state.defence(cx).bans() && bans::refuses(cx, state, bans::find_ban(cx, state))
}

/// Whether a proof would make a difference to the packet.
fn ranks(cx: &Context, state: &State) -> bool {
    cx.generation.keeps_proofs != 0
        && (!cx.packet.is_segment() || state.defence(cx).limits_segments())
}

subprogram!(
    fn is_proven(cx: &Context) -> bool {
        proofs::proven_since(cx) != u32::MAX
    }
);

subprogram!(
    /// Returns what [`bans::covered`] does.
    fn rank_source(cx: &Context, state: &mut State) -> u16 {
        let (packet, defence) = (cx.packet, state.defence(cx));
        let is_segment = || packet.is_segment();
        let looks_up_all = state.order != Order::TotalsFirst;

        // These take a call each to find, so none is read until the last is found.
        let ban = (looks_up_all && defence.bans()).then(|| bans::set(cx, state)).flatten();
        let ranks = ranks(cx, state);
        let is_challenged = packet.is_syn() && defence.challenges != 0;
        let challenge = is_challenged.then(|| challenges::set_of_syn(cx));
        let (proof, challenge) = (ranks.then(|| proofs::set(cx)).flatten(), challenge.flatten());
        if ranks && is_segment() {
            connections::of(cx, state).set().inspect(FlowSet::prefetch);
        }
        let session =
            (packet.role == Role::Datagram).then(|| datagrams::flows_set(cx, state)).flatten();
        session.inspect(SessionSet::prefetch);
        ban.inspect(BanSet::prefetch);
        proof.inspect(FlowSet::prefetch);
        challenge.inspect(ChallengeSet::prefetch);
        if looks_up_all {
            let [for_most, for_syn] = defence.bucket_sets;
            let [for_source, for_subnet] = if packet.is_syn() { for_syn } else { for_most };
            prefetch(cx, state.buckets(false), for_source);
            prefetch(cx, state.buckets(true), for_subnet);
        }

        state.datagram.set_entry(session);
        let since = proof.map_or(u32::MAX, |it| it.proven_since(cx.flow_time()));
        let since = min(since.into(), state.proven_here_since.into()) as u32;
        let rank = match (since != u32::MAX, is_segment()) {
            (true, true) => Rank::FAMILIAR,
            (true, false) => Rank::JUNIOR,
            (false, true) => Rank::STRAY,
            (false, false) => challenge.map_or(Rank::NEWCOMER, ChallengeSet::rank),
        };
        state.sender.start(rank, defence.has_proxies != 0);
        if rank == Rank::JUNIOR {
            state.sender.set_proof(since);
        }
        ban.map_or(0, |set| bans::covered(cx, &set))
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
