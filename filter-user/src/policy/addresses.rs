//! The addresses that a rule or `proxies` names.

use std::{collections::BTreeMap, sync::Arc};

use filter_common::address::Family;
use serde::{Serialize, Serializer};

use super::{Feed, Location};
use crate::{
    lists::Contents,
    range::{AddressRange, Union},
};

/// The addresses of each location. They are empty until the `[geo]` files have been read.
pub type Located = BTreeMap<Location, Arc<Contents>>;

/// Ranges, and feeds by their names. Both are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    pub ranges: Vec<AddressRange>,
    pub feeds: Vec<String>,
    pub locations: Located,
}

impl Addresses {
    /// Whether nothing is named. A feed that has no addresses still counts.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.are_all_written()
    }

    /// Whether `ranges` has all of them.
    pub(crate) fn are_all_written(&self) -> bool {
        self.feeds.is_empty() && self.locations.is_empty()
    }

    pub fn overlaps(&self, range: AddressRange, feeds: &[Feed]) -> bool {
        self.ranges.iter().any(|own| own.overlaps(range))
            || self.named(feeds).any(|it| it.overlaps(range))
    }

    pub fn union(&self, family: Family, feeds: &[Feed]) -> Union {
        let own = self.ranges.iter().filter(|it| it.family() == family).map(|it| it.span());
        own.chain(self.named(feeds).flat_map(|it| it.spans_from(family, 0))).collect()
    }

    fn named<'a>(&'a self, feeds: &'a [Feed]) -> impl Iterator<Item = &'a Arc<Contents>> {
        let feeds = feeds.iter().filter(|feed| self.feeds.contains(&feed.name));
        feeds.map(|feed| &feed.contents).chain(self.locations.values())
    }
}

impl Serialize for Addresses {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let ranges = self.ranges.iter().map(ToString::to_string);
        let feeds = self.feeds.iter().map(|name| format!("@{name}"));
        to.collect_seq(ranges.chain(feeds).chain(self.locations.keys().map(ToString::to_string)))
    }
}
