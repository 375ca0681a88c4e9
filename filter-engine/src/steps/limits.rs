//! Plain limits: those of a rule that limits each source and does nothing more. They are exact but
//! under [churn](filter_common::churn).

use core::cell::Cell;

use filter_common::{
    address::{Address, Family},
    branchless::{forgotten, less, opaque},
    generation::Rule,
    limit::{Charge, Limit, LimitSet, Size, bucket_time},
    verdict::Decision,
};

use super::context::Context;
use crate::{
    parse::Role,
    platform::{Tables, Xdp, subprogram},
    tables::{
        buckets::{Bucket, PrefixBuckets},
        churn::{self, Source},
        token_bucket::{Pass, look_at_all, take_from_all},
    },
};

/// Packets, bytes and connections.
const MOST: usize = 3;

/// What plain limits need to know of a packet. Passing it on is cheaper than parsing again.
#[derive(Clone, Copy)]
pub struct Request {
    source: Address,
    time_ns: u64,
    size: Size,
    /// Those that it meets.
    pub limits: LimitSet,
    family: Family,
    is_follower: bool,
}

impl Request {
    pub fn new(cx: &Context, rule: &Rule, is_follower: bool) -> Self {
        let (packet, (family, source)) = (cx.packet, cx.packet.sender());
        let [for_most, for_opening] = rule.plain_limits;
        let opens = packet.is_syn()
            || (packet.role == Role::Datagram && for_most != for_opening && cx.opens_connection());
        Self {
            source,
            time_ns: packet.time_ns,
            size: packet.size(),
            limits: if opens { for_opening } else { for_most },
            family,
            is_follower,
        }
    }

    pub fn place(&self, rule: &Rule, limit: &Limit) -> PrefixBuckets {
        let prefix = self.source.masked(self.family, &rule.source_mask);
        PrefixBuckets::new(limit.salt, self.family, prefix, self.time_ns)
    }

    fn charge(&self, limit: &Limit) -> Charge {
        limit.charge(self.size, self.is_follower, self.time_ns)
    }

    /// For sample and hold, a source is known by the place of the rule's first limit.
    fn source<'a>(&self, tables: Tables<'a>, first: PrefixBuckets) -> Source<'a> {
        Source { tables, hash: first.0, now_ns: self.time_ns }
    }
}

/// Charges every bucket that the packet meets, or none and returns the refusal.
pub fn charge(cx: &Context, rule: &Rule, is_follower: bool) -> Option<Decision> {
    let (request, first) = (Request::new(cx, rule, is_follower), &rule.limits[0]);
    if request.limits == LimitSet::NONE {
        return None;
    }
    let place = request.place(rule, first);
    let source = request.source(cx.tables(), place);
    let weight = source.weight()?;
    if request.limits == LimitSet::FIRST
        && weight == 0
        && let Some(bucket) = place.nth(cx.tables(), 0, 0, first.scale)?.find()
    {
        let is_admitted = bucket.meet(Pass::Take, request.charge(first));
        // A flooder is tracked in peace too, so that churn gives it nothing. Its refusals after the
        // first change no debt, and so need no work.
        if is_admitted == bucket.has_refused() {
            source.track(first.rate.depth());
        }
        return (!is_admitted).then_some(first.refusal);
    }
    charge_any(cx.xdp, rule, &{ request }, weight)
}

subprogram!(
    /// The same for several limits, a bucket that is not in the table, or churn. `weight` is the
    /// packet's [`Source::weight`].
    fn charge_any(xdp: Xdp, rule: &Rule, request: &Request, weight: u32) -> Option<Decision> {
        let place = |limit: &Limit| request.place(rule, limit);
        // Begun together, the cache misses overlap.
        for index in (0..MOST).filter(|&it| request.limits.contains(it as u8)) {
            place(&rule.limits[index]).prefetch(xdp.tables(), 0);
        }
        // If the verifier knew these, it would check the rest again for each value.
        let (debt, made) = (&Cell::new(forgotten(0)), &Cell::new(forgotten(0)));
        let meet = |index: u8, pass| {
            let Some(limit) = limit(rule, index) else { return true };
            let (now, count) = (bucket_time(request.time_ns), || made.set(forgotten(1)));
            let key = place(limit).nth(xdp.tables(), 0, 0, limit.scale);
            let Some(bucket) = key.and_then(|it| it.find_counting(pass, now, count)) else {
                return true;
            };
            let charge = request.charge(limit);
            if pass == Pass::Take {
                // At most twice the largest, with no jump.
                debt.set(debt.get() | tracked_debt(&bucket, charge, weight != 0));
            }
            bucket.meet(pass, charge)
        };
        // The first bucket needs no look, since its refusal leaves nothing to refund.
        let met = look_at_all::<MOST>(request.limits.without(LimitSet::FIRST), meet)
            .and_then(|()| take_from_all::<MOST>(request.limits, meet));
        let refusing = met.err().and_then(|index| limit(rule, index));
        let debt = refusing.map_or(debt.get(), |it| it.rate.depth());
        if debt != 0 {
            request.source(xdp.tables(), place(&rule.limits[0])).track(debt);
        }
        if made.get() != 0 {
            churn::count_new_source(xdp.tables(), weight, request.time_ns);
        }
        Some(refusing?.refusal)
    }
);

/// Before a packet takes its tokens: the debt for which its source is to be tracked, or 0.
fn tracked_debt(bucket: &Bucket, charge: Charge, is_churn: bool) -> u64 {
    let owed = bucket.tokens.owes(charge);
    let is_tracked = u64::from(bucket.has_refused()) | (less(0, owed) & u64::from(is_churn));
    (owed + charge.cost) * opaque(is_tracked)
}

pub fn limit(rule: &Rule, index: u8) -> Option<&Limit> {
    rule.limits.get(opaque(index.into()) as usize)
}
