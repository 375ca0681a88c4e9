//! The table of buckets for sources, subnets and server names. See [`filter_common::bucket`].

use filter_common::{
    address::{Address, Family},
    branchless::{min, opaque},
    bucket::{self, REFUSED, WAYS, Way},
    limit::{Charge, EPOCH_MASK},
    table::Table,
};

use super::token_bucket::{Pass, TokenBucket};
use crate::platform::{Tables, Word, unoptimised};

/// Where one prefix's buckets are. They lie side by side, so that they share a page of memory.
#[derive(Clone, Copy)]
pub struct PrefixBuckets(pub u64);

impl PrefixBuckets {
    pub fn new(salt: u64, family: Family, prefix: Address, now_ns: u64) -> Self {
        Self(bucket::hash(salt, family, prefix, now_ns))
    }

    pub fn nth(self, tables: Tables<'_>, nth: u16, salt: u64, scale: u32) -> Option<BucketKey<'_>> {
        let set = tables.words(Table::Buckets, self.0.wrapping_add(nth.into()))?;
        Some(BucketKey { tables, set, key: bucket::key(self.0 ^ salt, scale) })
    }

    /// Starts loading a cache line.
    pub fn prefetch(self, tables: Tables, nth: u16) {
        self.nth(tables, nth, 0, 0).map(|bucket| bucket.set[0].load());
    }
}

/// One prefix's bucket for one limit, which may not be in the table yet.
pub struct BucketKey<'a> {
    tables: Tables<'a>,
    set: &'a [Word; WAYS * 2],
    key: u64,
}

impl<'a> BucketKey<'a> {
    /// A bucket that is not in the table is full. So is one that loses its new way in a race.
    pub fn meet(&self, pass: Pass, charge: Charge) -> bool {
        self.find_for(pass, charge.now).is_none_or(|bucket| bucket.meet(pass, charge))
    }

    /// Only taking tokens adds a bucket to the table. `now` is bucket time.
    pub fn find_for(&self, pass: Pass, now: u64) -> Option<Bucket<'a>> {
        self.find_counting(pass, now, || ())
    }

    /// The same, with a call to `count_new` for a bucket that it adds.
    pub fn find_counting(
        &self,
        pass: Pass,
        now: u64,
        count_new: impl FnOnce(),
    ) -> Option<Bucket<'a>> {
        match self.find() {
            None if pass == Pass::Take => {
                count_new();
                self.claim(now)
            }
            found => found,
        }
    }

    pub fn find(&self) -> Option<Bucket<'a>> {
        // Jumps beat arithmetic here: a flooder is in the same way every time.
        for [key, full_at] in self.set.as_chunks().0 {
            let seen = key.load();
            if bucket::is_key(seen, self.key) {
                return Some(Bucket::new(key, seen, full_at));
            }
        }
        None
    }

    /// Takes over the way that is worth least, unless the key has turned up meanwhile. Returns
    /// `None` if another source took that way in the same instant.
    fn claim(&self, now: u64) -> Option<Bucket<'a>> {
        let mut least = u64::MAX >> 1;
        for (index, [key, full_at]) in (0..).zip(self.set.as_chunks().0) {
            let way = Way { key: key.load(), full_at: full_at.load() };
            if bucket::is_key(way.key, self.key) {
                core::hint::cold_path();
                return Some(Bucket::new(key, way.key, full_at));
            }
            least = unoptimised(min(least, way.worth(now) * WAYS as u64 + index));
        }
        self.tables.estimate_eviction(Table::Buckets, self.key, || least >= WAYS as u64);
        let first = (opaque(least) as usize % WAYS) * 2;
        let (key, full_at) = (&self.set[first], &self.set[first + 1]);
        let mut seen = key.load();
        if !bucket::is_key(seen, self.key) {
            let claimed = bucket::successor(seen, self.key);
            let before = key.compare_and_swap(seen, claimed);
            seen = if before == seen { claimed } else { before };
        }
        bucket::is_key(seen, self.key).then(|| Bucket::new(key, seen, full_at))
    }
}

/// A way of the table, and the key that was seen in it.
pub struct Bucket<'a> {
    key: &'a Word,
    seen: u64,
    pub tokens: TokenBucket<'a>,
}

impl<'a> Bucket<'a> {
    fn new(key: &'a Word, seen: u64, full_at: &'a Word) -> Self {
        Self { key, seen, tokens: TokenBucket { full_at, epoch: seen & EPOCH_MASK } }
    }

    pub fn has_refused(&self) -> bool {
        self.seen & REFUSED != 0
    }

    /// A first refusal marks the way as a flooder's, which is the only write that refusals cause.
    pub fn meet(&self, pass: Pass, charge: Charge) -> bool {
        let admitted = self.tokens.meet(pass, charge);
        if !admitted && !self.has_refused() {
            core::hint::cold_path();
            self.key.replace(self.seen, self.seen | REFUSED);
        }
        admitted
    }
}
