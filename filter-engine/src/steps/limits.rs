//! Plain limits: those of a rule that limits each source and does nothing more.

use filter_common::{
    address::{Address, Family},
    branchless::{at, opaque},
    generation::Rule,
    limit::{Limit, LimitSet, Size},
    verdict::Decision,
};

use super::context::Context;
use crate::{
    parse::Role,
    platform::{Tables, Xdp, subprogram},
    tables::{
        buckets::PrefixBuckets,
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

    fn meet(&self, tables: Tables, place: PrefixBuckets, limit: &Limit, pass: Pass) -> bool {
        let charge = limit.charge(self.size, self.is_follower, self.time_ns);
        place.nth(tables, 0, 0, limit.scale).is_none_or(|bucket| bucket.meet(pass, charge))
    }
}

/// Charges every bucket that the packet meets, or none and returns the refusal.
pub fn charge(cx: &Context, rule: &Rule, is_follower: bool) -> Option<Decision> {
    let request = Request::new(cx, rule, is_follower);
    match request.limits {
        LimitSet::FIRST => {
            let only = &rule.limits[0];
            (!request.meet(cx.tables(), request.place(rule, only), only, Pass::Take))
                .then_some(only.refusal)
        }
        LimitSet::NONE => None,
        _ => charge_several(cx.xdp, rule, &{ request }),
    }
}

subprogram!(
    fn charge_several(xdp: Xdp, rule: &Rule, request: &Request) -> Option<Decision> {
        // Begun together, the cache misses overlap.
        let mut places = [PrefixBuckets::default(); MOST + 1];
        for index in (0..MOST).filter(|&it| request.limits.contains(it as u8)) {
            places[index] = request.place(rule, &rule.limits[index]);
            places[index].prefetch(xdp.tables(), 0);
        }
        let meet = |index: u8, pass| {
            let place = *at(&places, index.into());
            limit(rule, index).is_none_or(|limit| request.meet(xdp.tables(), place, limit, pass))
        };
        // The first bucket needs no look, since its refusal leaves nothing to refund.
        let refusing = look_at_all::<MOST>(request.limits.without(LimitSet::FIRST), meet)
            .and_then(|()| take_from_all::<MOST>(request.limits, meet));
        Some(limit(rule, refusing.err()?)?.refusal)
    }
);

pub fn limit(rule: &Rule, index: u8) -> Option<&Limit> {
    rule.limits.get(opaque(index.into()) as usize)
}
