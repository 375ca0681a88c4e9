//! The answer to `floodwall status`, put together from the parts' reports.

use std::time::Duration;

use tokio::time::timeout;

use super::{Agent, publisher::State, writer::Writer};
use crate::{
    control::{ListSizes, PolicyStatus, Status},
    text::timestamp,
};

/// Once a job of the writer's has taken this long, its last report has to do.
const LONG_JOB: Duration = Duration::from_millis(25);

impl Agent {
    pub(super) async fn status(&self) -> Status {
        let is_busy = || self.writer.busy_for() >= LONG_JOB;
        if !is_busy() {
            let mut refreshed = self.writer.run(Writer::refresh);
            while timeout(LONG_JOB / 5, refreshed.wait()).await.is_err() && !is_busy() {}
        }

        let State { active, trial } = self.publisher.state();
        let (writer, interfaces) = (self.writer.report(), self.interfaces.report());
        let (missing_feeds, stale_feeds) = active.feed_troubles();
        let mut problems = interfaces.problems.clone();
        problems.extend(writer.faults().chain(&writer.fleet.problem).cloned().chain(missing_feeds));
        Status {
            in_force: problems.is_empty(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            interfaces: interfaces.status.clone(),
            policy: PolicyStatus {
                source: active.source.name.clone(),
                digest: active.digest.clone(),
                mode: active.policy.mode,
                rules: active.policy.rules.len(),
                reverts_at: trial.map(|trial| timestamp(trial.deadline_by_the_wall)),
            },
            lists: writer.sizes.as_ref().ok().map(|[allow, block]| ListSizes {
                allow: allow + active.policy.allow.len(),
                block: block + active.policy.block.len(),
                feed_entries: active.feed_entries(),
            }),
            fleet: writer.fleet.figures.clone(),
            problems,
            warnings: (active.instead_of_file.iter().chain(&*self.warnings))
                .chain(&writer.warnings)
                .chain(&*self.monitor.report())
                .chain(&*self.pilot.report())
                .cloned()
                .chain(active.file_warnings().chain(active.item_warnings()))
                .chain(stale_feeds)
                .chain(writer.fleet.warnings.iter().chain(&writer.proxy_warnings).cloned())
                .collect(),
        }
    }
}
