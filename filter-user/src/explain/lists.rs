//! Steps 2 and 4: what the lists and feeds say of an address.

use std::{borrow::Cow, net::IpAddr};

use anyhow::Result;
use filter_common::{
    generation::FIRST_RULE,
    verdict::{Reason, Verdict},
};

use super::{Listing, Ruling, Subject};
use crate::{
    lists::{DEFAULT_TAG, Entry, List},
    policy::Feed,
    text::{quoted, timestamp},
};

#[derive(Default)]
pub(super) struct Findings {
    pub listings: Vec<Listing>,
    pub is_proxy: bool,
    /// Set if a list decides.
    pub ruling: Option<Ruling>,
    /// What a packet that passes counts as, if a feed in observe mode has the address.
    pub observed: Option<Ruling>,
}

impl Subject<'_> {
    pub(super) fn lists(&self, address: IpAddr) -> Result<Findings> {
        let (policy, class) = (self.policy, self.filter.ground_at(address)?);
        let feed_in = |slot: u16| {
            policy
                .feeds
                .get(usize::from(slot).checked_sub(usize::from(FIRST_RULE) + policy.rules.len())?)
        };
        let own = policy
            .listed()
            .filter(|it| it.range.contains(address))
            .map(|it| Listing { address: Some(it.range), ..bare(it.list) });
        let mut listings: Vec<_> = own.chain(self.entries.iter().map(of_entry)).collect();
        let has_entry = listings.iter().any(|it| it.list == List::Block);
        let blocking = feed_in(class.blocking_feed);
        listings.extend(policy.allowing_feed(address).map(|feed| of_feed(List::Allow, feed)));
        listings.extend(blocking.map(|feed| of_feed(List::Block, feed)));

        let is_proxy = class.is_proxy != 0;
        let by_feed = |feed: &Feed, verdict| Ruling {
            rule: Some(format!("@{}", feed.name)),
            undo: vec![self.home.command_line(&format!("allow add {address}"))],
            ..Ruling::new(
                verdict,
                Reason::BlockList,
                format!("feed {} lists it", quoted(&feed.name)),
            )
        };
        let refusal = Reason::BlockList.verdict(policy.enforces(None));
        let ruling = if listings.iter().any(|it| it.list == List::Allow) {
            Some(self.by_list(List::Allow, Verdict::Passed, address, &listings))
        } else if is_proxy {
            None
        } else if has_entry {
            Some(self.by_list(List::Block, refusal, address, &listings))
        } else {
            blocking.map(|feed| by_feed(feed, refusal))
        };
        let observing = feed_in(class.observing_feed).filter(|_| !is_proxy);
        let observed = observing.map(|feed| by_feed(feed, Verdict::WouldDrop));
        let ruling = match ruling {
            Some(own) if own.verdict == Verdict::WouldDrop.name() => observed.clone().or(Some(own)),
            ruling => ruling,
        };
        listings.extend(observing.map(|feed| of_feed(List::Block, feed)));
        Ok(Findings { listings, is_proxy, ruling, observed })
    }

    fn by_list(&self, list: List, verdict: Verdict, address: IpAddr, all: &[Listing]) -> Ruling {
        let own: Vec<_> = all.iter().filter(|it| it.list == list).collect();
        let stored: Vec<_> = self.entries.iter().filter(|it| it.listed.list == list).collect();
        let remove = |entry: &&Entry| {
            let tag = if entry.tag == DEFAULT_TAG {
                String::new()
            } else {
                format!(" --tag={}", shell_word(&entry.tag))
            };
            let fleet = if entry.origin.is_some() { " --fleet" } else { "" };
            self.home.command_line(&format!("{list} remove {}{tag}{fleet}", entry.listed.range))
        };
        // No command takes an address out of the policy or a feed, but an allow beats them.
        let undo = match list {
            _ if stored.len() == own.len() => stored.iter().map(remove).collect(),
            List::Block => vec![self.home.command_line(&format!("allow add {address}"))],
            List::Allow => Vec::new(),
        };
        let reason = if list == List::Allow { Reason::AllowList } else { Reason::BlockList };
        Ruling { undo, ..Ruling::new(verdict, reason, format!("it is on the {list} list")) }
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
