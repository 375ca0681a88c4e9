//! Answers the link.

use std::net::IpAddr;

use anyhow::Result;
use log::{info, warn};

use super::{Lists, Member, SavedBans, commands::BAN_TAG};
use crate::{
    fleet::{
        Batch, Millis, Position, Record,
        link::{Answer, Call},
    },
    lists::List,
    range::AddressSet,
    text::quoted,
};

/// The link reports an error as the reason why its connection ended, if it is still there.
fn give<T>(answer: Answer<T>, outcome: Result<T>) {
    let _ = answer.send(outcome);
}

impl Member {
    pub(super) fn answer_link(
        &mut self,
        call: Call,
        lists: &mut Lists,
        bans: &mut SavedBans,
    ) -> Result<()> {
        match call {
            Call::Servers { addresses, are_all } => {
                self.spare_servers(lists, addresses, are_all)?;
            }
            Call::Clock(offset, answer) => give(answer, self.adjust_clock(lists, Some(offset))),
            Call::Resume { created, last_sequence, answer } => {
                give(answer, self.resume(lists, created, last_sequence));
            }
            Call::Read(batch, answer) => give(answer, self.take_batch(lists, bans, &batch)),
            Call::Send { taken, answer } => give(answer, self.next_to_send(lists, &taken)),
            Call::Sweep(sweep, answer) => {
                give(answer, self.change(lists, |store, _, view| store.sweep_fleet(&sweep, view)));
            }
            Call::Report(answer) => give(answer, self.report(lists)),
            Call::Refused(writes, Some(why)) => {
                if self.refusals.insert(writes, why.clone()).as_ref() != Some(&why) {
                    warn!("{why}");
                }
            }
            Call::Refused(writes, None) => drop(self.refusals.remove(&writes)),
            Call::Lost(why) => {
                if self.lost.is_none() {
                    warn!("out of contact with fleet {}: {why}", quoted(&self.settings.name));
                }
                self.lost = Some(why);
                self.refusals.clear();
                self.change_progress(|progress| progress.connected = false);
            }
        }
        Ok(())
    }

    /// They are stored, because the next start judges the entries before any name is resolved.
    fn spare_servers(
        &mut self,
        lists: &mut Lists,
        mut addresses: Vec<IpAddr>,
        are_all: bool,
    ) -> Result<()> {
        if !are_all {
            // A name that does not resolve just now still has its server behind it.
            addresses.extend(&self.servers);
        }
        addresses.sort_unstable();
        addresses.dedup();
        if addresses == self.servers {
            return Ok(());
        }
        self.servers.clone_from(&addresses);
        self.judge_anew(lists)?;
        lists.database.get_mut()?.save_fleet_servers(&addresses)
    }

    fn resume(
        &mut self,
        lists: &mut Lists,
        created: Millis,
        last_sequence: u64,
    ) -> Result<Position> {
        let (position, is_lost) = lists.database.get_mut()?.resume_fleet(created, last_sequence)?;
        if is_lost {
            warn!("the fleet's bucket has lost records; this host will put back those that it has");
            self.skipped.forget_sequences();
        }
        Ok(position)
    }

    fn take_batch(&mut self, lists: &mut Lists, bans: &mut SavedBans, batch: &Batch) -> Result<()> {
        // An SSH session may have begun a moment ago.
        self.judge_anew(lists)?;
        self.change(lists, |store, _, view| Ok(((), store.merge_fleet(batch, view)?)))?;
        self.lift_bans_removed_by(lists, bans, batch)?;

        self.skipped.note(&batch.skipped);
        if batch.is_current && !self.progress.borrow().connected {
            info!("in step with fleet {}", quoted(&self.settings.name));
            (self.joined, self.waits_until, self.lost) = (true, None, None);
            self.change_progress(|progress| progress.connected = true);
        }
        if batch.is_current && batch.records.len() > 1000 {
            crate::host::heap::release_unused();
        }
        Ok(())
    }

    /// A shared ban that is lifted anywhere must also end on the host that imposed it.
    fn lift_bans_removed_by(
        &mut self,
        lists: &mut Lists,
        bans: &mut SavedBans,
        batch: &Batch,
    ) -> Result<()> {
        let records = batch.records.iter().map(|it| &it.record);
        let removals =
            records.filter(|it| it.removed && it.list == List::Block && it.tag.as_str() == BAN_TAG);
        let (now, mut lifted) = (self.clock.now(), Vec::new());
        for removal in removals {
            if lists.database.get()?.fleet_record(&removal.key(), now)?.as_ref() == Some(removal) {
                lifted.push(removal.address);
            }
        }
        if !lifted.is_empty() {
            self.lift_shared_bans(lists, bans, &AddressSet::new(&lifted))?;
        }
        Ok(())
    }

    fn next_to_send(
        &mut self,
        lists: &mut Lists,
        taken: &[(i64, u64)],
    ) -> Result<Vec<(i64, Record)>> {
        self.change(lists, |store, _, view| {
            let changed = store.mark_shared(taken, view)?;
            Ok((store.unshared()?, changed))
        })
    }
}
