//! The keys that list addresses, feeds by their `@name`s, and locations.

use std::sync::Arc;

use anyhow::Result;
use filter_common::nat64::MAX_PREFIXES;
use toml::Spanned;

use super::{
    Reader,
    keys::{Key, Member},
    sorted,
};
use crate::{
    policy::{Addresses, nat64, values::OneOrMany},
    range::AddressRange,
    text::quoted,
};

impl Reader<'_> {
    pub(super) fn addresses(
        &mut self,
        key: &str,
        members: Key<OneOrMany<Member>>,
    ) -> Result<Addresses> {
        let Some(members) = members else { return Ok(Addresses::default()) };
        let (place, mut all) = (members.span(), Addresses::default());
        for member in sorted(members.into_inner().0) {
            match member {
                Member::Range(range, warning) => {
                    all.ranges.push(range);
                    warning.into_iter().for_each(|it| self.warn(&place, key, it));
                }
                Member::Location(location) => {
                    self.check_location(key, &place, location)?;
                    all.locations.insert(location, Arc::default());
                }
                Member::Feed(name) if self.feed_names.contains(&name) => all.feeds.push(name),
                Member::Feed(name) => {
                    let message = format!(
                        "no feed is called {}; add a [[feed]] with that name",
                        quoted(&name)
                    );
                    return Err(self.error(&place, key, message));
                }
            }
        }
        all.ranges.dedup();
        Ok(all)
    }

    pub(super) fn nat64_prefixes(
        &self,
        key: Key<OneOrMany<AddressRange>>,
    ) -> Result<Vec<AddressRange>> {
        let Some(key) = key else { return Ok(vec![nat64::well_known()]) };
        let (place, prefixes) = (key.span(), sorted(key.into_inner().0));
        let message = match prefixes.iter().find(|&&it| nat64::length(it).is_none()) {
            Some(bad) => {
                format!("{bad} is no NAT64 prefix; use an IPv6 /32, /40, /48, /56, /64 or /96")
            }
            None if prefixes.len() > MAX_PREFIXES => {
                format!("the most is {MAX_PREFIXES}; remove some")
            }
            None => return Ok(prefixes),
        };
        Err(self.error(&place, "nat64-prefixes", message))
    }

    /// For `allow` and `block`, to which a feed adds by its own action.
    pub(super) fn ranges(
        &mut self,
        key: &str,
        members: Key<OneOrMany<Member>>,
    ) -> Result<Vec<AddressRange>> {
        let place = members.as_ref().map(Spanned::span).unwrap_or_default();
        let Addresses { ranges, feeds, .. } = self.addresses(key, members)?;
        match feeds.first() {
            None => Ok(ranges),
            Some(name) => {
                let message = format!("remove `@{name}`, and give that feed action = \"{key}\"");
                Err(self.error(&place, key, message))
            }
        }
    }
}
