//! The state of each limit that all sources share. See [`filter_common::rank`].

use filter_common::{
    address::{Address, Family},
    branchless::min,
    flow::flow_time,
    generation::Generation,
    hash::{absorb, mix},
    limit::{Charge, Limit, bucket_time, era},
    rank::PRESSURE_MEMORY,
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
        let words =
            tables.words::<8>(Table::Totals, generation.outcome(limit.refusal).counter.into())?;
        let (total, identity) = (Self::in_words(words), limit.salt ^ era(now_ns));
        if words[0].load() != identity {
            core::hint::cold_path();
            // The refusal stays, as one that is past, so that a flood's sources stay junior.
            total.refusal_until.update(total.refusal_until.load().min(flow_time(now_ns)));
            Self::hand_over(words, identity, now_ns);
        }
        Some(total)
    }

    fn hand_over(
        words @ [owner, buckets @ .., _, _, _]: &'a [Word; 8],
        identity: u64,
        now_ns: u64,
    ) {
        let total = Self::in_words(words);
        buckets.iter().for_each(|full_at| full_at.store(bucket_time(now_ns)));
        total.senior_until.update(0);
        total.junior_until.update(0);
        total.session_until.update(0);
        owner.store(identity);
    }

    /// A destination's, by the index that its [`DestinationKey`] gave.
    pub fn at(tables: Tables<'a>, index: u32) -> Option<Self> {
        words_at(tables, index).map(Self::in_words)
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

    /// A sum that changes with any of its state.
    pub(crate) fn levels(&self) -> u64 {
        let buckets =
            [self.bucket, self.share, self.demand, self.trial].map(|it| it.full_at.load());
        let times = [
            self.refusal_until,
            self.senior_until,
            self.junior_until,
            self.session_until,
            self.calm_at,
        ];
        let sum = buckets.into_iter().fold(0, u64::wrapping_add);
        times.into_iter().fold(sum, |sum, it| sum.wrapping_add(it.load().into()))
    }

    /// Lets one more suspect in on trial, because a newcomer has finished its handshake.
    pub fn extend_trial(&self, charge: Charge) {
        if self.trial.owes(charge) > 0 {
            self.trial.refund(charge);
        }
    }
}

/// One destination's total at one limit. Its hash leads to a few ways of the table.
#[derive(Clone, Copy)]
pub struct DestinationKey<'a> {
    tables: Tables<'a>,
    hash: u64,
}

impl<'a> DestinationKey<'a> {
    const WAYS: u32 = 4;

    pub fn new(
        tables: Tables<'a>,
        limit: &Limit,
        family: Family,
        prefix: Address,
        now_ns: u64,
    ) -> Self {
        Self { tables, hash: mix(absorb(limit.salt ^ era(now_ns), family, prefix)) }
    }

    fn find(self) -> Option<u32> {
        self.ways()
            .find(|&index| words_at(self.tables, index).is_some_and(|it| it[0].load() == self.hash))
    }

    /// Its index in the table. A new destination replaces the longest unused, and one under pressure only if all are.
    /// So a flood across many addresses does not free the one that is held.
    pub fn find_or_insert(self, now_ns: u64) -> u32 {
        self.find().unwrap_or_else(|| {
            let mut least = u64::MAX >> 1;
            for way in 0..Self::WAYS {
                let Some(total) = Total::at(self.tables, self.hash as u32 ^ way) else { continue };
                let (refusal, calm) = (total.refusal_until.load(), total.calm_at.load());
                let age_order = if refusal + PRESSURE_MEMORY > flow_time(now_ns) {
                    1 << 32 | u64::from(refusal)
                } else {
                    calm.into()
                };
                least = min(least, age_order * u64::from(Self::WAYS) + u64::from(way));
            }
            let index = self.hash as u32 ^ (least as u32 % Self::WAYS);
            if let Some(words) = words_at(self.tables, index) {
                let total = Total::in_words(words);
                total.refusal_until.update(0);
                total.calm_at.update(flow_time(now_ns));
                Total::hand_over(words, self.hash, now_ns);
            }
            index
        })
    }

    fn ways(self) -> impl Iterator<Item = u32> {
        (0..Self::WAYS).map(move |way| self.hash as u32 ^ way)
    }
}

fn words_at(tables: Tables<'_>, index: u32) -> Option<&[Word; 8]> {
    tables.words(Table::DestinationTotals, index.into())
}
