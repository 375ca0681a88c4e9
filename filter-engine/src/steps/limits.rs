//! Plain limits: those of a rule that limits each source and does nothing more.

use filter_common::{
    address::{Address, Family},
    branchless::opaque,
    generation::Rule,
    limit::{Limit, LimitSet, Size},
    verdict::Decision,
};

use super::context::Context;
use crate::{
    platform::{Tables, Xdp, subprogram},
    tables::{
        buckets::{BucketKey, PrefixBuckets},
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
        Self {
            source,
            time_ns: packet.time_ns,
            size: packet.size(),
            limits: if packet.is_syn() { rule.plain_limits[1] } else { rule.plain_limits[0] },
            family,
            is_follower,
        }
    }

    pub fn bucket<'a>(
        &self,
        tables: Tables<'a>,
        rule: &Rule,
        limit: &Limit,
    ) -> Option<BucketKey<'a>> {
        let prefix = self.source.masked(self.family, &rule.source_mask);
        PrefixBuckets::new(limit.salt, self.family, prefix, self.time_ns).nth(
            tables,
            0,
            0,
            limit.scale,
        )
    }

    fn meet(&self, tables: Tables, rule: &Rule, limit: &Limit, pass: Pass) -> bool {
        let charge = limit.charge(self.size, self.is_follower, self.time_ns);
        self.bucket(tables, rule, limit).is_none_or(|bucket| bucket.meet(pass, charge))
    }
}

/// Charges every bucket that the packet meets, or none and returns the refusal.
pub fn charge(cx: &Context, rule: &Rule, is_follower: bool) -> Option<Decision> {
    let request = Request::new(cx, rule, is_follower);
    match request.limits {
        LimitSet::FIRST => {
            let only = &rule.limits[0];
            (!request.meet(cx.tables(), rule, only, Pass::Take)).then_some(only.refusal)
        }
        LimitSet::NONE => None,
        _ => charge_several(cx.xdp, rule, &{ request }),
    }
}

subprogram!(
    fn charge_several(xdp: Xdp, rule: &Rule, request: &Request) -> Option<Decision> {
        let meet = |index, pass| {
            limit(rule, index).is_none_or(|limit| request.meet(xdp.tables(), rule, limit, pass))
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
