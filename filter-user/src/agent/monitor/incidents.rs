//! Saves the incidents that the tracker finds, and raises their alerts.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use log::{info, warn};

use super::Alerts;
use crate::{
    agent::publisher::Publisher,
    capture::{Describer, Frame},
    incidents::{Archive, Event, Incident, Refusal, Second, Tracker},
    insight::Rates,
    kernel::{CopiedFrame, Cursor},
    policy::Incidents as Limits,
    text::{abridged, joined, quoted},
};

/// A killed agent loses no more of an incident than this.
const SAVE_EVERY: Duration = Duration::from_secs(5);
const PRUNE_EVERY: Duration = Duration::from_mins(1);
const NAMED: usize = 3;

pub struct Recorder {
    publisher: Arc<Publisher>,
    alerts: Alerts,
    archive: Archive,
    pub tracker: Tracker,
    evidence_read: Cursor,
    saved_at: Instant,
    /// When, and by which limits.
    pruned: Option<(Instant, Limits)>,
    /// Why the history is not being kept, if it is not.
    pub failure: Option<String>,
}

impl Recorder {
    pub fn new(publisher: Arc<Publisher>, alerts: Alerts) -> Self {
        let (archive, tracker) = (Archive::of(&publisher.settings.home), Tracker::new());
        let (evidence_read, pruned, failure) = Default::default();
        Self {
            publisher,
            alerts,
            archive,
            tracker,
            evidence_read,
            saved_at: Instant::now(),
            pruned,
            failure,
        }
    }

    /// Takes up the incident that an earlier agent left open.
    pub fn resume(&mut self) {
        let last = self.archive.incidents().ok().and_then(|mut all| all.next_back());
        let Some(open) = last.filter(|it| it.summary.ended_at.is_none()) else { return };
        let evidence = self.archive.evidence(&open);
        self.alerts.set_incident(Some(&open.summary));
        match self.tracker.resume(open, SystemTime::now()) {
            Some(ended) => self.end(&ended, &evidence),
            None => self.tracker.add_evidence(evidence, self.limits().packets as usize),
        }
    }

    fn limits(&self) -> Limits {
        self.publisher.active().policy.incidents
    }

    pub fn record(&mut self, second: Second) -> Result<()> {
        let rates = second.interval.rates();
        let events = self.tracker.record(second, &self.publisher.active().policy.alerts);
        let gathered = self.gather_evidence();
        for event in &events {
            match event {
                Event::Ended(incident, evidence) => self.end(incident, evidence),
                Event::Refusing => {
                    self.save().inspect(|it| {
                        self.alerts.raise("attack-started", self.started(it, &rates));
                    });
                }
                Event::Began if events.len() == 1 => {
                    self.save()
                        .inspect(|it| info!("a flood has begun. {}", self.sources_and_targets(it)));
                }
                Event::Began => {}
            }
        }
        if self.saved_at.elapsed() >= SAVE_EVERY {
            self.save();
        }
        let limits = self.limits();
        if self.pruned.is_none_or(|(then, by)| then.elapsed() >= PRUNE_EVERY || by != limits) {
            self.pruned = Some((Instant::now(), limits));
            self.archive.prune(&limits, SystemTime::now(), "")?;
        }
        gathered
    }

    fn gather_evidence(&mut self) -> Result<()> {
        let limits = self.limits();
        if !self.tracker.is_watching() || !limits.keeps_any() || limits.packets == 0 {
            return Ok(());
        }
        let (copied, mut describer) =
            (self.publisher.filter.lock().evidence(&mut self.evidence_read)?, Describer::default());
        let frames = copied.into_iter().map(|(CopiedFrame { header, mut bytes }, cause)| {
            bytes.truncate(usize::from(header.payload_offset) + limits.payload_bytes as usize);
            describer.describe(&header, bytes, Some(&cause))
        });
        self.tracker.add_evidence(frames.collect(), limits.packets as usize);
        Ok(())
    }

    /// Returns the incident that is on.
    pub fn save(&mut self) -> Option<Incident> {
        let (incident, evidence) = (self.tracker.incident()?, self.tracker.evidence());
        self.store(&incident, &evidence);
        Some(incident)
    }

    fn store(&mut self, incident: &Incident, evidence: &[Frame]) {
        self.saved_at = Instant::now();
        self.alerts.set_incident(Some(&incident.summary));
        let saved = self.archive.save(incident, evidence, &self.limits(), SystemTime::now());
        let failure = saved
            .err()
            .map(|error| format!("incident {} is not stored: {error:#}", incident.summary.id));
        failure.iter().filter(|_| failure != self.failure).for_each(|it| warn!("{it}"));
        self.failure = failure;
    }

    fn end(&mut self, incident: &Incident, evidence: &[Frame]) {
        self.store(incident, evidence);
        let length = humantime::format_duration(incident.length());
        let peak = abridged(incident.summary.peak.packets_per_second);
        if incident.alerted {
            let refusals = incident.refusals.iter().take(NAMED);
            let causes: Vec<_> = refusals
                .map(|it| format!("{} {}", abridged(it.packets as f64), it.cause()))
                .collect();
            let refused = abridged(incident.summary.refused_packets as f64);
            let text = format!(
                "attack ended after {length}, at up to {peak} packets a second: refused {refused} ({}). {}",
                joined(&causes),
                self.sources_and_targets(incident)
            );
            self.alerts.raise("attack-ended", text);
        } else {
            info!(
                "the flood ended after {length}, at up to {peak} packets a second. {}",
                self.sources_and_targets(incident)
            );
        }
        self.alerts.set_incident(None);
    }

    fn started(&self, incident: &Incident, rates: &Rates) -> String {
        let verb = if rates.is_mostly_observed() { "observe mode would drop" } else { "dropping" };
        let causes: Vec<_> = incident.refusals.iter().take(NAMED).map(Refusal::cause).collect();
        format!(
            "attack started: {verb} {} packets/s and passing {}, as {}. {}",
            abridged(rates.refused()),
            abridged(rates.passed.packets_per_second),
            joined(&causes),
            self.sources_and_targets(incident)
        )
    }

    /// Who sent it at what, and where to read more.
    fn sources_and_targets(&self, incident: &Incident) -> String {
        let names: Vec<_> =
            incident.traffic.hostnames.iter().take(NAMED).map(|it| quoted(&it.name)).collect();
        let rest =
            [(", to ", joined(&incident.summary.targets)), (", with hellos for ", joined(&names))];
        let rest: String = rest
            .into_iter()
            .filter(|it| !it.1.is_empty())
            .map(|(lead, it)| lead.to_owned() + &it)
            .collect();
        let more =
            self.publisher.settings.home.command(&format!("incident show {}", incident.summary.id));
        format!("From {}{rest}. {more} shows more", incident.summary.senders(NAMED))
    }
}
