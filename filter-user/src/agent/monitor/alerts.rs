//! Tells the log and the webhook of each episode, once.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use log::{info, warn};

use crate::{
    agent::publisher::Publisher,
    insight::{Attack, Episodes, Heavy, Interval, Rankings, Turn},
    kernel::{Cursor, Filter},
    outlets::{Alert, Webhook},
    text::{abridged, quoted},
};

const NAMED: usize = 3;

#[derive(Clone)]
pub struct Alerts {
    publisher: Arc<Publisher>,
    pub webhook: Arc<Webhook>,
}

impl Alerts {
    pub fn new(publisher: Arc<Publisher>, webhook: Webhook) -> Self {
        Self { publisher, webhook: Arc::new(webhook) }
    }

    pub fn raise(&self, event: &'static str, text: String) {
        warn!("{text}");
        if let Some(url) = &self.publisher.active().policy.alerts.webhook {
            self.webhook.post(url, Alert { event, text });
        }
    }
}

/// Decides when traffic or a feed deserves an alert.
pub struct Alarms {
    pub alerts: Alerts,
    pub episodes: Episodes,
    /// Who sent what when the attack was at its worst.
    at_peak: String,
    stale_feeds: BTreeSet<String>,
}

impl Alarms {
    pub fn new(alerts: Alerts) -> Self {
        let (episodes, at_peak, stale_feeds) = Default::default();
        Self { alerts, episodes, at_peak, stale_feeds }
    }

    pub fn follow_attack(&mut self, interval: &Interval) -> Result<()> {
        let publisher = &self.alerts.publisher;
        match self.episodes.record(interval, &publisher.active().policy.alerts) {
            None => {}
            Some(Turn::Grew) => self.at_peak = culprits(&rankings(&publisher.filter.lock())?),
            Some(Turn::Started) => {
                self.at_peak = culprits(&rankings(&publisher.filter.lock())?);
                let (rates, drops) = (interval.rates(), interval.drops());
                let verb =
                    if rates.is_mostly_observed() { "observe mode would drop" } else { "dropping" };
                let causes =
                    drops.iter().take(NAMED).map(|it| cause(&it.reason, it.rule.as_deref()));
                let text = format!(
                    "attack started: {verb} {} packets/s and passing {}, as {}. {} {} shows more",
                    abridged(rates.refused()),
                    abridged(rates.passed.packets_per_second),
                    causes.collect::<Vec<_>>().join(", "),
                    self.at_peak,
                    publisher.settings.home.command("top")
                );
                self.alerts.raise("attack-started", text);
            }
            Some(Turn::Ended(attack)) => {
                let text = format!("attack ended {}. {}", summary(&attack), self.at_peak);
                self.alerts.raise("attack-ended", text);
            }
        }
        Ok(())
    }

    pub fn follow_feeds(&mut self) {
        let stale = self.alerts.publisher.active().stale_feeds();
        let known = std::mem::replace(&mut self.stale_feeds, stale.keys().cloned().collect());
        for (_, trouble) in stale.iter().filter(|it| !known.contains(it.0)) {
            self.alerts.raise("feed-stale", format!("feed stale: {trouble}"));
        }
        for name in known.iter().filter(|it| !stale.contains_key(*it)) {
            info!("feed {} is no longer stale", quoted(name));
        }
    }
}

fn cause(reason: &str, rule: Option<&str>) -> String {
    rule.map_or(reason.to_owned(), |rule| format!("{reason} of {}", quoted(rule)))
}

fn summary(attack: &Attack) -> String {
    let mut causes: Vec<_> = attack.packets.iter().collect();
    causes.sort_by_key(|(cause, packets)| (Reverse(**packets), *cause));
    let causes = causes.iter().take(NAMED).map(|(it, packets)| {
        format!(
            "{} {}",
            abridged(**packets as f64),
            cause(it.reason.name(), it.by.name().as_deref())
        )
    });
    format!(
        "after {}: refused {} packets, at up to {} a second ({})",
        humantime::format_duration(Duration::from_secs_f64(attack.seconds.round())),
        abridged(attack.packets.values().sum::<u64>() as f64),
        abridged(attack.peak_rate),
        causes.collect::<Vec<_>>().join(", ")
    )
}

fn rankings(filter: &Filter) -> Result<Rankings> {
    let (now, packets) = (filter.time()?, filter.sampled_packets(&mut Cursor::default())?);
    Ok(Rankings::new(now, &packets, &filter.sampled_hellos(&mut Cursor::default())?))
}

fn culprits(heaviest: &Rankings) -> String {
    let names = |ranking: &[Heavy]| {
        let mut refused: Vec<_> = ranking.iter().filter(|it| it.rates.refused() > 0.0).collect();
        refused.sort_by(|a, b| b.rates.refused().total_cmp(&a.rates.refused()));
        let named = refused
            .iter()
            .take(NAMED)
            .map(|it| format!("{} (~{}/s)", quoted(&it.name), abridged(it.rates.refused())));
        Some(named.collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty())
    };
    let from =
        names(&heaviest.sources).unwrap_or_else(|| "many sources, or forged ones".to_owned());
    let rest = [(", to ", &heaviest.ports), (", with hellos for ", &heaviest.hostnames)];
    let rest =
        rest.into_iter().filter_map(|(lead, ranking)| Some(lead.to_owned() + &names(ranking)?));
    format!("Mostly from {from}{}.", rest.collect::<String>())
}
