//! The state of each limit that all sources share. See [`filter_common::rank`].

use filter_common::{
    flow::flow_time,
    generation::Generation,
    limit::{Charge, Limit, bucket_time, era},
    table::Table,
};

use super::token_bucket::TokenBucket;
use crate::platform::{HalfWord, Tables, Word};

pub struct Total<'a> {
    pub bucket: TokenBucket<'a>,
    /// What first-time clients have had. They are owed tokens for as long as it admits.
    pub share: TokenBucket<'a>,
    /// All SYNs, admitted or not. It holds two bursts, and more than one is pressure.
    pub demand: TokenBucket<'a>,
    /// The suspects admitted under pressure, less the handshakes that newcomers finished.
    pub trial: TokenBucket<'a>,
    /// In flow time.
    pub refusal_until: &'a HalfWord,
    pub senior_until: &'a HalfWord,
    pub junior_until: &'a HalfWord,
    pub session_until: &'a HalfWord,
    /// The last time that there was no pressure.
    pub calm_at: &'a HalfWord,
}

impl<'a> Total<'a> {
    /// A changed limit starts full, like any other.
    pub fn of(
        tables: Tables<'a>,
        generation: &Generation,
        limit: &Limit,
        now_ns: u64,
    ) -> Option<Self> {
        let words @ [owner, buckets @ .., _, _, _] =
            tables.words::<8>(Table::Totals, generation.outcome(limit.refusal).counter.into())?;
        let (total, identity) = (Self::in_words(words), limit.salt ^ era(now_ns));
        if owner.load() != identity {
            core::hint::cold_path();
            buckets.iter().for_each(|full_at| full_at.store(bucket_time(now_ns)));
            // The refusal stays, as one that is past, so that a flood's sources stay junior.
            total.refusal_until.update(total.refusal_until.load().min(flow_time(now_ns)));
            total.senior_until.update(0);
            total.junior_until.update(0);
            total.session_until.update(0);
            owner.store(identity);
        }
        Some(total)
    }

    pub fn in_words([_, buckets @ .., refusal, users, calm]: &'a [Word; 8]) -> Self {
        let ([refusal_until, session_until], [senior_until, junior_until], [calm_at, _]) =
            (refusal.halves(), users.halves(), calm.halves());
        let [bucket, share, demand, trial] = buckets.each_ref().map(TokenBucket::alone);
        Self {
            bucket,
            share,
            demand,
            trial,
            refusal_until,
            senior_until,
            junior_until,
            session_until,
            calm_at,
        }
    }

    /// Lets one more suspect in on trial, because a newcomer has finished its handshake.
    pub fn extend_trial(&self, charge: Charge) {
        if self.trial.owes(charge) > 0 {
            self.trial.refund(charge);
        }
    }
}
