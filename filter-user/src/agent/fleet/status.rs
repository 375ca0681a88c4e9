//! What this host says about its fleet, to commands and to the other hosts.

use anyhow::Result;
use log::warn;
use tokio::time::Instant;

use super::{Fleet, Lists, Member, Progress};
use crate::{
    agent::Database,
    control::{FleetFigures, FleetStatus},
    fleet::{Report, ReportedHost},
    stats::Verdicts,
    store::Objection,
    text::{counted, quoted},
};

/// The most entries that a status speaks of one by one.
const MAX_NAMED: u32 = 10;

/// The messages in the bucket that were no record, since the agent started.
#[derive(Default)]
pub struct Skipped {
    count: u64,
    /// The bucket may be read again, and they must not be counted twice.
    last_sequence: u64,
    last_cause: String,
}

impl Skipped {
    pub fn note(&mut self, skipped: &[(u64, String)]) {
        for (sequence, cause) in skipped {
            if *sequence > self.last_sequence {
                self.count += 1;
                (self.last_sequence, self.last_cause) = (*sequence, cause.clone());
                // Whoever writes them must not be able to fill the log.
                if self.count.is_power_of_two() {
                    warn!("{self}");
                }
            }
        }
    }

    pub fn forget_sequences(&mut self) {
        self.last_sequence = 0;
    }
}

impl std::fmt::Display for Skipped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let count = counted(self.count as usize, "record", "records");
        write!(f, "skipped {count} of the fleet's; the last because {}", self.last_cause)
    }
}

/// The counters at the last report.
#[derive(Default)]
pub struct Meter(Option<(Instant, Verdicts)>);

impl Meter {
    /// The packets passed and dropped in a second, since the last call.
    fn advance(&mut self, now: Verdicts) -> [u64; 2] {
        let Some((then, before)) = self.0.replace((Instant::now(), now)) else { return [0; 2] };
        let millis = (then.elapsed().as_millis() as u64).max(1);
        [now.passed.since(before.passed), now.dropped.since(before.dropped)]
            .map(|it| it.packets.saturating_mul(1000).div_ceil(millis))
    }
}

impl Member {
    pub fn figures(&self) -> FleetFigures {
        let Progress { connected, backlog } = *self.progress.borrow();
        FleetFigures {
            name: self.settings.name.clone(),
            connected,
            unshared_changes: backlog.count,
            skipped_records: self.skipped.count,
        }
    }

    fn absence(&self) -> Option<String> {
        let why = self.lost.as_deref().unwrap_or("still connecting");
        let name = quoted(&self.settings.name);
        (!self.progress.borrow().connected).then(|| match self.waits_until {
            Some(deadline) => {
                let left = deadline.duration_since(Instant::now()).as_secs() + 1;
                format!("waiting up to {left} s more for the state of fleet {name}: {why}")
            }
            None if self.joined => format!("out of contact with fleet {name}: {why}"),
            None => format!("this host has never had the state of fleet {name}: {why}"),
        })
    }

    pub(super) fn report(&mut self, lists: &Lists) -> Result<Report> {
        // DHCP or cloud-init may name the host after the agent has started.
        if let Ok(name) = crate::host::name().trim().parse() {
            self.author.name = name;
        }
        let (filter, active) = lists.publisher.lock();
        let [passed_per_second, dropped_per_second] =
            self.meter.advance(filter.stats(&active.policy)?.all.total);
        let FleetFigures { unshared_changes, skipped_records, .. } = self.figures();
        Ok(Report {
            id: self.author.id.clone(),
            name: self.author.name.clone(),
            agent_version: env!("CARGO_PKG_VERSION").parse().map_err(anyhow::Error::msg)?,
            policy_digest: active.digest.parse().map_err(anyhow::Error::msg)?,
            passed_per_second,
            dropped_per_second,
            unshared_changes,
            skipped_records,
        })
    }
}

#[derive(Default)]
pub struct FleetReport {
    pub figures: Option<FleetFigures>,
    /// Set while a new host still waits for its fleet's state.
    pub problem: Option<String>,
    pub warnings: Vec<String>,
}

impl Fleet {
    pub fn report(&self) -> FleetReport {
        let mut warnings = Vec::from_iter(self.failure.clone());
        let Some(member) = &self.member else {
            return FleetReport { warnings, ..FleetReport::default() };
        };
        let mut absence = member.absence();
        let problem = absence.take_if(|_| member.waits_until.is_some());
        warnings.extend(absence.into_iter().chain(member.refusals.values().cloned()));
        warnings.extend((member.skipped.count > 0).then(|| member.skipped.to_string()));
        warnings.extend_from_slice(&member.objections);
        FleetReport { figures: Some(member.figures()), problem, warnings }
    }

    pub fn read_objections(&mut self, database: &Database) {
        let Some(member) = &mut self.member else { return };
        // A database that cannot be read is reported as a problem.
        let objections = database.get().and_then(|store| store.objections(MAX_NAMED));
        let (count, named) = objections.unwrap_or_default();
        let named = named.iter().map(|Objection { key, in_force, reason }| {
            let verb = if *in_force { "keeping the removed" } else { "refusing the fleet's" };
            format!("{verb} {} of {}: {reason}", key.list, key.range)
        });
        member.objections = named.collect();
        if let more @ 1.. = count.saturating_sub(MAX_NAMED.into()) {
            member
                .objections
                .push(format!("this host differs from the fleet on {more} more entries"));
        }
    }

    pub fn status(
        &mut self,
        database: &Database,
    ) -> impl Future<Output = Result<FleetStatus>> + use<> {
        self.read_objections(database);
        let FleetReport { problem, mut warnings, .. } = self.report();
        warnings.extend(problem);
        let known = self.member().map(|member| {
            let figures = member.figures();
            (figures.connected.then(|| member.link.hosts()), figures, member.author.id.clone())
        });
        async move {
            let (asked, figures, own_id) = known?;
            let mut hosts = Vec::new();
            if let Some(asked) = asked {
                match asked.await {
                    Ok(reported) => hosts = reported,
                    Err(error) => warnings.push(format!("cannot list the hosts: {error:#}")),
                }
            }
            let order = |it: &ReportedHost| {
                (it.report.name.as_str().to_owned(), it.report.id.as_str().to_owned())
            };
            hosts.sort_by_cached_key(order);
            Ok(FleetStatus { figures, id: own_id.as_str().to_owned(), hosts, warnings })
        }
    }
}
