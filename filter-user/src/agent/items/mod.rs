//! `rule`, `proxy` and `block --hostname`.

mod apply;

use std::{collections::HashSet, time::SystemTime};

use anyhow::{Error, Result, bail, ensure};
use log::{info, warn};
use serde::Serialize;

pub use self::apply::{Applied, Written};
use super::{guard, interfaces::Interfaces, lists::logged, policies::Active, writer::Writer};
use crate::{
    control::{Change, ItemAddition, ItemRemoval, NewItems, ShownItem},
    items::{Item, Kind, MAX_ITEMS, StoredItem, Subject},
    kernel,
    policy::{Policy, Rule, Source, read_rules},
    text::{counted, joined, quoted, timestamp},
};

const FORCE: &str = "allow that address first, or add --force";

impl Writer {
    pub fn add_items(&mut self, request: ItemAddition) -> Result<Change> {
        let ItemAddition { items, tag, comment, lifetime, is_for_fleet, force } = request;
        let origin =
            is_for_fleet.then(|| self.fleet.member().map(|_| String::new())).transpose()?;
        self.follow_items()?;
        let current = self.lists.active();
        let (subjects, mut notes) = subjects(items, &current.policy)?;

        let mut all: Vec<_> = current.stored_items().cloned().collect();
        let (mut new, mut changed) = (Vec::new(), false);
        for subject in subjects {
            let item = Item { subject, tag: tag.clone() };
            let place = all.iter().position(|it| {
                it.origin.is_some() == is_for_fleet
                    && it.item.tag == tag
                    && (it.item.kind(), it.item.name()) == (item.kind(), item.name())
            });
            let stored = StoredItem {
                item,
                comment: comment.clone().or_else(|| all[place?].comment.clone()),
                expires_at: lifetime.map(|it| SystemTime::now() + it.get()),
                origin: origin.clone(),
            };
            changed |= place.is_none_or(|it| all[it] != stored);
            match place {
                Some(place) => all[place] = stored.clone(),
                None => all.push(stored.clone()),
            }
            new.push(stored);
        }
        ensure!(
            all.len() <= MAX_ITEMS,
            "at most {MAX_ITEMS} rules, proxies and hostnames can be stored; put them in the policy"
        );
        all.sort_by_key(|it| it.origin.is_some());
        let tried = self.try_items(&current, all, force)?;
        if let Some(Applied { stored, refusal: Some(why) }) =
            tried.items.iter().find(|it| it.refusal.is_some() && new.contains(&it.stored))
        {
            bail!("cannot add {}, so nothing was changed: {why}", stored.item);
        }
        if new.iter().any(|it| it.item.kind() == Kind::Rule) {
            let known = current.policy.unreachable_rules();
            let hidden =
                tried.policy.unreachable_rules().into_iter().filter(|it| !known.contains(it));
            notes
                .extend(hidden.map(|(name, cause)| {
                    format!("rule {} can never match: {cause}", quoted(name))
                }));
        }

        if is_for_fleet {
            changed = self.fleet.member()?.add_items(&new, &mut self.lists)?;
        } else if changed {
            self.lists.database.get_mut()?.put_items(&new)?;
        }
        self.follow_items()?;
        let names = named(new.iter().map(|it| &it.item));
        let is_block = new.iter().all(|it| it.item.kind() == Kind::Hostname);
        let verb = if is_block { "blocked" } else { "added" };
        let summary = match (changed, lifetime) {
            (false, _) => format!("already stored: {names}"),
            (true, None) => format!("{verb} {names}"),
            (true, Some(lifetime)) => format!("{verb} {names} for {lifetime}"),
        };
        Ok(logged(Change { changed, summary, notes }))
    }

    /// For the fleet, this host's own go too.
    pub fn remove_items(&mut self, request: &ItemRemoval) -> Result<Change> {
        let &ItemRemoval { kind, ref names, ref tag, is_for_fleet, force } = request;
        is_for_fleet.then(|| self.fleet.member()).transpose()?;
        self.follow_items()?;
        let current = self.lists.active();
        let is_named = |it: &StoredItem| {
            it.item.kind() == kind
                && names.as_ref().is_none_or(|names| names.contains(&it.item.name()))
        };
        let goes = |it: &StoredItem| {
            is_named(it) && it.item.tag == *tag && (is_for_fleet || it.origin.is_none())
        };
        let (gone, rest): (Vec<_>, Vec<_>) = current.stored_items().cloned().partition(goes);
        let notes =
            rest.iter().filter(|it| names.is_some() && is_named(it)).map(|it| match it.origin {
                Some(_) if it.item.tag == *tag => {
                    format!("the fleet has {}; add --fleet to remove it there", it.item)
                }
                _ => format!(
                    "{} is also stored under the tag {}; give that as --tag to remove it",
                    it.item,
                    quoted(it.item.tag.as_str())
                ),
            });
        let notes = notes.collect();
        if gone.is_empty() {
            let which = names.iter().flatten().map(|it| quoted(it)).collect::<Vec<_>>().join(", ");
            let summary =
                format!("there is no stored {} {which}", kind.name()).trim_end().to_owned();
            return Ok(Change { changed: false, summary, notes });
        }
        self.try_items(&current, rest, force)?;
        let (own, shared): (Vec<_>, Vec<_>) = gone.iter().partition(|it| it.origin.is_none());
        if !shared.is_empty() {
            let shared: Vec<_> = shared.iter().map(|it| &it.item).collect();
            self.fleet.member()?.remove_items(&shared, &mut self.lists)?;
        }
        self.lists.database.get_mut()?.remove_items(own.iter().map(|it| &it.item))?;
        self.follow_items()?;
        let summary = format!("removed {}", named(gone.iter().map(|it| &it.item)));
        Ok(logged(Change { changed: true, summary, notes }))
    }

    /// What would be in force with these items. Fails if that would cut off a session.
    fn try_items(&self, current: &Active, items: Vec<StoredItem>, force: bool) -> Result<Active> {
        let tried = current.clone().with_items(items, &self.lists.database);
        if !force {
            guard::check_policy(&tried.policy, Some(&current.policy), &self.lists.database, FORCE)
                .map_err(|error| error.context("nothing was changed"))?;
        }
        Ok(tried)
    }

    /// Puts the items in force as the database has them now.
    pub fn follow_items(&mut self) -> Result<()> {
        let (seen, database) = (self.lists.active(), &self.lists.database);
        let items = match database.get().and_then(crate::store::Store::items) {
            Ok(items) => items,
            // They end on time all the same.
            Err(_) => seen.stored_items().filter(|it| !has_expired(it)).cloned().collect(),
        };
        if seen.stored_items().eq(&items) {
            return Ok(());
        }
        self.lists.amend(&seen, |active| {
            *active = active.clone().with_items(items, database);
            Ok(true)
        })?;
        seen.stored_items()
            .filter(|it| has_expired(it))
            .for_each(|it| info!("{} has expired", it.item));
        let known: HashSet<_> = seen.item_warnings().collect();
        self.lists
            .active()
            .item_warnings()
            .filter(|it| !known.contains(it))
            .for_each(|it| warn!("{it}"));
        self.interfaces.run(Interfaces::follow_policy).block().map(drop)
    }

    /// The proxies of the policy's files come first.
    pub fn list_items(&self, kind: Kind) -> Vec<ShownItem> {
        let active = self.lists.active();
        let written = active.written.proxies.ranges.iter().filter(|_| kind == Kind::Proxy);
        let written = written.map(|&it| ShownItem {
            address: Some(it),
            in_force: true,
            ..ShownItem::default()
        });
        let stored = active.items.iter().filter(|it| it.stored.item.kind() == kind).map(shown);
        written.chain(stored).collect()
    }
}

fn has_expired(item: &StoredItem) -> bool {
    item.expires_at.is_some_and(|end| end <= SystemTime::now())
}

fn shown(Applied { stored, refusal }: &Applied) -> ShownItem {
    let shown = ShownItem {
        expires_at: stored.expires_at.map(timestamp),
        tag: Some(stored.item.tag.as_str().to_owned()),
        comment: stored.comment.as_ref().map(|it| it.as_str().to_owned()),
        origin: stored.origin.clone(),
        in_force: refusal.is_none(),
        ..ShownItem::default()
    };
    match &stored.item.subject {
        Subject::Proxy { address } => ShownItem { address: Some(*address), ..shown },
        Subject::Hostname { .. } => ShownItem { name: Some(stored.item.name()), ..shown },
        Subject::Rule { text, .. } => {
            ShownItem { name: Some(stored.item.name()), text: Some(text.clone()), ..shown }
        }
    }
}

/// With any warnings.
fn subjects(items: NewItems, policy: &Policy) -> Result<(Vec<Subject>, Vec<String>)> {
    #[derive(Serialize)]
    struct Document<'a> {
        rule: [&'a Rule; 1],
    }

    let source = match items {
        NewItems::Proxies(all) => {
            return Ok((
                all.into_iter().map(|address| Subject::Proxy { address }).collect(),
                Vec::new(),
            ));
        }
        NewItems::Hostnames(all) => {
            return Ok((
                all.into_iter().map(|name| Subject::Hostname { name }).collect(),
                Vec::new(),
            ));
        }
        NewItems::Rules { file, text } => Source { name: file, text },
    };
    let file = source.name.clone();
    let (rules, warnings) = read_rules(source, policy, kernel::tick()?)?;
    ensure!(!rules.is_empty(), "{file} has no [[rule]] section");
    let subject = |(rule, position): (&Rule, u16)| {
        let name = rule.name.parse().map_err(Error::msg)?;
        Ok(Subject::Rule { name, text: toml::to_string(&Document { rule: [rule] })?, position })
    };
    Ok((rules.iter().zip(0..).map(subject).collect::<Result<_>>()?, warnings))
}

fn named<'a>(items: impl Iterator<Item = &'a Item>) -> String {
    match &items.collect::<Vec<_>>()[..] {
        few @ ([] | [_] | [_, _] | [_, _, _]) => joined(few),
        [first, rest @ ..] => format!("{first} and {}", counted(rest.len(), "other", "others")),
    }
}
