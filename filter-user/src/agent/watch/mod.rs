//! Follows the traffic second by second, and answers `top` and `why`.

mod alerts;
mod metrics;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use log::debug;
use tokio::sync::mpsc;

use self::{alerts::Alarms, metrics::Exporter};
use super::Agent;
use crate::{
    explain::{Explanation, Question, SampledDrop, Subject},
    insight::{self, History, Names, Rankings, RecentDrops, Top},
    kernel::{Cursor, Filter},
    lists::List,
    outlets::{Visit, Webhook},
    policy::PrefixLengths,
    samples::Cause,
    stats::Stats,
};

/// How many names `stats` lists, and kinds of drop `why` does.
const SHOWN: usize = 20;

pub struct Watch {
    history: History,
    drops: RecentDrops,
    names: Names,
    packets_read: Cursor,
    hellos_read: Cursor,
    alarms: Alarms,
    pub exporter: Exporter,
}

impl Watch {
    pub fn new(filter: &Filter, webhook: Webhook, visits: mpsc::Sender<Visit>) -> Result<Self> {
        Ok(Self {
            history: History::new(Instant::now(), filter.counts()?),
            drops: RecentDrops::default(),
            names: Names::default(),
            packets_read: Cursor::default(),
            hellos_read: Cursor::default(),
            alarms: Alarms::new(webhook),
            exporter: Exporter::new(visits),
        })
    }
}

impl Agent {
    /// Call it once a second.
    pub(super) fn follow_traffic(&mut self) {
        let followed = self.take_samples().and_then(|()| {
            let interval = self.watch.history.record(Instant::now(), self.filter.counts()?);
            self.follow_attack(&interval)
        });
        if let Err(error) = followed {
            debug!("cannot read the counters: {error:#}");
        }
    }

    fn take_samples(&mut self) -> Result<()> {
        let Self { filter, watch, .. } = self;
        watch
            .drops
            .record(filter.time()?, filter.sampled_packets(&mut watch.packets_read)?.samples);
        self.take_hellos()
    }

    fn take_hellos(&mut self) -> Result<()> {
        self.watch.names.record(self.filter.sampled_hellos(&mut self.watch.hellos_read)?);
        Ok(())
    }

    pub(super) fn stats(&mut self) -> Result<Stats> {
        self.take_hellos()?;
        let hostnames = self.watch.names.heaviest(SHOWN);
        Ok(Stats { hostnames, ..self.filter.stats(&self.active.policy)? })
    }

    pub(super) fn top(&self) -> Result<Top> {
        let interval = self.watch.history.until(Instant::now(), &self.filter.counts()?);
        Ok(Top {
            rates: interval.rates(),
            history: self.watch.history.seconds(),
            drops: interval.drops(),
            heaviest: self.rankings()?,
        })
    }

    fn rankings(&self) -> Result<Rankings> {
        let now = self.filter.time()?;
        let packets = self.filter.sampled_packets(&mut Cursor::default())?;
        Ok(Rankings::new(now, &packets, &self.filter.sampled_hellos(&mut Cursor::default())?))
    }

    pub(super) fn why(&mut self, question: &Question) -> Result<Explanation> {
        self.take_samples()?;
        let mut entries = Vec::new();
        for (address, list) in
            question.address.iter().flat_map(|&it| [(it, List::Allow), (it, List::Block)])
        {
            entries.extend(self.stored_entries(list, address.into())?);
        }
        let (filter, policy, home) = (&self.filter, &self.active.policy, &self.settings.home);
        let explanation = Subject { filter, policy, entries: &entries, home }.explain(question)?;
        Ok(Explanation { sampled_drops: self.sampled_drops(question)?, ..explanation })
    }

    /// Those of the address's source, or without one, of the name's hellos.
    fn sampled_drops(&self, question: &Question) -> Result<Vec<SampledDrop>> {
        let mut seen = Vec::new();
        if let Some(source) = question.address.map(|it| PrefixLengths::SOURCE.around(it)) {
            let own = self.watch.drops.iter().filter(|it| source.contains(it.source.ip()));
            let service = |protocol, port| insight::service(protocol, port).to_string();
            seen.extend(own.map(|it| {
                (it.cause.clone(), service(it.protocol, it.destination.port()), it.time)
            }));
        } else {
            let hellos = self.filter.sampled_hellos(&mut Cursor::default())?.samples.into_iter();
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
        let now = self.filter.time()?;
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
