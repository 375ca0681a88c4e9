//! The `ban` commands. The kernel imposes bans by itself, and the agent keeps a copy on the disk.

use std::time::SystemTime;

use anyhow::Result;
use log::{info, warn};

use super::{
    Agent,
    lists::{logged, named},
};
use crate::{
    control::{Bans, Change, ShownBan},
    range::{AddressRange, AddressSet},
    text::counted,
};

#[derive(Default)]
pub struct SavedBans {
    /// The kernel's count of bans when they were last saved.
    imposed: Option<u64>,
    /// Why the copy is behind, if it is.
    pub failure: Option<String>,
}

impl Agent {
    pub(super) fn bans(&mut self) -> Result<Bans> {
        self.save_bans();
        let mut bans = self.filter.bans(&self.active.policy)?;
        let now = SystemTime::now();
        bans.retain(|ban| ban.until > now);
        bans.sort_by(|a, b| (a.source, &a.rule).cmp(&(b.source, &b.rule)));
        let shown = bans.into_iter().map(|ban| ShownBan {
            address: ban.source,
            expires_at: humantime::format_rfc3339_millis(ban.until).to_string(),
            rule: ban.rule,
            offence: ban.offences,
            new_connections_only: ban.syns_only,
        });
        Ok(Bans { entries: shown.collect() })
    }

    pub(super) fn unban(&mut self, ranges: &[AddressRange]) -> Result<Change> {
        let chosen = AddressSet::new(ranges);
        let removed =
            self.filter.remove_bans(&self.active.policy, |ban| chosen.overlaps(ban.source))?;
        self.save_lifted_bans();
        let shared = self.unshare_bans(&chosen)?;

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
        let mut notes = Vec::from_iter(self.saved_bans.failure.clone());
        if !shared.is_empty() {
            let when = match self.fleet_figures() {
                Some(fleet) if fleet.connected => "too",
                _ => "once they can be reached; that is not shared yet",
            };
            notes.push(format!(
                "the ban on {} ends on the fleet's other hosts {when}",
                named(&shared)
            ));
        }
        Ok(logged(Change { changed: !removed.is_empty() || !shared.is_empty(), summary, notes }))
    }

    /// The kernel's count does not move when a ban is lifted.
    pub(super) fn save_lifted_bans(&mut self) {
        self.saved_bans.imposed = None;
        self.save_bans();
    }

    /// Copies the kernel's bans to the database, if there are new ones.
    pub(super) fn save_bans(&mut self) {
        if !self.active.policy.bans() {
            return;
        }
        let failure = self.try_to_save_bans().err();
        let failure =
            failure.map(|error| format!("changes to bans will not outlive a reboot: {error:#}"));
        if let (Some(failure), None) = (&failure, &self.saved_bans.failure) {
            warn!("{failure}");
        }
        self.saved_bans.failure = failure;
    }

    fn try_to_save_bans(&mut self) -> Result<()> {
        let imposed = self.filter.bans_imposed()?;
        if self.saved_bans.imposed == Some(imposed) {
            return Ok(());
        }
        let bans = self.filter.bans(&self.active.policy)?;
        let new = self.database.get_mut()?.set_bans(&bans)?;
        if let Err(error) = self.share_bans(&new) {
            warn!("some bans are not shared with the fleet: {error:#}");
        }
        if let Some(before) = self.saved_bans.imposed.replace(imposed) {
            let new = counted(imposed.saturating_sub(before) as usize, "source", "sources");
            info!("banned {new}; {} shows them", self.settings.home.command("ban list"));
        }
        Ok(())
    }

    pub(super) fn restore_bans(&mut self) {
        let policy = &self.active.policy;
        if !policy.bans() {
            return;
        }
        let stored = self.database.get().and_then(crate::store::Store::bans);
        if let Err(error) = stored.and_then(|bans| self.filter.restore_bans(policy, &bans)) {
            warn!("the stored bans are not in force: {error:#}");
        }
        self.saved_bans.imposed = None;
    }
}
