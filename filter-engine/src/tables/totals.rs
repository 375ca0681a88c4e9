//! The state of each limit that all sources share. See [`filter_common::rank`].

use filter_common::{
    generation::Generation,
    limit::{Limit, bucket_time, era},
    table::Table,
};

use super::token_bucket::TokenBucket;
use crate::platform::{Tables, Word};

pub struct Total<'a> {
    pub bucket: TokenBucket<'a>,
    /// What first-time clients have had. They are owed tokens for as long as it admits.
    pub share: TokenBucket<'a>,
    /// All SYNs, admitted or not. It holds two bursts, and more than one is pressure.
    pub demand: TokenBucket<'a>,
    /// The suspects admitted under pressure, less the handshakes that newcomers finished.
    pub trial: TokenBucket<'a>,
    /// In flow time.
    pub refusal_until: &'a Word,
    pub proven_until: &'a Word,
}

impl<'a> Total<'a> {
    /// A changed limit starts full, like any other.
    pub fn of(
        tables: Tables<'a>,
        generation: &Generation,
        limit: &Limit,
        now_ns: u64,
    ) -> Option<Self> {
        let [owner, buckets @ .., refusal_until, proven_until, _] =
            tables.words::<8>(Table::Totals, generation.outcome(limit.refusal).counter.into())?;
        let identity = limit.salt ^ era(now_ns);
        if owner.load() != identity {
            core::hint::cold_path();
            buckets.iter().for_each(|full_at| full_at.store(bucket_time(now_ns)));
            refusal_until.store(0);
            proven_until.store(0);
            owner.store(identity);
        }
        let [bucket, share, demand, trial] = buckets.each_ref().map(TokenBucket::alone);
        Some(Self { bucket, share, demand, trial, refusal_until, proven_until })
    }
}
