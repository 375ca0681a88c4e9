//! Changes that this host makes for the whole fleet: `--fleet`, and shared bans.

use std::{
    collections::HashSet,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::timeout;

use super::{Fleet, Lists, Member, Progress, SavedBans};
use crate::{
    agent::guard,
    agent::lists::{addition_summary, logged, named, note_on_shortened},
    bans::Ban,
    control::{Addition, Change, Removal, SharedChange},
    fleet::{Admission, Edit, EntryKey, MAX_RECORDS, Millis, Record},
    items::{Item, StoredItem},
    lists::{Comment, List, Tag},
    policy::Policy,
    range::{AddressRange, AddressSet},
    store::Table,
    text::{counted, quoted},
};

/// The tag of the blocks that shared bans become.
pub const BAN_TAG: &str = "ban";
/// A command stops waiting for the bucket after this long without progress, or this long in all.
const STALL: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_mins(1);

fn keys(list: List, ranges: &[AddressRange], tag: &Tag) -> impl Iterator<Item = EntryKey> {
    // In the tables' order, each write lands beside the one before.
    let mut ranges = ranges.to_vec();
    ranges.sort_unstable_by_key(|it| (it.family(), it.span().last - it.span().first, *it));
    ranges.dedup();
    ranges.into_iter().map(move |range| EntryKey { list, range, tag: tag.clone() })
}

impl Member {
    pub fn add(&mut self, request: &Addition, lists: &mut Lists) -> Result<Change> {
        let &Addition { list, ref ranges, ref tag, ref comment, lifetime, replace, force, .. } =
            request;
        let admission = self.admission_for(lists, ranges)?;
        let forbidden = |key: EntryKey| Some((key.range, admission.forbids(&key)?));
        if let Some((range, why)) = keys(list, ranges, tag).find_map(forbidden) {
            bail!(
                "cannot share {range}: {why}, so nothing was changed; leave it out, or change [fleet]"
            );
        }
        if let Some((rest, left_out)) = guard::leave_out(request, &admission.exposed) {
            let mut change = self.add(&rest, lists)?;
            change.notes.extend(left_out);
            return Ok(change);
        }
        let mut notes =
            if list == List::Block { lists.notes_on_block(ranges)? } else { Vec::new() };
        let mut refused = 0;
        for key in keys(list, ranges, tag) {
            let range = key.range;
            let Some(why) = admission.refuses(&key) else { continue };
            if !force {
                bail!(
                    "cannot share {range}: {why}, so nothing was blocked; allow that address on this host first, or add --force"
                );
            }
            if refused == 0 {
                notes.push(format!("{range} does not apply on this host: {why}"));
            }
            refused += 1;
        }
        if refused > 1 {
            notes.push(format!("nor do {} more", refused - 1));
        }

        let mut gone = Vec::new();
        if replace {
            let kept: HashSet<_> = ranges.iter().collect();
            gone = lists.database.get()?.shared_under(list, tag.as_str())?;
            gone.retain(|range| !kept.contains(range));
            notes.extend(check_removal(&admission, keys(list, &gone, tag), force)?);
            notes.extend(lists.note_on_others_under(Table::Own, list, tag)?);
        }
        let now = self.clock.now();
        let expires_at = lifetime.map(|it| now + it.get().as_millis() as Millis);
        if let Some(end) = expires_at {
            let mut shortened = HashSet::new();
            for key in keys(list, ranges, tag) {
                let known = lists.database.get()?.fleet_record(&key, now)?;
                shortened.extend(known.filter(|it| it.is_live(end)).map(|_| key.range));
            }
            notes.extend(note_on_shortened(&shortened));
        }
        let add = Edit::Add { comment: comment.as_ref(), expires_at, if_different: replace };
        let additions = keys(list, ranges, tag).map(|key| (key, add));
        let changed = self
            .edit(lists, additions.chain(keys(list, &gone, tag).map(|key| (key, Edit::Remove))))?
            > 0;
        let summary = addition_summary(request, changed);
        Ok(logged(Change { changed, summary, notes }))
    }

    /// This host's own entries of that tag go too, but those of other hosts stay.
    pub fn remove(&mut self, request: &Removal, lists: &mut Lists) -> Result<Change> {
        let &Removal { list, ref ranges, ref tag, force } = request;
        let admission = self.admission_for(lists, ranges)?;
        let mut notes = Vec::from_iter(check_removal(&admission, keys(list, ranges, tag), force)?);
        lists.guard_removal(request)?;
        let shared = self.edit(lists, keys(list, ranges, tag).map(|key| (key, Edit::Remove)))?;
        let own = lists.database.get_mut()?.remove(list, ranges, tag)?;
        lists.put_in_force(&own, None)?;

        let changed = shared > 0 || !own.is_empty();
        let summary = if changed {
            format!("removed {} from the {list} list", named(ranges))
        } else {
            format!(
                "not on the fleet's {list} list under the tag {}: {}",
                quoted(tag.as_str()),
                named(ranges)
            )
        };
        notes.extend(lists.still_covered(list, ranges)?);
        Ok(logged(Change { changed, summary, notes }))
    }

    /// Returns whether any of them was new or different.
    pub fn add_items(&mut self, items: &[StoredItem], lists: &mut Lists) -> Result<bool> {
        let (now, wall, mut edits) = (self.clock.now(), SystemTime::now(), Vec::new());
        for StoredItem { item, comment, expires_at, .. } in items {
            let left = expires_at.map(|end| end.duration_since(wall).unwrap_or_default());
            let expires_at = left.map(|it| now + it.as_millis() as Millis);
            let (key, edit) = (
                EntryKey::of_item(item)?,
                Edit::AddItem { item, comment: comment.as_ref(), expires_at },
            );
            ensure!(
                Record::new(key.clone(), edit, &self.author, now, None).fits(),
                "{item} is too long to share, so nothing was changed; put its addresses in a feed"
            );
            edits.push((key, edit));
        }
        Ok(self.edit(lists, edits.into_iter())? > 0)
    }

    pub fn remove_items(&mut self, items: &[&Item], lists: &mut Lists) -> Result<()> {
        let edits = items.iter().map(|&it| Ok((EntryKey::of_item(it)?, Edit::RemoveItem(it))));
        self.edit(lists, edits.collect::<Result<Vec<_>>>()?.into_iter()).map(drop)
    }

    /// Turns the new bans of rules that share theirs into blocks that end with them.
    pub fn share_bans(&mut self, bans: &[&Ban], lists: &mut Lists) -> Result<()> {
        let rules = rules_that_share(&lists.active().policy);
        let (now, wall, mut blocks) = (self.clock.now(), SystemTime::now(), Vec::new());
        for ban in bans.iter().filter(|ban| rules.contains(&ban.rule)) {
            let Ok(left) = ban.until.duration_since(wall) else { continue };
            let key = ban_key(ban.source)?;
            let end = now + left.as_millis() as Millis;
            // Another host may have banned the source for longer.
            let known = lists.database.get()?.fleet_record(&key, now)?;
            if !known.is_some_and(|it| it.is_live(end)) {
                let comment = format!("banned by rule {}", ban.rule).parse::<Comment>().ok();
                blocks.push((key, comment, end));
            }
        }
        if !blocks.is_empty() {
            self.judge_anew(lists)?;
            let edits = blocks.iter().map(|(key, comment, end)| {
                let (comment, expires_at) = (comment.as_ref(), Some(*end));
                (key.clone(), Edit::Add { comment, expires_at, if_different: false })
            });
            self.edit(lists, edits)?;
        }
        Ok(())
    }

    /// Whether a ban is in force, and the fleet has neither a block for it nor that block's removal.
    pub fn has_missed(&self, ban: &Ban, lists: &Lists) -> bool {
        let now = self.clock.now();
        let record = || lists.database.get()?.fleet_record(&ban_key(ban.source)?, now);
        ban.until > SystemTime::now()
            && !record().is_ok_and(|it| it.is_some_and(|it| it.removed || it.is_live(now)))
    }

    /// Removes the shared bans that overlap these ranges from the fleet, and returns them.
    pub fn unshare_bans(
        &mut self,
        chosen: &AddressSet,
        lists: &mut Lists,
    ) -> Result<Vec<AddressRange>> {
        let mut banned = lists.database.get()?.shared_under(List::Block, BAN_TAG)?;
        banned.retain(|&range| chosen.overlaps(range));
        self.edit(lists, keys(List::Block, &banned, &ban_tag()?).map(|key| (key, Edit::Remove)))?;
        Ok(banned)
    }

    pub(super) fn lift_shared_bans(
        &mut self,
        lists: &mut Lists,
        bans: &mut SavedBans,
        lifted: &AddressSet,
    ) -> Result<()> {
        let rules = rules_that_share(&lists.active().policy);
        if !rules.is_empty() {
            // A ban that the kernel has only just imposed is newer than the removal.
            bans.save(lists, Some(self));
            let (now, store) = (self.clock.now(), lists.database.get()?);
            let is_removed = |range| {
                let record = ban_key(range).and_then(|key| store.fleet_record(&key, now));
                record.is_ok_and(|it| it.is_some_and(|it| it.removed))
            };
            let goes = |ban: &Ban| {
                rules.contains(&ban.rule) && lifted.covers(ban.source) && is_removed(ban.source)
            };
            lists.publisher.with_filter(|filter, policy| filter.remove_bans(policy, goes))?;
            bans.save_lifted(lists, Some(self));
        }
        Ok(())
    }

    fn admission_for(&mut self, lists: &mut Lists, ranges: &[AddressRange]) -> Result<Admission> {
        if ranges.len() > MAX_RECORDS {
            bail!(
                "a fleet holds at most {MAX_RECORDS} entries, and this has {}; use a feed for large lists",
                counted(ranges.len(), "entry", "entries")
            );
        }
        self.judge_anew(lists)?;
        self.admission.clone().context("the essential peers are unknown")
    }

    /// Returns how many entries it changed.
    fn edit<'a>(
        &mut self,
        lists: &mut Lists,
        edits: impl Iterator<Item = (EntryKey, Edit<'a>)>,
    ) -> Result<usize> {
        let effective = self.change(lists, |store, author, view| {
            let edited = store.edit_fleet(edits, author, view)?;
            Ok((edited.effective, edited.changed))
        });
        // The changes may be stored even if the kernel refused them.
        self.link.wake();
        effective
    }
}

impl Fleet {
    /// Waits a little for the bucket to take a change, to say whether it has.
    pub fn once_shared(
        &self,
        change: Result<Change>,
        lists: &Lists,
    ) -> impl Future<Output = Result<SharedChange>> + use<> {
        let progress = self.member.as_ref().map(|member| member.progress.subscribe());
        let status = lists.publisher.settings.home.command("fleet status");
        async move {
            let (mut change, mut progress) =
                (change?, progress.context("this host is in no fleet")?);
            let own = progress.borrow().backlog;
            let is_pending = |it: Progress| it.connected && !it.backlog.is_past(own);
            let wait = async {
                while is_pending(progress.borrow_and_update().to_owned())
                    && matches!(timeout(STALL, progress.changed()).await, Ok(Ok(())))
                {
                }
            };
            // What counts is how far it got.
            let _ = timeout(LONGEST_WAIT, wait).await;
            let shared = progress.borrow().backlog.is_past(own);
            if shared && change.changed {
                change.summary += ", across the fleet";
            } else if !shared {
                change.notes.push(format!(
                    "it is not shared yet, and will be once the fleet can be reached; see {status}"
                ));
            }
            Ok(SharedChange { change, shared })
        }
    }
}

/// A rule that only observes has banned nobody.
fn rules_that_share(policy: &Policy) -> HashSet<String> {
    let sharing = policy.defences().filter(|(rule, limiting)| {
        limiting.ban.as_ref().is_some_and(|it| it.share) && policy.enforces(Some(rule))
    });
    sharing.map(|(rule, _)| rule.name.clone()).collect()
}

fn ban_tag() -> Result<Tag> {
    BAN_TAG.parse().map_err(anyhow::Error::msg)
}

fn ban_key(range: AddressRange) -> Result<EntryKey> {
    Ok(EntryKey { list: List::Block, range, tag: ban_tag()? })
}

/// Refuses to remove an allow that this host needs. With `force`, returns a note instead.
fn check_removal(
    admission: &Admission,
    mut keys: impl Iterator<Item = EntryKey>,
    force: bool,
) -> Result<Option<String>> {
    match keys.find_map(|key| Some((key.range, admission.keeps(&key)?))) {
        None => Ok(None),
        Some((range, why)) if force => {
            Ok(Some(format!("{range} stays allowed on this host: {why}")))
        }
        Some((range, why)) => {
            bail!("cannot remove {range}: {why}; add --force to remove it from the other hosts")
        }
    }
}
