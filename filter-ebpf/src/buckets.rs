//! The table of buckets for sources and subnets. See [`filter_common::bucket`].

use filter_common::{
    address::{Address, Family},
    branchless::{min, opaque},
    bucket::{self, REFUSED, WAYS, Way},
    limit::{Charge, EPOCH_MASK, bucket_time},
    sample::Forgetful,
};

use crate::{
    maps,
    meter::Meter,
    settings::BUCKETS_MASK,
    tallies,
    word::{Word, afresh, words},
};

/// Where one prefix's buckets are. They lie side by side, so that they share a page of memory.
#[derive(Clone, Copy)]
pub struct Buckets(u64);

/// One prefix's bucket for one limit, which may not be in the table yet.
pub struct Bucket {
    set: &'static [Word; WAYS * 2],
    key: u64,
}

/// A way, and the key that was seen in it.
pub struct Held {
    key: &'static Word,
    seen: u64,
    pub meter: Meter,
}

impl Held {
    #[inline(always)]
    fn new(key: &'static Word, seen: u64, full_at: &'static Word) -> Self {
        Self { key, seen, meter: Meter { full_at, epoch: seen & EPOCH_MASK } }
    }

    #[inline(always)]
    pub fn has_refused(&self) -> bool {
        self.seen & REFUSED != 0
    }

    /// Marks the way as a flooder's, which is the only write that refusals cause.
    #[inline(always)]
    pub fn note(&self, admitted: bool) -> bool {
        if !admitted && !self.has_refused() {
            core::hint::cold_path();
            self.key.compare_and_swap(self.seen, self.seen | REFUSED);
        }
        admitted
    }
}

impl Buckets {
    #[inline(always)]
    pub fn new(salt: u64, family: Family, prefix: Address, now_ns: u64) -> Self {
        Self(bucket::place(salt, family, prefix, now_ns))
    }

    #[inline(always)]
    pub fn nth(self, nth: u32, salt: u64, scale: u32) -> Option<Bucket> {
        Some(Bucket { set: self.set(nth)?, key: bucket::key(self.0 ^ salt, scale) })
    }

    /// Starts loading a cache line.
    #[inline(always)]
    pub fn touch(self, nth: u32) {
        self.set(nth).map(|set| set[0].load());
    }

    #[inline(always)]
    fn set(self, nth: u32) -> Option<&'static [Word; WAYS * 2]> {
        words(&maps::BUCKETS, (self.0 as u32).wrapping_add(nth) & BUCKETS_MASK.load())
    }
}

impl Bucket {
    #[inline(always)]
    pub fn find(&self) -> Option<Held> {
        // Jumps beat arithmetic here: a flooder is in the same way every time.
        for [key, full_at] in self.set.as_chunks().0 {
            let seen = key.load();
            if bucket::is_key(seen, self.key) {
                return Some(Held::new(key, seen, full_at));
            }
        }
        None
    }

    /// Returns `None` if another source took the new way in the same instant.
    #[inline(always)]
    pub fn find_or_claim(&self, now_ns: u64) -> Option<Held> {
        match self.find() {
            None => self.claim(now_ns),
            found => found,
        }
    }

    /// Takes over the way that is worth least, unless the key has turned up meanwhile.
    #[inline(always)]
    fn claim(&self, now_ns: u64) -> Option<Held> {
        let mut least = u64::MAX >> 1;
        for (index, [key, full_at]) in (0..).zip(self.set.as_chunks().0) {
            let way = Way { key: key.load(), full_at: full_at.load() };
            if bucket::is_key(way.key, self.key) {
                core::hint::cold_path();
                return Some(Held::new(key, way.key, full_at));
            }
            least = afresh(min(least, way.worth(bucket_time(now_ns)) * WAYS as u64 + index));
        }
        tallies::estimate_eviction(Forgetful::Buckets, self.key, || least >= WAYS as u64);
        let first = (opaque(least) as usize % WAYS) * 2;
        let (key, full_at) = (&self.set[first], &self.set[first + 1]);
        let mut seen = key.load();
        if !bucket::is_key(seen, self.key) {
            let claimed = bucket::successor(seen, self.key);
            let before = key.compare_and_swap(seen, claimed);
            seen = if before == seen { claimed } else { before };
        }
        bucket::is_key(seen, self.key).then(|| Held::new(key, seen, full_at))
    }

    #[inline(always)]
    pub fn admits(&self, charge: Charge) -> bool {
        self.find().is_none_or(|way| way.note(way.meter.admits(charge)))
    }

    /// A source that loses its new way passes, as it would with a full bucket.
    #[inline(always)]
    pub fn take(&self, charge: Charge, now_ns: u64) -> bool {
        self.find_or_claim(now_ns).is_none_or(|way| way.note(way.meter.take(charge)))
    }

    #[inline(always)]
    pub fn refund(&self, charge: Charge) {
        if let Some(way) = self.find() {
            way.meter.refund(charge);
        }
    }
}
