//! The answer to `floodwall status`.

use anyhow::Result;

use super::Agent;
use crate::{
    control::{ListSizes, PolicyStatus, Status},
    lists::List,
    text::timestamp,
};

impl Agent {
    pub(super) fn status(&self) -> Status {
        let lists = self.list_sizes();
        let mut problems = self.interfaces.problems();
        problems.extend(lists.as_ref().err().map(|error| format!("{error:#}")));
        problems.extend(self.lists_behind.clone());
        problems.extend(self.fleet_problem());

        let active = &self.active;
        let (missing_feeds, stale_feeds) = active.feed_troubles();
        problems.extend(missing_feeds);
        let deadline = self.trial.as_ref().map(|trial| trial.deadline_by_the_wall);
        Status {
            in_force: problems.is_empty(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            interfaces: self.interfaces.status(),
            policy: PolicyStatus {
                source: active.source.name.clone(),
                digest: active.digest.clone(),
                mode: active.policy.mode,
                rules: active.policy.rules.len(),
                reverts_at: deadline.map(timestamp),
            },
            lists: lists.ok(),
            fleet: self.fleet_figures(),
            problems,
            warnings: (active.instead_of_file.iter().chain(&self.warnings))
                .chain(&self.saved_bans.failure)
                .chain(&self.watch.exporter.failure)
                .cloned()
                .chain(active.name_warnings())
                .chain(stale_feeds)
                .chain(self.fleet_warnings())
                .chain(self.proxy_watch.warnings(&active.policy))
                .collect(),
        }
    }

    fn list_sizes(&self) -> Result<ListSizes> {
        let size = |list| {
            anyhow::Ok(self.database.get()?.count(list)? + self.active.policy.list(list).len())
        };
        Ok(ListSizes {
            allow: size(List::Allow)?,
            block: size(List::Block)?,
            feed_entries: self.active.feed_entries(),
        })
    }
}
