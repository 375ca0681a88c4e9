//! The `block` and `allow` commands. A change is on the disk, then in the kernel, then answered.

use std::{collections::HashSet, net::IpAddr, sync::Arc, time::SystemTime};

use anyhow::{Result, anyhow};
use filter_common::address::Family;
use log::info;

use super::{Database, guard, listing, policies::Active, publisher::Publisher};
use crate::{
    control::{Addition, Change, Removal, ShownEntry},
    kernel::EntrySource,
    lists::{Entry, List, Listed, Tag},
    policy::Policy,
    range::{AddressRange, AddressSet},
    store::{Added, NewEntries, Store, Table},
    text::{counted, joined, quoted},
};

/// The most ranges that an answer speaks of one by one.
const MAX_NAMED: usize = 10;

/// The database's entries. Reading a large import back would take as long as storing it did.
struct Stored<'a> {
    store: &'a Store,
    known: Option<&'a NewEntries<'a>>,
}

impl EntrySource for Stored<'_> {
    fn overlapping(&self, range: AddressRange, visit: &mut dyn FnMut(Listed)) -> Result<()> {
        self.store.overlapping(range, self.known, visit)
    }
}

/// The database, and the way from it to the kernel.
pub struct Lists {
    pub publisher: Arc<Publisher>,
    pub database: Database,
    /// Why the kernel's lists are behind the database, if they are.
    pub behind: Option<String>,
}

impl Lists {
    pub fn active(&self) -> Arc<Active> {
        self.publisher.active()
    }

    /// See [`Publisher::amend`].
    pub fn amend(
        &self,
        seen: &Arc<Active>,
        edit: impl FnOnce(&mut Active) -> Result<bool>,
    ) -> Result<bool> {
        self.publisher.amend(seen, &self.database, edit)
    }

    pub fn add(&mut self, request: &Addition) -> Result<Change> {
        let expires_at = request.lifetime.map(|lifetime| SystemTime::now() + lifetime.get());
        if request.list == List::Block && !request.force {
            let (ranges, policy) = (&request.ranges, &self.active().policy);
            let exposed = guard::exposed_to(ranges, expires_at, policy, &self.database)?;
            if let Some((rest, left_out)) = guard::leave_out(request, &exposed) {
                let mut change = self.store(&rest, expires_at)?;
                change.notes.extend(left_out);
                return Ok(change);
            }
            guard::check_block(ranges, &exposed)?;
        }
        self.store(request, expires_at)
    }

    fn store(&mut self, request: &Addition, expires_at: Option<SystemTime>) -> Result<Change> {
        let &Addition { list, ref ranges, ref tag, ref comment, replace, force, .. } = request;
        let new = NewEntries { list, ranges, tag, comment: comment.as_ref(), expires_at };
        let (shortened, policy) = (self.database.get()?.shortened_by(&new)?, &self.active().policy);
        if list == List::Allow && !force {
            if replace {
                guard::check_disallow(tag, |_| true, ranges, policy, &self.database)?;
            }
            if !shortened.is_empty() {
                guard::check_disallow(
                    tag,
                    |it| shortened.contains(&it),
                    &[],
                    policy,
                    &self.database,
                )?;
            }
        }
        let mut notes = if list == List::Block { self.notes_on_block(ranges)? } else { Vec::new() };
        notes.extend(note_on_shortened(&shortened));
        if replace {
            notes.extend(self.note_on_others_under(Table::Shared, list, tag)?);
        }

        let Added { changed, fills_tag } = self.database.get_mut()?.add(&new, replace)?;
        self.put_in_force(&changed, fills_tag.then_some(&new))?;

        let summary = addition_summary(request, !changed.is_empty());
        Ok(logged(Change { changed: !changed.is_empty(), summary, notes }))
    }

    pub fn remove(&mut self, request: &Removal) -> Result<Change> {
        let &Removal { list, ref ranges, ref tag, .. } = request;
        self.guard_removal(request)?;
        let removed = self.database.get_mut()?.remove(list, ranges, tag)?;
        self.put_in_force(&removed, None)?;

        let summary = if removed.is_empty() {
            format!(
                "not on the {list} list under the tag {}: {}",
                quoted(tag.as_str()),
                named(ranges)
            )
        } else {
            format!("removed {} from the {list} list", named(&removed))
        };
        let notes = self.still_covered(list, ranges)?;
        Ok(logged(Change { changed: !removed.is_empty(), summary, notes }))
    }

    /// Refuses to remove one of the host's own allows that an essential peer needs.
    pub fn guard_removal(&self, request: &Removal) -> Result<()> {
        if request.list != List::Allow || request.force {
            return Ok(());
        }
        let goes = |range| request.ranges.contains(&range);
        guard::check_disallow(&request.tag, goes, &[], &self.active().policy, &self.database)
    }

    /// Why a block may do less than expected.
    pub fn notes_on_block(&self, ranges: &[AddressRange]) -> Result<Vec<String>> {
        let policy = &self.active().policy;
        let mut notes = self.overruled_by_allows(ranges)?;
        notes.extend(overruled_by_policy(ranges, policy).take(MAX_NAMED));
        if !policy.enforces(None) {
            notes.push(
                "the policy is in observe mode, so blocked packets are counted and not dropped"
                    .to_owned(),
            );
        }
        Ok(notes)
    }

    /// A note on a tag's entries in the `table` that a replacement leaves alone.
    pub fn note_on_others_under(
        &self,
        table: Table,
        list: List,
        tag: &Tag,
    ) -> Result<Option<String>> {
        let count = self.database.get()?.count_under(table, list, tag)?;
        let (whose, how) = match table {
            Table::Own => ("this host's own", "without"),
            Table::Shared => ("the fleet's", "with"),
        };
        Ok((count > 0).then(|| {
            format!(
                "{whose} {list} list still has {} under the tag {}; to change that list, repeat this {how} --fleet",
                counted(count, "entry", "entries"),
                quoted(tag.as_str())
            )
        }))
    }

    /// A note for each entry or feed that still holds some of the ranges.
    pub fn still_covered(&self, list: List, ranges: &[AddressRange]) -> Result<Vec<String>> {
        let (mut notes, policy) = (Vec::new(), &self.active().policy);
        for &range in ranges.iter().take(MAX_NAMED) {
            let others = self.shown_entries(list, range)?;
            for other in others.iter().take(MAX_NAMED) {
                let extent = if other.address.span().covers(range.span()) {
                    "still"
                } else {
                    "still partly"
                };
                let origin = other
                    .tag
                    .as_ref()
                    .map_or("in the policy file".to_owned(), |tag| format!("tag {}", quoted(tag)));
                let shared = other
                    .origin
                    .as_ref()
                    .map(|host| format!(", shared by {}; remove it with --fleet", quoted(host)))
                    .unwrap_or_default();
                notes.push(format!(
                    "{range} is {extent} covered by {} ({origin}{shared})",
                    other.address
                ));
            }
            let feeds = policy.feeds.iter().filter(|feed| feed.action.list() == Some(list));
            for feed in feeds.filter(|feed| feed.contents.overlaps(range)) {
                notes.push(format!("{range} is still listed in feed {}", quoted(&feed.name)));
            }
            if others.len() > MAX_NAMED {
                notes.push(format!("and by {} more", others.len() - MAX_NAMED));
            }
        }
        Ok(notes)
    }

    /// The policy's and the database's entries that overlap a range, sorted.
    fn shown_entries(&self, list: List, range: AddressRange) -> Result<Vec<ShownEntry>> {
        let active = self.active();
        let own = active.policy.list(list).iter().filter(|own| own.overlaps(range));
        let stored = self.stored_entries(list, range)?.into_iter().map(listing::shown);
        let mut entries: Vec<_> = own.copied().map(listing::from_policy).chain(stored).collect();
        entries.sort_by_key(|entry| entry.address);
        Ok(entries)
    }

    /// The stored entries of both lists that hold an address.
    pub fn holding(&self, address: Option<IpAddr>) -> Result<Vec<Entry>> {
        let client = address.map(|it| self.publisher.active().policy.client_address(it));
        let mut entries = Vec::new();
        for range in address.into_iter().chain(client.filter(|_| client != address)) {
            entries.extend(self.stored_entries(List::Allow, range.into())?);
            entries.extend(self.stored_entries(List::Block, range.into())?);
        }
        Ok(entries)
    }

    /// This host's entries that overlap a range, and then the fleet's.
    fn stored_entries(&self, list: List, range: AddressRange) -> Result<Vec<Entry>> {
        let store = self.database.get()?;
        Ok([store.entries(list, range)?, store.shared_entries(list, range)?].concat())
    }

    /// Brings the kernel up to date after a change within `changed`, and after earlier failures.
    pub fn put_in_force(
        &mut self,
        changed: &[AddressRange],
        known: Option<&NewEntries>,
    ) -> Result<()> {
        if changed.is_empty() && self.behind.is_none() {
            return Ok(());
        }
        let entries = &Stored { store: self.database.get()?, known };
        let is_patched = self
            .behind
            .take()
            .map_or_else(|| self.publisher.patch(entries, changed), |_| Ok(false));
        let result =
            is_patched.and_then(|it| if it { Ok(()) } else { self.publisher.rebuild(entries) });
        result.map_err(|error| {
            let why =
                format!("a list change is stored but not in force: {error:#}; reload to try again");
            anyhow!("{}", self.behind.insert(why))
        })
    }

    /// A note for each block that the allow list beats.
    fn overruled_by_allows(&self, blocks: &[AddressRange]) -> Result<Vec<String>> {
        let mut allows = self.active().policy.allow.clone();
        for &range in if blocks.len() <= MAX_NAMED { blocks } else { &AddressRange::EVERYWHERE } {
            self.database.get()?.overlapping(range, None, |it| {
                allows.extend((it.list == List::Allow).then_some(it.range));
            })?;
        }
        let allowed = AddressSet::new(&allows);
        let mut overruled = blocks.iter().filter(|&&block| allowed.overlaps(block));
        let describe = |&block: &AddressRange| {
            let allow = allows.iter().find(|allow| allow.overlaps(block))?;
            Some(if allowed.covers(block) {
                format!("blocking {block} has no effect while {allow} is on the allow list")
            } else {
                format!("blocking {block} has no effect on {allow}, which is on the allow list")
            })
        };
        let mut notes: Vec<_> = overruled.by_ref().take(MAX_NAMED).filter_map(describe).collect();
        if let more @ 1.. = overruled.count() {
            notes.push(format!("the allow list overrules {more} more"));
        }
        Ok(notes)
    }
}

pub fn addition_summary(request: &Addition, changed: bool) -> String {
    let &Addition { list, ref ranges, ref tag, lifetime, replace, .. } = request;
    let verb = if list == List::Block { "blocked" } else { "allowed" };
    match (changed, lifetime) {
        _ if replace => {
            format!("the tag {} now has {} {verb}", quoted(tag.as_str()), named(ranges))
        }
        _ if ranges.is_empty() => format!("nothing was {verb}"),
        (false, _) => format!("already {verb}: {}", named(ranges)),
        (true, Some(lifetime)) => format!("{verb} {} for {lifetime}", named(ranges)),
        (true, None) => format!("{verb} {}", named(ranges)),
    }
}

pub fn note_on_shortened(shortened: &HashSet<AddressRange>) -> Option<String> {
    let mut ranges: Vec<_> = shortened.iter().copied().collect();
    ranges.sort_unstable();
    (!ranges.is_empty()).then(|| {
        format!(
            "this shortens {}, which would have lasted longer; an entry under another --tag keeps its own time",
            named(&ranges)
        )
    })
}

/// A note for each block that a proxy or an allowing feed is spared from.
fn overruled_by_policy(blocks: &[AddressRange], policy: &Policy) -> impl Iterator<Item = String> {
    // Gathering the proxies pays only for an import.
    let proxies = (blocks.len() > MAX_NAMED)
        .then(|| Family::ALL.map(|family| policy.proxies.union(family, &policy.feeds)));
    blocks.iter().filter_map(move |&block| {
        let is_proxy = match &proxies {
            Some(proxies) => proxies[block.family() as usize].overlaps(block.span()),
            None => policy.is_proxy(block),
        };
        if is_proxy {
            return Some(format!("{block} overlaps `proxies`, and a proxy is never blocked"));
        }
        let feed = policy.allowing_feed(block)?;
        Some(format!("{block} overlaps feed {}, whose addresses stay allowed", quoted(&feed.name)))
    })
}

pub fn named(ranges: &[AddressRange]) -> String {
    match ranges.len() {
        1..=3 => joined(ranges),
        count => counted(count, "entry", "entries"),
    }
}

pub fn logged(change: Change) -> Change {
    if change.changed {
        info!("{}", change.summary);
    }
    change
}
