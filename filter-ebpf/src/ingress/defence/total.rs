//! A limit that all sources share. See [`filter_common::rank`].

use core::mem::offset_of;

use filter_common::{
    defence::{FIRST_TOTAL, ScopedLimit},
    flow::{flow_time, seconds},
    ledger::{self as layout, Table},
    limit::{Charge, bucket_time, era},
    rank::{Rank, Recent, SHARE, TRIAL},
};

use super::{
    Arrival, Case, Pass, hints,
    limits::{self, Answer},
    out_of_line,
};
use crate::{
    ledger,
    meter::Meter,
    word::{Word, afresh},
};

/// How long a refusal, and a packet from a proven source, count as recent.
const REFUSAL_MEMORY: u32 = seconds(1);
const PROVEN_MEMORY: u32 = seconds(600);

struct Total(&'static ledger::Line);

impl Total {
    /// A changed limit starts full, like any other.
    #[inline(always)]
    fn of(arrival: &Arrival, scoped: &ScopedLimit) -> Option<Self> {
        let index = arrival.generation.outcome(scoped.limit.refusal).counter();
        let line = ledger::line(Table::Totals, index.into())?;
        let [owner, meters @ .., refusal_until, proven_until, _] = line;
        let identity = scoped.limit.salt ^ era(arrival.now_ns);
        if owner.load() != identity {
            core::hint::cold_path();
            meters.iter().for_each(|full_at| full_at.store(bucket_time(arrival.now_ns)));
            refusal_until.store(0);
            proven_until.store(0);
            owner.store(identity);
        }
        Some(Self(line))
    }

    #[inline(always)]
    fn bucket(&self) -> Meter {
        Meter::alone(&self.0[offset_of!(layout::Total, bucket) / 8])
    }

    #[inline(always)]
    fn share(&self) -> Meter {
        Meter::alone(&self.0[offset_of!(layout::Total, share) / 8])
    }

    #[inline(always)]
    fn demand(&self) -> Meter {
        Meter::alone(&self.0[offset_of!(layout::Total, demand) / 8])
    }

    #[inline(always)]
    fn trial(&self) -> Meter {
        Meter::alone(&self.0[offset_of!(layout::Total, trial) / 8])
    }

    #[inline(always)]
    fn refusal_until(&self) -> &Word {
        &self.0[offset_of!(layout::Total, refusal_until) / 8]
    }

    #[inline(always)]
    fn proven_until(&self) -> &Word {
        &self.0[offset_of!(layout::Total, proven_until) / 8]
    }
}

#[inline(always)]
pub fn meet(arrival: &Arrival, case: Case) -> Answer {
    Answer(meet_totals(arrival, case.0))
}

out_of_line! {
    fn meet_totals(arrival, case) -> u32 {
        limits::sweep(arrival, Case(case), |it| FIRST_TOTAL..it.totals_end, refusal).0
    }
}

#[inline(always)]
fn refusal(arrival: &Arrival, case: Case, scoped: &ScopedLimit) -> Option<Answer> {
    let total = Total::of(arrival, scoped)?;
    let charge = limits::charge(arrival, scoped, case.rank());
    if case.is(Pass::Refund) {
        total.bucket().refund(charge);
        return None;
    }
    if admits(arrival, case, &total, charge, scoped.syns_only != 0) {
        return None;
    }
    total.refusal_until().update((flow_time(arrival.now_ns) + REFUSAL_MEMORY).into());
    hints::note_total_refusal(arrival, case);
    Some(Answer::OUTRANKED)
}

#[inline(always)]
fn admits(arrival: &Arrival, case: Case, total: &Total, charge: Charge, syns: bool) -> bool {
    let (rank, now) = (case.rank(), flow_time(arrival.now_ns));
    let on_trial = syns && rank == Rank::SUSPECT && !total.demand().admits(charge);
    if !case.is(Pass::Take) {
        if rank.is_proven() {
            total.proven_until().update((now + PROVEN_MEMORY).into());
        }
        // A repeat was counted when it first came.
        if syns && rank != Rank::ANSWERED && rank != Rank::REPEATED {
            total.demand().take(Charge { headroom: 2 * (charge.headroom + charge.cost), ..charge });
        }
    }
    if on_trial && !total.trial().admits(charge.one_part_in(TRIAL)) {
        return false;
    }

    let recent = Recent {
        refusal: total.refusal_until().load() > now.into(),
        proven: total.proven_until().load() > now.into(),
        proxies: case.defence(arrival).has_proxies != 0,
    };
    // Half of the share is kept for those who have answered a challenge.
    let share = charge.one_part_in(SHARE);
    let kept = if rank == Rank::ANSWERED { 0 } else { share.headroom / 2 };
    let is_owed = rank.has_share() && total.share().admits(share.leaving(kept));
    let rank = if is_owed { Rank::WITHIN_SHARE } else { rank };
    let own = charge.leaving(rank.total_reserve(charge.cost, charge.headroom, recent));
    if case.is(Pass::Look) {
        return total.bucket().admits(own);
    }
    if !total.bucket().take(own) {
        return false;
    }
    // These are worked out again, because keeping them would take the stack past its limit.
    let charge = Charge { cost: afresh(charge.cost), ..charge };
    if case.rank().has_share() {
        total.share().take(charge.one_part_in(SHARE));
    }
    if on_trial {
        total.trial().take(charge.one_part_in(TRIAL));
    }
    true
}

/// Lets one more suspect in on trial, because a newcomer has finished its handshake.
#[inline(always)]
pub fn extend_trial(arrival: &Arrival, scoped: &ScopedLimit) {
    let charge = arrival.charge(&scoped.limit.rate, 0).one_part_in(TRIAL);
    if let Some(total) = Total::of(arrival, scoped)
        && total.trial().owes(charge) > 0
    {
        total.trial().refund(charge);
    }
}
