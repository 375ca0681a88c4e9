//! What the lists and feeds say of an address.

use std::{borrow::Cow, net::IpAddr};

use filter_common::{generation::FIRST_RULE, lists::Class};

use super::{Listing, Ruling, Subject};
use crate::{
    lists::{DEFAULT_TAG, Entry, List},
    policy::Feed,
    samples::{Cause, Decider},
    text::{quoted, timestamp},
};

impl Subject<'_> {
    /// Every list entry and feed that holds the address, or the one that it counts as.
    pub(super) fn listings(&self, [address, client]: [IpAddr; 2], class: &Class) -> Vec<Listing> {
        let policy = self.policy;
        let feed_in = |slot: u16| {
            let index = usize::from(slot).checked_sub(usize::from(FIRST_RULE) + policy.rules.len());
            Some(of_feed(List::Block, policy.feeds.get(index?)?))
        };
        let own = policy
            .listed()
            .filter(|it| it.range.contains(address) || it.range.contains(client))
            .map(|it| Listing { address: Some(it.range), ..bare(it.list) });
        let mut listings: Vec<_> = own.chain(self.entries.iter().map(of_entry)).collect();
        listings.extend(policy.allowing_feed(client).map(|feed| of_feed(List::Allow, feed)));
        listings.extend(feed_in(class.blocking_feed));
        listings.extend(feed_in(class.observing_feed).filter(|_| class.is_proxy == 0));
        listings
    }

    /// `None` unless a feed has decided.
    pub(super) fn by_feed(&self, cause: &Cause, address: Option<IpAddr>) -> Option<Ruling> {
        let Decider::Feed(name) = &cause.by else { return None };
        let undo = address.map(|it| self.home.command_line(&format!("allow add {it}")));
        let because = format!("feed {} lists it", quoted(name));
        Some(Ruling { undo: undo.into_iter().collect(), ..Ruling::of(cause, because) })
    }

    pub(super) fn by_list(
        &self,
        list: List,
        cause: &Cause,
        address: IpAddr,
        all: &[Listing],
    ) -> Ruling {
        let is_observed = |it: &Listing| {
            self.policy
                .feeds
                .iter()
                .any(|own| own.observes() && it.feed.as_ref() == Some(&own.name))
        };
        let own: Vec<_> = all.iter().filter(|it| it.list == list && !is_observed(it)).collect();
        let stored: Vec<_> = self.entries.iter().filter(|it| it.listed.list == list).collect();
        let remove = |entry: &&Entry| {
            let options = removal_options(&entry.tag, entry.origin.is_some());
            self.home.command_line(&format!("{list} remove {}{options}", entry.listed.range))
        };
        // No command takes an address out of the policy or a feed, but an allow beats them.
        let undo = match list {
            _ if stored.len() == own.len() => stored.iter().map(remove).collect(),
            List::Block => vec![self.home.command_line(&format!("allow add {address}"))],
            List::Allow => Vec::new(),
        };
        Ruling { undo, ..Ruling::of(cause, format!("it is on the {list} list")) }
    }
}

fn bare(list: List) -> Listing {
    Listing {
        list,
        address: None,
        feed: None,
        tag: None,
        origin: None,
        expires_at: None,
        comment: None,
    }
}

fn of_entry(entry: &Entry) -> Listing {
    Listing {
        address: Some(entry.listed.range),
        tag: Some(entry.tag.clone()),
        origin: entry.origin.clone(),
        expires_at: entry.listed.expires_at.map(timestamp),
        comment: entry.comment.clone(),
        ..bare(entry.listed.list)
    }
}

fn of_feed(list: List, feed: &Feed) -> Listing {
    Listing { feed: Some(feed.name.clone()), ..bare(list) }
}

/// The command may be pasted into a shell.
fn shell_word(text: &str) -> Cow<'_, str> {
    shlex::try_quote(text).unwrap_or_default()
}

/// What `remove` needs besides the name, to find something that was stored.
pub(super) fn removal_options(tag: &str, is_fleets: bool) -> String {
    let tag =
        if tag == DEFAULT_TAG { String::new() } else { format!(" --tag={}", shell_word(tag)) };
    if is_fleets { tag + " --fleet" } else { tag }
}
