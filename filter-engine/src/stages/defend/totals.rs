//! A limit that all sources share. See [`filter_common::rank`].

use filter_common::{
    flow::seconds,
    limit::{Charge, Limit},
    rank::{Rank, Recent, SHARE, TRIAL},
};

use super::{
    hints,
    state::{Order, State},
};
use crate::{
    platform::subprogram,
    steps::{context::Context, limits},
    tables::{token_bucket::Pass, totals::Total},
};

/// How long a refusal, and a packet from a proven source, count as recent.
const REFUSAL_MEMORY: u32 = seconds(1);
const PROVEN_MEMORY: u32 = seconds(600);

fn total<'a>(cx: &Context<'a>, limit: &Limit) -> Option<Total<'a>> {
    Total::of(cx.tables(), cx.generation, limit, cx.now_ns())
}

subprogram!(
    pub fn meet_total(cx: &Context, state: &mut State) -> bool {
        let Some(limit) = state.limit(cx) else { return true };
        let Some(total) = total(cx, limit) else { return true };
        let charge = state.charge(cx, limit);
        if state.pass == Pass::Refund {
            return total.bucket.meet(Pass::Refund, charge);
        }
        if admits(cx, state, &total, charge, limit.syns_only != 0) {
            return true;
        }
        total.refusal_until.update((cx.flow_time() + REFUSAL_MEMORY).into());
        hints::set(cx, hints::totals(cx, state));
        state.is_outranked = true;
        false
    }
);

fn admits(cx: &Context, state: &State, total: &Total, charge: Charge, syns: bool) -> bool {
    let (rank, now) = (state.rank, cx.flow_time());
    let on_trial = syns && rank == Rank::SUSPECT && !total.demand.admits(charge);
    let is_first_meeting = state.pass == Pass::Look || state.order == Order::TakeAtOnce;
    if is_first_meeting && rank.is_proven() {
        total.proven_until.update((now + PROVEN_MEMORY).into());
    }
    // A repeat was counted when it first came.
    if is_first_meeting && syns && rank != Rank::ANSWERED && rank != Rank::REPEATED {
        total.demand.take(Charge { headroom: 2 * (charge.headroom + charge.cost), ..charge });
    }
    if on_trial && !total.trial.admits(charge.one_part_in(TRIAL)) {
        return false;
    }

    let recent = Recent {
        refusal: total.refusal_until.load() > now.into(),
        proven: total.proven_until.load() > now.into(),
        proxies: state.defence(cx).has_proxies != 0,
    };
    // Half of the share is kept for those who have answered a challenge.
    let share = charge.one_part_in(SHARE);
    let kept = if rank == Rank::ANSWERED { 0 } else { share.headroom / 2 };
    let is_owed = rank.has_share() && total.share.admits(share.leaving(kept));
    let standing = if is_owed { Rank::WITHIN_SHARE } else { rank };
    let own = charge.leaving(standing.total_reserve(charge.cost, charge.headroom, recent));
    let is_admitted = total.bucket.meet(state.pass, own);
    if is_admitted && state.pass == Pass::Take {
        if rank.has_share() {
            total.share.take(share);
        }
        if on_trial {
            total.trial.take(charge.one_part_in(TRIAL));
        }
    }
    is_admitted
}

/// Lets one more suspect in on trial, because a newcomer has finished its handshake.
pub fn extend_trial(cx: &Context, state: &State) -> Option<()> {
    let limit = limits::limit(state.rule(cx), state.defence(cx).total_connections as u8)?;
    let (trial, charge) = (total(cx, limit)?.trial, cx.charge(limit).one_part_in(TRIAL));
    (trial.owes(charge) > 0).then(|| trial.refund(charge))
}
