//! Follows the traffic second by second, and answers `top` and `why`.

mod alerts;
mod destinations;
mod exporter;
mod incidents;
mod metrics;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use log::debug;
use tokio::{sync::mpsc, time::Interval};

pub use self::alerts::Alerts;
use self::{exporter::Exporter, incidents::Recorder};
use super::{
    autopilot::Pilot,
    connections::Connections,
    publisher::Publisher,
    worker::{Chore, Part, Worker, every},
};
use crate::{
    autopilot::{ServiceReport, Services, State},
    control::Blocked,
    explain::{Explanation, Question, SampledDrop, Subject},
    host::Namespace,
    incidents::{Incident, Second},
    insight::{self, History, Names, Rankings, RecentDrops, Top},
    kernel::{Cursor, DebugLog, Filter},
    lists::Entry,
    outlets::Visit,
    policy::PrefixLengths,
    range::{AddressRange, AddressSet},
    samples::{Cause, SampledHello, SampledPacket},
    stats::Stats,
};

/// How many names `stats` lists, and kinds of drop `why` does.
const SHOWN: usize = 20;
const DEBUG_POLL: Duration = Duration::from_millis(200);

pub struct Monitor {
    publisher: Arc<Publisher>,
    history: History,
    drops: RecentDrops,
    names: Names,
    packets_read: Cursor,
    hellos_read: Cursor,
    /// Those that have been read since the last full second.
    unrecorded: (Vec<SampledPacket>, Vec<SampledHello>),
    incidents: Recorder,
    alerts: Alerts,
    stale_feeds: BTreeSet<String>,
    exporter: Exporter,
    connections: Worker<Connections>,
    pilot: Worker<Pilot>,
    /// The packets that have opened a connection, estimated.
    openings: HashMap<Arc<Cause>, u64>,
    debug_log: Option<DebugLog>,
    polls: [Interval; 2],
}

impl Part for Monitor {
    /// Warnings for `status`.
    type Report = Vec<String>;

    fn report(&self) -> Vec<String> {
        self.exporter.failure.iter().chain(&self.incidents.failure).cloned().collect()
    }

    async fn next_chore(&mut self) -> Chore<Self> {
        let [seconds, debug_poll] = &mut self.polls;
        tokio::select! {
            _ = seconds.tick() => Box::new(Self::each_second),
            _ = debug_poll.tick(), if self.debug_log.is_some() => Box::new(|it| {
                let lines = it.debug_log.iter_mut().flat_map(|log| log.drain(&it.publisher.active().policy));
                lines.for_each(|line| debug!("{line}"));
            }),
        }
    }
}

impl Monitor {
    pub fn new(
        publisher: Arc<Publisher>,
        alerts: Alerts,
        (connections, pilot): (Worker<Connections>, Worker<Pilot>),
        visits: mpsc::Sender<Visit>,
    ) -> Result<Self> {
        let mut filter = publisher.filter.lock();
        let history = History::new(Instant::now(), filter.counts()?);
        let debug_log = publisher.settings.debug.then(|| DebugLog::new(&mut filter)).transpose()?;
        drop(filter);
        Ok(Self {
            incidents: Recorder::new(publisher.clone(), alerts.clone()),
            publisher,
            history,
            drops: RecentDrops::default(),
            names: Names::default(),
            packets_read: Cursor::default(),
            hellos_read: Cursor::default(),
            unrecorded: Default::default(),
            alerts,
            stale_feeds: BTreeSet::new(),
            exporter: Exporter::new(visits),
            connections,
            pilot,
            openings: HashMap::new(),
            debug_log,
            polls: [Duration::from_secs(1), DEBUG_POLL].map(every),
        })
    }

    fn each_second(&mut self) {
        let followed = self.take_samples().and_then(|()| {
            let counts = self.publisher.filter.lock().counts()?;
            let interval = self.history.record(Instant::now(), counts);
            let (packets, hellos) = std::mem::take(&mut self.unrecorded);
            if self.incidents.tracker.is_watching() {
                let protected =
                    self.services()?.watched.into_iter().filter(|it| it.state == State::Protected);
                self.incidents.tracker.note_protected(protected.map(|it| it.name));
            }
            self.incidents.record(Second { end: SystemTime::now(), interval, packets, hellos })
        });
        if let Err(error) = followed {
            debug!("cannot follow the traffic: {error:#}");
        }
        self.alerts.follow_stale_feeds(&mut self.stale_feeds);
        self.open_endpoint();
    }

    fn take_samples(&mut self) -> Result<()> {
        let filter = self.publisher.filter.lock();
        let packets = filter.sampled_packets(&mut self.packets_read)?.samples;
        for sample in packets.iter().filter(|it| it.opens_connection) {
            *self.openings.entry(sample.cause.clone()).or_default() += u64::from(sample.weight);
        }
        self.unrecorded.0.extend_from_slice(&packets);
        self.drops.record(filter.time()?, packets);
        let hellos = filter.sampled_hellos(&mut self.hellos_read)?;
        self.unrecorded.1.extend_from_slice(&hellos.samples);
        self.names.record(hellos);
        Ok(())
    }

    /// It must come once the filter is on, so that a failed start ends no incident.
    pub fn resume_incident(&mut self) {
        self.incidents.resume();
    }

    pub fn save_incident(&mut self) {
        self.incidents.save();
    }

    pub fn incident(&self) -> Option<Incident> {
        self.incidents.tracker.incident()
    }

    pub fn stats(&mut self) -> Result<Stats> {
        self.take_samples()?;
        let (filter, active) = self.publisher.lock();
        Ok(Stats { hostnames: self.names.heaviest(SHOWN), ..filter.stats(&active.policy)? })
    }

    pub fn stats_to(&self, range: AddressRange) -> Result<Stats> {
        let (filter, active) = self.publisher.lock();
        filter.stats_to(&active.policy, range)
    }

    /// The caller must not hold the filter, which the autopilot may be waiting for.
    fn services(&self) -> Result<Services> {
        self.pilot.run(Pilot::services).block()
    }

    pub fn top(&self) -> Result<Top> {
        let mut services = self.services()?.watched;
        services.retain(|it| it.state != State::Calm);
        services.sort_by(ServiceReport::worst_first);
        let (open, filter) = (self.connections.open(), self.publisher.filter.lock());
        let interval = self.history.until(Instant::now(), &filter.counts()?);
        let (now, packets) = (filter.time()?, filter.sampled_packets(&mut Cursor::default())?);
        let mut heaviest =
            Rankings::new(now, &packets, &filter.sampled_hellos(&mut Cursor::default())?);
        heaviest.add_hostnames(now, &filter.unread_hellos()?);
        drop(filter);
        let databases = &self.publisher.active().geo.databases;
        heaviest.locate(now, &packets, |address| databases.look_up(address));
        Ok(Top {
            rates: interval.rates(),
            history: self.history.seconds(),
            drops: interval.drops(),
            heaviest,
            connections: open.ranked(now, &packets),
            services,
        })
    }

    pub fn blocked(&self, ranges: &[AddressRange], mut peers: Vec<IpAddr>) -> Result<Blocked> {
        let ((filter, active), ranges) = (self.publisher.lock(), AddressSet::new(ranges));
        let levels = filter.levels()?;
        peers.retain(|&peer| {
            [peer, active.policy.client_address(peer)].iter().any(|&it| ranges.covers(it.into()))
                && levels.is_blocked(peer)
        });
        Ok(Blocked { namespace: Namespace::own_inode()?, peers })
    }

    /// `entries` are the stored ones that hold the address.
    pub fn why(&mut self, question: &Question, entries: &[Entry]) -> Result<Explanation> {
        self.take_samples()?;
        let (home, open) = (&self.publisher.settings.home, self.connections.open());
        let services = self.services()?.watched;
        let databases = &self.publisher.active().geo.databases;
        self.publisher.with_filter(|filter, policy| {
            let mut explanation = Subject { filter, policy, entries, home }.explain(question)?;
            explanation.services = services
                .into_iter()
                .filter(|it| it.state == State::Protected && question.may_mean(&it.name))
                .collect();
            let address = question.address.map(|it| policy.client_address(it));
            let question = &Question { address, ..question.clone() };
            let (now, packets) = (filter.time()?, filter.sampled_packets(&mut Cursor::default())?);
            let connections =
                address.map(|it| open.of(PrefixLengths::SOURCE.around(it), now, &packets));
            let sampled_drops = self.sampled_drops(filter, question)?;
            let whereabouts = address.map(|it| databases.look_up(it)).unwrap_or_default();
            Ok(Explanation { whereabouts, connections, sampled_drops, ..explanation })
        })
    }

    /// Those of the address's source, or without one, of the name's hellos.
    fn sampled_drops(&self, filter: &Filter, question: &Question) -> Result<Vec<SampledDrop>> {
        let mut seen = Vec::new();
        if let Some(source) = question.address.map(|it| PrefixLengths::SOURCE.around(it)) {
            let own = self.drops.iter().filter(|it| source.contains(it.source.ip()));
            let service = |protocol, port| insight::service(protocol, port).to_string();
            seen.extend(own.map(|it| {
                (it.cause.clone(), service(it.protocol, it.destination.port()), it.time)
            }));
        } else {
            let hellos = filter.sampled_hellos(&mut Cursor::default())?.samples.into_iter();
            let own = hellos.filter(|it| {
                it.cause.reason.refuses() && question.hostname.as_ref() == Some(&it.name)
            });
            seen.extend(own.map(|it| (it.cause, "tls".to_owned(), it.time)));
        }
        let mut kinds = BTreeMap::<_, (Duration, u32)>::new();
        for (cause, service, time) in seen {
            let (latest, samples) = kinds.entry((cause, service)).or_default();
            (*latest, *samples) = (time.max(*latest), *samples + 1);
        }
        let now = filter.time()?;
        let describe = |((cause, service), (latest, samples)): ((Arc<Cause>, _), _)| SampledDrop {
            seconds_ago: now.saturating_sub(latest).as_secs(),
            verdict: cause.verdict.name().to_owned(),
            reason: cause.reason.name().to_owned(),
            rule: cause.by.name(),
            service,
            samples,
        };
        let mut drops: Vec<_> = kinds.into_iter().map(describe).collect();
        drops.sort_by_key(|it| (it.seconds_ago, std::cmp::Reverse(it.samples)));
        drops.truncate(SHOWN);
        Ok(drops)
    }
}
