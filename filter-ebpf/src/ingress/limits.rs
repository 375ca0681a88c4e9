//! Step 6, second half: the rule's per-source buckets. See [`filter_common::bucket`].

use filter_common::{
    address::Family,
    branchless::{min, opaque},
    bucket::{self, REFUSED, WAYS, Way},
    generation::{Limit, Rule},
    hash::{absorb, mix},
    limit::{EPOCH_MASK, bucket_time, era},
    verdict::Decision,
};

use super::{Arrival, out_of_line};
use crate::{
    maps,
    meter::{Charge, Meter},
    parse::Role,
    settings::BUCKETS_MASK,
    word::{Word, words},
};

/// Charges every bucket that the packet meets, or none and returns the refusal.
#[inline(always)]
pub fn charge(arrival: &Arrival, rule: &Rule, overdraft: u64) -> Option<Decision> {
    let is_syn = arrival.packet.role == Role::Syn;
    let in_use = usize::from(if is_syn { rule.limits_in_use[1] } else { rule.limits_in_use[0] });

    if in_use == 0 {
        return None;
    }
    // The loops stay loops: unrolled, they would not fit the stack.
    let limit = |index: usize| rule.limits.get(opaque(index as u64) as usize);

    // The first bucket needs no pass of its own, since `take` looks before it charges.
    for limit in (1..in_use).map_while(limit) {
        if !Bucket::of(arrival, rule, limit, overdraft)?.admits() {
            return Some(limit.refusal);
        }
    }
    let (mut next, mut index) = (&rule.limits[0], 0);
    while Bucket::of(arrival, rule, next, overdraft)?.take(arrival.now_ns) {
        index += 1;
        if index >= in_use {
            return None;
        }
        next = limit(index)?;
    }
    if index > 0 {
        refund(arrival, next.refusal.0.into());
    }
    Some(next.refusal)
}

out_of_line! {
    /// Undoes a rule's limits before the one that refused, whose last tokens another CPU took.
    fn refund(arrival, refusal) -> u32 {
        let refusal = Decision(refusal as u32);
        let rule = arrival.generation.rule(refusal.rule());
        for limit in rule.limits.iter().take_while(|limit| limit.refusal != refusal) {
            if let Some(bucket) = Bucket::of(arrival, rule, limit, 0)
                && let Some(way) = bucket.find()
            {
                way.meter.refund(bucket.charge);
            }
        }
        0
    }
}

/// One source's bucket for one limit, which may not be in the table yet.
struct Bucket {
    set: &'static [Word; WAYS * 2],
    key: u64,
    charge: Charge,
}

/// A way, and the key that was seen in it.
struct Held {
    key: &'static Word,
    seen: u64,
    meter: Meter,
}

impl Held {
    /// Marks the way as a flooder's, which is the only write that refusals cause.
    #[inline(always)]
    fn note(&self, admitted: bool) -> bool {
        if !admitted && self.seen & REFUSED == 0 {
            core::hint::cold_path();
            self.key.compare_and_swap(self.seen, self.seen | REFUSED);
        }
        admitted
    }
}

impl Bucket {
    #[inline(always)]
    fn of(arrival: &Arrival, rule: &Rule, limit: &Limit, overdraft: u64) -> Option<Self> {
        let packet = &arrival.packet;
        let source = packet.source.masked(if packet.family == Family::V4 {
            rule.source_mask[0]
        } else {
            rule.source_mask[1]
        });
        let hash = mix(absorb(limit.salt ^ era(arrival.now_ns), packet.family, source));
        let length = packet.length.min(u16::MAX.into()) as u16;
        Some(Self {
            set: words(&maps::BUCKETS, hash as u32 & BUCKETS_MASK.load())?,
            key: bucket::key(hash, limit.scale),
            charge: Charge::new(&limit.rate, length, overdraft, arrival.now_ns),
        })
    }

    #[inline(always)]
    fn way(&self, index: u64) -> Held {
        let first = (opaque(index) as usize % WAYS) * 2;
        let (key, full_at) = (&self.set[first], &self.set[first + 1]);
        let seen = key.load();
        Held { key, seen, meter: Meter { full_at, epoch: seen & EPOCH_MASK } }
    }

    #[inline(always)]
    fn find(&self) -> Option<Held> {
        // Jumps beat arithmetic here: a flooder is in the same way every time.
        for [key, full_at] in self.set.as_chunks().0 {
            let seen = key.load();
            if bucket::is_key(seen, self.key) {
                return Some(Held {
                    key,
                    seen,
                    meter: Meter { full_at, epoch: seen & EPOCH_MASK },
                });
            }
        }
        None
    }

    /// Takes over the way that is worth least, unless the key has turned up meanwhile.
    #[inline(always)]
    fn claim(&self, now_ns: u64) -> Option<Held> {
        let rank = |index: usize| {
            let way =
                Way { key: self.set[index * 2].load(), full_at: self.set[index * 2 + 1].load() };
            let worth = if bucket::is_key(way.key, self.key) {
                0
            } else {
                way.worth(bucket_time(now_ns)) + 1
            };
            worth * WAYS as u64 + index as u64
        };
        let mut way = self.way(min(min(rank(0), rank(1)), min(rank(2), rank(3))));
        if !bucket::is_key(way.seen, self.key) {
            let claimed = bucket::successor(way.seen, self.key);
            let before = way.key.compare_and_swap(way.seen, claimed);
            way.seen = if before == way.seen { claimed } else { before };
            way.meter.epoch = way.seen & EPOCH_MASK;
        }
        bucket::is_key(way.seen, self.key).then_some(way)
    }

    #[inline(always)]
    fn admits(&self) -> bool {
        self.find().is_none_or(|way| way.note(way.meter.admits(self.charge)))
    }

    /// A source that loses its new way to another in the same instant passes, as it would with a
    /// full bucket.
    #[inline(always)]
    fn take(&self, now_ns: u64) -> bool {
        let way = match self.find() {
            None => self.claim(now_ns),
            found => found,
        };
        way.is_none_or(|way| way.note(way.meter.take(self.charge)))
    }
}
