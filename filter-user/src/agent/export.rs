//! `block list --format`: the addresses that a list comes to, for a balancer to apply.

use std::time::SystemTime;

use anyhow::Result;
use filter_common::address::Family;

use super::lists::Lists;
use crate::{
    control::Export,
    lists::{List, private},
    policy::{Feed, Mode, Policy},
    range::{AddressRange, Union},
};

/// Sorted and merged. What the filter would never block is left out of the block list.
pub fn ranges(lists: &Lists, request: &Export) -> Result<Vec<AddressRange>> {
    let (policy, store) = (&lists.active().policy, lists.database.get()?);
    let (mut allowed, mut blocked) = (policy.allow.clone(), policy.block.clone());
    for all in AddressRange::EVERYWHERE {
        store.overlapping(all, None, |it| {
            (if it.list == List::Allow { &mut allowed } else { &mut blocked }).push(it.range);
        })?;
    }
    blocked.extend(banned(lists)?);

    let mut ranges = Vec::new();
    for family in Family::ALL {
        let of_feeds = |list, with_all: bool| {
            let feeds = policy.feeds.iter().filter(move |it| {
                it.action.list() == Some(list) && !it.observes() && (with_all || it.is_crowdsec())
            });
            feeds.flat_map(move |it| in_force(it, policy, family).spans().to_vec())
        };
        let whole = |list, own: &[AddressRange], with_feeds| -> Union {
            let own = own.iter().filter(|it| it.family() == family).map(|it| it.span());
            own.chain(of_feeds(list, with_feeds)).collect()
        };
        let union = match request.list {
            List::Allow => whole(List::Allow, &allowed, request.with_feeds),
            List::Block => whole(List::Block, &blocked, request.with_feeds)
                .without(&whole(List::Allow, &allowed, true))
                .without(&policy.proxies.union(family, &policy.feeds)),
        };
        ranges.extend(union.spans().iter().map(|&it| AddressRange::from_span(family, it)));
    }
    Ok(ranges)
}

/// The bans of rules that enforce.
fn banned(lists: &Lists) -> Result<Vec<AddressRange>> {
    lists.publisher.with_filter(|filter, policy| {
        let enforces =
            |name: &str| policy.rules.iter().any(|it| it.name == name && it.mode == Mode::Enforce);
        let bans = filter.bans(policy)?.into_iter();
        Ok(bans
            .filter(|it| it.until > SystemTime::now() && enforces(&it.rule))
            .map(|it| it.source)
            .collect())
    })
}

/// A feed's addresses without those that no feed may block. `Layers::class` in `tables/feeds.rs`
/// leaves the same ones out for the kernel.
fn in_force(feed: &Feed, policy: &Policy, family: Family) -> Union {
    let spared = policy.spared.iter().filter(|_| feed.action.list() == Some(List::Block));
    let private = private::RANGES.iter().filter(|_| feed.leaves_private_out());
    let all: Union = feed.contents.spans_from(family, 0).collect();
    all.without(&Union::of_family(spared.chain(private), family))
}
