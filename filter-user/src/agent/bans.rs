//! The `ban` commands. The kernel imposes bans by itself, and the agent keeps a copy on the disk.

use std::{collections::HashSet, time::SystemTime};

use anyhow::Result;
use log::{debug, info, warn};

use super::{
    fleet::{Fleet, Member},
    lists::{Lists, logged, named},
};
use crate::{
    bans::Ban,
    control::{Bans, Change, ShownBan},
    incidents::{Archive, LoggedBan},
    range::{AddressRange, AddressSet},
    text::counted,
};

#[derive(Default)]
pub struct SavedBans {
    /// The kernel's count of bans when they were last saved.
    imposed: Option<u64>,
    /// What the database holds, if that is known. Reading it back takes long.
    stored: Option<Vec<Ban>>,
    /// Why the copy is behind, if it is.
    pub failure: Option<String>,
    /// The sources whose bans the fleet has yet to get. `None` while that is not known.
    unshared: Option<HashSet<AddressRange>>,
    pub share_failure: Option<String>,
}

impl SavedBans {
    pub fn list(&mut self, lists: &mut Lists, fleet: &mut Fleet) -> Result<Bans> {
        self.save(lists, fleet.member().ok());
        let mut bans = lists.publisher.with_filter(|filter, policy| filter.bans(policy))?;
        let now = SystemTime::now();
        bans.retain(|ban| ban.until > now);
        bans.sort_by(|a, b| (a.source, &a.rule).cmp(&(b.source, &b.rule)));
        let shown = bans.into_iter().map(|ban| ShownBan {
            address: ban.source,
            expires_at: humantime::format_rfc3339_millis(ban.until).to_string(),
            rule: ban.rule,
            offence: ban.offences,
            new_connections_only: ban.syns_only,
            started_at: None,
        });
        Ok(Bans { entries: shown.collect() })
    }

    pub fn lift(
        &mut self,
        ranges: &[AddressRange],
        lists: &mut Lists,
        fleet: &mut Fleet,
    ) -> Result<Change> {
        let (chosen, mut fleet) = (AddressSet::new(ranges), fleet.member().ok());
        let removed = lists.publisher.with_filter(|filter, policy| {
            filter.remove_bans(policy, |ban| chosen.overlaps(ban.source))
        })?;
        self.save_lifted(lists, fleet.as_deref_mut());
        let is_connected = fleet.as_ref().is_some_and(|it| it.figures().connected);
        let shared = fleet.map_or(Ok(Vec::new()), |it| it.unshare_bans(&chosen, lists))?;

        let now = SystemTime::now();
        let mut lifted: Vec<_> =
            removed.iter().filter(|ban| ban.until > now).map(|ban| ban.source).collect();
        lifted.extend(&shared);
        lifted.sort_unstable();
        lifted.dedup();
        let summary = match (lifted.len(), removed.len()) {
            (0, 0) => format!("not banned: {}", named(ranges)),
            (0, ended) => {
                format!("forgave {}", counted(ended, "ban that had ended", "bans that had ended"))
            }
            _ => format!(
                "lifted the ban on {}; another would count as a first offence",
                named(&lifted)
            ),
        };
        let mut notes = Vec::from_iter(self.failure.clone());
        if !shared.is_empty() {
            let when = if is_connected {
                "too"
            } else {
                "once they can be reached; that is not shared yet"
            };
            notes.push(format!(
                "the ban on {} ends on the fleet's other hosts {when}",
                named(&shared)
            ));
        }
        Ok(logged(Change { changed: !removed.is_empty() || !shared.is_empty(), summary, notes }))
    }

    /// The kernel's count does not move when a ban is lifted.
    pub fn save_lifted(&mut self, lists: &mut Lists, fleet: Option<&mut Member>) {
        self.imposed = None;
        self.save(lists, fleet);
    }

    /// Copies the kernel's bans to the database, if there are new ones.
    pub fn save(&mut self, lists: &mut Lists, fleet: Option<&mut Member>) {
        let failure = self.try_to_save(lists, fleet).err();
        let failure =
            failure.map(|error| format!("changes to bans will not outlive a reboot: {error:#}"));
        if let (Some(failure), None) = (&failure, &self.failure) {
            warn!("{failure}");
        }
        self.failure = failure;
    }

    fn try_to_save(&mut self, lists: &mut Lists, fleet: Option<&mut Member>) -> Result<()> {
        let (filter, active) = lists.publisher.lock();
        let imposed = filter.bans_imposed()?;
        if fleet.is_none() || !active.policy.bans() {
            (self.unshared, self.share_failure) = (None, None);
        }
        let owes_fleet = fleet.is_some() && self.unshared.as_ref().is_none_or(|it| !it.is_empty());
        if !active.policy.bans() || self.imposed == Some(imposed) && !owes_fleet {
            return Ok(());
        }
        let bans = filter.bans(&active.policy)?;
        drop(filter);
        let store = lists.database.get_mut()?;
        let stored = self.stored.take().map_or_else(|| store.bans(), Ok)?;
        let (gone, new) = store.replace_bans(&stored, &bans)?;
        log_history(&gone, &new, lists);
        if let Some(member) = fleet {
            self.share(new, &bans, lists, member);
        }
        self.stored = Some(bans);
        if let Some(before) = self.imposed.replace(imposed).filter(|&it| it != imposed) {
            let new = counted(imposed.saturating_sub(before) as usize, "source", "sources");
            info!("banned {new}; {} shows them", lists.publisher.settings.home.command("ban list"));
        }
        Ok(())
    }

    /// Shares the `new` bans, and those among `all` that could not be shared before.
    fn share<'a>(
        &mut self,
        mut new: Vec<&'a Ban>,
        all: &'a [Ban],
        lists: &mut Lists,
        member: &mut Member,
    ) {
        let is_new: HashSet<_> = new.iter().map(|ban| (ban.source, &ban.rule)).collect();
        new.extend(all.iter().filter(|ban| !is_new.contains(&(ban.source, &ban.rule))).filter(
            |ban| match &self.unshared {
                Some(unshared) => unshared.contains(&ban.source),
                None => member.has_missed(ban, lists),
            },
        ));
        let failure = member.share_bans(&new, lists).err().map(|error| {
            format!(
                "some bans are not shared with the fleet yet: {error:#}; the agent keeps trying"
            )
        });
        if let (Some(failure), None) = (&failure, &self.share_failure) {
            warn!("{failure}");
        }
        self.unshared =
            Some(new.iter().filter(|_| failure.is_some()).map(|ban| ban.source).collect());
        self.share_failure = failure;
    }

    /// Whether a source had a ban, in force or remembered, when they were last saved.
    pub fn has_offended(&self, source: AddressRange) -> bool {
        self.stored.iter().flatten().any(|ban| ban.source.overlaps(source))
    }

    pub fn restore(&mut self, lists: &Lists) {
        if !lists.active().policy.bans() {
            return;
        }
        let restored = lists.database.get().and_then(|store| {
            let bans = store.bans()?;
            lists.publisher.with_filter(|filter, policy| filter.restore_bans(policy, &bans))
        });
        if let Err(error) = restored {
            warn!("the stored bans are not in force: {error:#}");
        }
        self.imposed = None;
    }
}

fn log_history(gone: &[&Ban], new: &[&Ban], lists: &Lists) {
    let now = SystemTime::now();
    let line = |ban: &Ban, start, end| LoggedBan {
        address: ban.source,
        rule: ban.rule.clone(),
        offence: ban.offences,
        new_connections_only: ban.syns_only,
        start,
        end,
    };
    let lifted = gone.iter().filter(|it| it.until > now).map(|it| line(it, None, now));
    let lines: Vec<_> =
        lifted.chain(new.iter().map(|it| line(it, Some(now.min(it.until)), it.until))).collect();
    let archive = Archive::of(&lists.publisher.settings.home);
    if let Err(error) = archive.log_bans(&lines, &lists.active().policy.incidents, now) {
        debug!("some bans are missing from the history: {error:#}");
    }
}
