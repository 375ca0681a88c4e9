//! Counts a source's refusals, and bans it. See [`filter_common::ban`].

use filter_common::{
    ban::{Ban, Strikes},
    limit::{Charge, Limit, bucket_time},
    rank::Rank,
    table::Table,
    verdict::{Decision, Reason},
};

use super::{hints, state::State};
use crate::{
    platform::{Word, subprogram},
    steps::context::Context,
    tables::{bans::BanSet, buckets::BucketKey, challenges::ChallengeSet, token_bucket::Pass},
};

// These make a ladder's salt key three kinds of bucket.
const SYN_STRIKES: u64 = 0x5555_5555_5555_5555;
const OTHER_STRIKES: u64 = 0xaaaa_aaaa_aaaa_aaaa;
const FINISHED: u64 = u64::MAX;

pub fn set<'a>(cx: &Context<'a>, state: &State) -> Option<BanSet<'a>> {
    let (family, source) = cx.source_prefix(&state.rule(cx).source_mask);
    BanSet::of(cx.tables(), state.defence(cx).ladder.salt, family, source)
}

/// What the source's ban covers: 0 without one, 1 for its new connections, and 2 for all.
pub fn covered(cx: &Context, set: &BanSet) -> u16 {
    let ban = Ban(set.find().map_or(0, Word::load));
    u16::from(ban.until_ns() > cx.now_ns()) << u16::from(!ban.syns_only())
}

subprogram!(
    pub fn find_ban(cx: &Context, state: &State) -> u16 {
        set(cx, state).map_or(0, |set| covered(cx, &set))
    }
);

pub fn refuses(cx: &Context, state: &State, covered: u16) -> bool {
    let refuses = covered + u16::from(state.opens) >= 2;
    if refuses {
        hints::set(cx, hints::subnet(cx, state));
    }
    refuses
}

subprogram!(
    /// Counts a refusal by the rule's first limit. It is true once for each offence, on one CPU.
    pub fn completes_offence(cx: &Context, state: &State) -> bool {
        let (ladder, counted) = (&state.defence(cx).ladder, &state.rule(cx).limits[0]);
        let needs_proof = ladder.spoofable == 0;
        let observes = !cx.generation.outcome(Decision::new(state.slot, Reason::Banned)).drops();
        let may_be_forged = counted.counts_connections == 0 && state.sender.rank != Rank::CONNECTED;
        if observes || state.is_follower || (needs_proof && may_be_forged) {
            return false;
        }

        let (key, now) = (strikes(cx, state), bucket_time(cx.now_ns()));
        let Some(bucket) = key.and_then(|key| key.find_for(Pass::Take, now)) else { return false };
        let (word, epoch) = (bucket.tokens.full_at, bucket.tokens.epoch);
        let mut seen = word.load();
        let count = Strikes(seen).count(now, epoch);
        if count < ladder.after && cx.packet.is_syn() && is_repeat(cx) {
            return false;
        }
        match count {
            0 => {
                let first = Strikes::first(now, ladder.within, epoch).0;
                if !word.replace(seen, first) {
                    return false;
                }
                seen = first;
            }
            count if count < ladder.after => {
                seen = word.fetch_add(Strikes::ONE).wrapping_add(Strikes::ONE);
            }
            _ => {}
        }
        Strikes(seen).count(now, epoch) >= ladder.after
            && (!needs_proof
                || counted.counts_connections == 0
                || finishes_handshakes(cx, state, counted))
            && word.replace(seen, Strikes::none(now, epoch).0)
    }
);

fn strikes<'a>(cx: &Context<'a>, state: &State) -> Option<BucketKey<'a>> {
    let ladder = &state.defence(cx).ladder;
    let kind = if state.opens { SYN_STRIKES } else { OTHER_STRIKES };
    cx.bucket(ladder.salt ^ kind, ladder.strikes_scale as u32, &state.rule(cx).source_mask)
}

/// Where a SYN that has earned a strike is recorded, apart from those that were challenged.
fn struck_syn<'a>(cx: &Context<'a>) -> Option<ChallengeSet<'a>> {
    ChallengeSet::of(cx.tables(), !cx.flow_hash(), cx.segment()?.sequence, cx.now_ns())
}

subprogram!(
    /// Whether this very SYN has earned a strike already. If not, it is recorded.
    fn is_repeat(cx: &Context) -> bool {
        let Some(set) = struck_syn(cx) else { return false };
        let is_repeat = set.renew();
        set.set_challenged();
        is_repeat
    }
);

subprogram!(
    /// For an admitted SYN. A client that has waited its turn was only slowed.
    pub fn withdraw_strike(cx: &Context, state: &State) {
        if struck_syn(cx).is_some_and(ChallengeSet::remove)
            && let Some(bucket) = strikes(cx, state).and_then(|key| key.find())
        {
            let seen = bucket.tokens.full_at.load();
            if Strikes(seen).count(bucket_time(cx.now_ns()), bucket.tokens.epoch) > 0 {
                bucket.tokens.full_at.replace(seen, seen - Strikes::ONE);
            }
        }
    }
);

subprogram!(
    pub fn impose_ban(cx: &Context, state: &State) {
        let Some(set) = set(cx, state) else { return };
        let claim = || set.claim(cx.source_prefix(&state.rule(cx).source_mask).1, cx.now_ns());
        let Some(word) = set.find().or_else(claim) else { return };
        word.store(Ban(word.load()).next(&state.defence(cx).ladder, state.opens, cx.now_ns()).0);
        if let Some([imposed, ..]) = cx.tables().words::<8>(Table::BanCount, 0) {
            imposed.add(1);
        }
    }
);

/// A second bucket like the source's own for connections, which only finished handshakes drain.
/// Each weighs a quarter more, so it runs past its burst when they alone use four fifths of the
/// limit. Forged SYNs finish nothing, and so never take it there.
fn finished<'a>(cx: &Context<'a>, state: &State, counted: &Limit) -> Option<BucketKey<'a>> {
    cx.bucket(counted.salt.rotate_left(17) ^ FINISHED, counted.scale, &state.rule(cx).source_mask)
}

pub fn count_finished(cx: &Context, state: &State) {
    let counted = &state.rule(cx).limits[0];
    if counted.counts_connections != 0
        && let Some(bucket) = finished(cx, state, counted)
    {
        let one = cx.charge(counted);
        let (cost, burst) = ((one.cost + one.cost / 4) & !7, one.headroom + one.cost);
        bucket.meet(Pass::Take, Charge { cost, headroom: burst + burst / 2, ..one });
    }
}

fn finishes_handshakes(cx: &Context, state: &State, counted: &Limit) -> bool {
    let one = cx.charge(counted);
    let bucket = finished(cx, state, counted).and_then(|key| key.find());
    bucket.is_some_and(|bucket| bucket.tokens.owes(one) > one.headroom + one.cost)
}
