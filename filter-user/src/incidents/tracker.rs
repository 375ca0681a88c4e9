//! Decides second by second whether there is an incident, and gathers what it needs to tell of it.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use super::{
    Incident, Point, Signature,
    analysis::{self, rounded},
    record::{KnownClients, Refusal, UsualRates},
    reservoir::Reservoir,
    usual::{Usual, is_unsolicited, source},
};
use crate::{
    capture::Frame,
    insight::{Episodes, Interval, Names, ONSET_SECONDS, Rates, Turn},
    policy::Alerts,
    range::AddressRange,
    samples::{Batch, SampledHello, SampledPacket},
    text::timestamp,
};

/// A source with 1% of an attack then has 80 samples.
const PACKETS: usize = 8192;
/// Traffic that passes is a flood at this many times its usual rate.
const UNUSUAL: f64 = 4.0;
/// If it keeps passing for this many seconds, it has become the usual.
const LONGEST_UNREFUSED: f64 = 3600.0;
/// After a longer time with no agent, an attack is a new one.
const LONGEST_GAP: Duration = Duration::from_mins(10);
const MOST_REFUSALS: usize = 20;
const MOST_SERVICES: usize = 20;

/// What the filter saw in about a second.
pub struct Second {
    pub end: SystemTime,
    pub interval: Interval,
    pub packets: Vec<SampledPacket>,
    pub hellos: Vec<SampledHello>,
}

pub enum Event {
    Began,
    /// Its packets have begun to be refused.
    Refusing,
    Ended(Box<Incident>, Vec<Frame>),
}

pub struct Tracker {
    episodes: Episodes,
    usual: Usual,
    /// From the first unusual second on, even before there have been enough for an incident.
    current: Option<Current>,
}

struct Current {
    incident: Incident,
    start: SystemTime,
    /// Those that were unusual, and the latest ones in a row with refusals at the threshold.
    seconds: f64,
    refusing_seconds: f64,
    packets: Reservoir<SampledPacket>,
    names: Names,
    /// Each known client's usual rate, and its packets that passed and were refused since.
    usual_rates: HashMap<AddressRange, f64>,
    clients: HashMap<AddressRange, [u64; 2]>,
    /// The packets that an earlier agent had counted, and told of.
    packets_before: u64,
    evidence: Option<Reservoir<Frame>>,
}

impl Tracker {
    pub fn new() -> Self {
        Self { episodes: Episodes::default(), usual: Usual::new(None), current: None }
    }

    /// Carries on with an incident that an earlier agent left, or ends it.
    pub fn resume(&mut self, mut incident: Incident, now: SystemTime) -> Option<Incident> {
        let start = incident.start();
        let last_seen = start + Duration::try_from_secs_f64(incident.seconds).unwrap_or_default();
        if now.duration_since(last_seen).is_ok_and(|it| it > LONGEST_GAP) || now < start {
            incident.summary.ended_at = Some(timestamp(last_seen));
            return Some(incident);
        }
        (self.episodes, self.usual) = (Episodes::resumed(), Usual::new(Some(incident.usual)));
        self.current = Some(Current::new(incident, start, &self.usual));
        None
    }

    pub fn is_on(&self) -> bool {
        self.episodes.is_under_attack()
    }

    /// Whether an incident is on, or may be beginning.
    pub fn is_watching(&self) -> bool {
        self.current.is_some()
    }

    pub fn has_alerted(&self) -> bool {
        self.current.as_ref().is_some_and(|it| it.incident.alerted)
    }

    pub fn record(&mut self, second: Second, alerts: &Alerts) -> Vec<Event> {
        let (now, usual, threshold) =
            (UsualRates::of(&second), self.usual.rates(), self.episodes.threshold(alerts));
        let is_stale = self
            .current
            .as_ref()
            .is_some_and(|it| !it.incident.alerted && it.seconds > LONGEST_UNREFUSED);
        let unsolicited = usual
            .filter(|_| !is_stale)
            .map_or(0.0, |it| now.unsolicited_per_second - UNUSUAL * it.unsolicited_per_second);
        let rates = second.interval.rates();
        let (refused, seconds) = (rates.refused(), second.interval.seconds);
        let (rate, was_on) = (refused.max(unsolicited), self.is_on());
        let turn = self.episodes.record_rate(rate, &second.interval, alerts);

        if rate < threshold && !was_on {
            // The second after a burst may hold its end.
            if self.current.take().is_none() {
                self.usual.learn(second);
            }
            return Vec::new();
        }
        self.usual.interrupt();
        let current = self.current.get_or_insert_with(|| {
            let start = second.end - Duration::from_secs_f64(seconds);
            Current::new(Incident::new(start, usual.unwrap_or_default()), start, &self.usual)
        });
        current.follow(&second, &rates);
        if rate >= threshold {
            current.add(without_usual(&rates, now, usual), second, unsolicited >= threshold);
        }
        current.refusing_seconds =
            if refused >= threshold { current.refusing_seconds + seconds } else { 0.0 };

        let mut events =
            Vec::from_iter(matches!(turn, Some(Turn::Started)).then_some(Event::Began));
        if current.refusing_seconds >= ONSET_SECONDS
            && !std::mem::replace(&mut current.incident.alerted, true)
        {
            events.push(Event::Refusing);
        }
        if matches!(turn, Some(Turn::Ended(_))) {
            events.extend(self.end());
            if is_stale {
                self.usual = Usual::new(None);
            }
        }
        events
    }

    fn end(&mut self) -> Option<Event> {
        let mut current = self.current.take()?;
        let mut incident = current.describe(&self.usual);
        incident.summary.ended_at =
            Some(timestamp(current.start + Duration::from_secs_f64(incident.seconds)));
        let rates = &mut incident.rates;
        rates.points.truncate(
            Duration::from_secs_f64(incident.seconds + 0.5)
                .as_secs()
                .div_ceil(rates.step_seconds.max(1).into()) as usize,
        );
        Some(Event::Ended(Box::new(incident), current.evidence()))
    }

    /// The one that is on, as far as it has come.
    pub fn incident(&self) -> Option<Incident> {
        self.current.as_ref().filter(|_| self.is_on()).map(|it| it.describe(&self.usual))
    }

    pub fn evidence(&mut self) -> Vec<Frame> {
        self.current.as_mut().map(Current::evidence).unwrap_or_default()
    }

    /// At most `most` are kept, with the same chance for each.
    pub fn add_evidence(&mut self, frames: Vec<Frame>, most: usize) {
        if let Some(current) = &mut self.current {
            let kept = current.evidence.get_or_insert_with(|| Reservoir::new(most));
            frames.into_iter().for_each(|frame| kept.offer(1.0, || frame));
        }
    }

    pub fn note_protected(&mut self, services: impl Iterator<Item = String>) {
        if let Some(Current { incident: Incident { protected_services: known, .. }, .. }) =
            &mut self.current
        {
            known.extend(services);
            known.sort();
            known.dedup();
            known.truncate(MOST_SERVICES);
        }
    }
}

/// The attack's own packets and bits a second: all that is refused, and what passes beyond the usual.
fn without_usual(rates: &Rates, now: UsualRates, usual: Option<UsualRates>) -> [f64; 2] {
    let usual = usual.unwrap_or(now).passed;
    [
        rates.refused() + (now.passed.packets_per_second - usual.packets_per_second).max(0.0),
        rates.dropped.bits_per_second
            + rates.would_drop.bits_per_second
            + (now.passed.bits_per_second - usual.bits_per_second).max(0.0),
    ]
}

#[expect(clippy::cast_sign_loss, reason = "rates and times are never negative")]
impl Current {
    fn new(incident: Incident, start: SystemTime, usual: &Usual) -> Self {
        Self {
            packets_before: incident.summary.packets,
            incident,
            start,
            seconds: 0.0,
            refusing_seconds: 0.0,
            packets: Reservoir::new(PACKETS),
            names: Names::default(),
            usual_rates: usual.clients(),
            clients: HashMap::new(),
            evidence: None,
        }
    }

    fn seconds_until(&self, time: SystemTime) -> f64 {
        time.duration_since(self.start).unwrap_or_default().as_secs_f64()
    }

    /// For every second, the quiet ones between pulses too.
    fn follow(&mut self, second: &Second, rates: &Rates) {
        let all = [rates.passed, rates.dropped, rates.would_drop];
        let point = Point {
            packets_per_second: all.iter().map(|it| it.packets_per_second).sum::<f64>().round()
                as u64,
            bits_per_second: all.iter().map(|it| it.bits_per_second).sum::<f64>().round() as u64,
            refused_per_second: rates.refused().round() as u64,
        };
        let before = (self.seconds_until(second.end) - second.interval.seconds).max(0.0);
        self.incident.rates.record(before.round() as u32, point);
    }

    /// For a second of the attack. `is_passing` if a flood passes in it.
    fn add(&mut self, [packets, bits]: [f64; 2], second: Second, is_passing: bool) {
        let Second { end, interval, packets: samples, mut hellos } = second;
        self.seconds += interval.seconds;
        self.incident.seconds = rounded(self.seconds_until(end));
        let Incident { summary, refusals, .. } = &mut self.incident;
        summary.peak.packets_per_second = summary.peak.packets_per_second.max(packets.round());
        summary.peak.bits_per_second = summary.peak.bits_per_second.max(bits.round());
        summary.packets += (packets * interval.seconds).round() as u64;
        summary.bytes += (bits * interval.seconds / 8.0).round() as u64;
        for (cause, moved) in interval.moved.iter().filter(|it| it.0.reason.refuses()) {
            summary.refused_packets += moved.packets;
            let (verdict, reason, rule) =
                (cause.verdict.name(), cause.reason.name(), cause.by.name());
            match refusals
                .iter_mut()
                .find(|it| it.verdict == verdict && it.reason == reason && it.rule == rule)
            {
                Some(known) => known.packets += moved.packets,
                None => refusals.push(Refusal {
                    verdict: verdict.to_owned(),
                    reason: reason.to_owned(),
                    rule,
                    packets: moved.packets,
                }),
            }
        }
        refusals.sort_by_key(|it| std::cmp::Reverse(it.packets));
        refusals.truncate(MOST_REFUSALS);

        for sample in samples {
            let is_refused = sample.cause.reason.refuses();
            if self.usual_rates.contains_key(&source(&sample)) {
                self.clients.entry(source(&sample)).or_default()[usize::from(is_refused)] +=
                    u64::from(sample.weight);
            }
            if is_refused || (is_passing && is_unsolicited(&sample)) {
                self.packets.offer(sample.weight.into(), || sample);
            }
        }
        hellos.retain(|it| it.cause.reason.refuses());
        self.names.record(Batch { samples: hellos, is_cut: false });
    }

    fn describe(&self, usual: &Usual) -> Incident {
        let mut incident = self.incident.clone();
        // The samples of an earlier agent are gone, and what it made of them stands until these weigh more.
        if incident.summary.packets <= 2 * self.packets_before
            && !incident.summary.targets.is_empty()
        {
            return incident;
        }
        let mut attack: Vec<_> = self.packets.iter().collect();
        let heavy = analysis::heavy_sources(&attack, self.seconds, &self.usual_rates);
        let is_client = |it: &AddressRange| {
            self.usual_rates.contains_key(it) && heavy.iter().all(|own| own.address != *it)
        };
        attack.retain(|it| !is_client(&source(it.0)));
        let real: Vec<_> = usual.packets().filter(|it| is_client(&source(it.0))).collect();

        let clients: Vec<_> =
            self.clients.iter().filter(|it| is_client(it.0)).map(|it| it.1).collect();
        let [passed, refused] =
            [0, 1].map(|nth| clients.iter().map(|it| it[nth]).sum::<u64>() as f64);
        if !clients.is_empty() {
            incident.known_clients = Some(KnownClients {
                count: clients.len(),
                passed_share: rounded(passed / (passed + refused)),
            });
        }
        // Without real traffic to try it on, a new signature is worth less than an old one.
        if !real.is_empty() || self.packets_before == 0 || incident.signature.is_none() {
            incident.signature = Signature::find(&attack, &real);
        }
        let names = self.names.heaviest(usize::MAX);
        let count = |it: &crate::stats::NameTally| (it.dropped + it.would_drop) as f64;
        let hellos: f64 = names.iter().map(count).sum();
        incident.traffic = analysis::traits(&attack);
        incident.traffic.hostnames =
            analysis::commonest(names.iter().map(|it| (&it.name, count(it) / hellos)));
        (incident.summary.targets, incident.summary.sources) = (analysis::targets(&attack), heavy);
        incident
    }

    fn evidence(&mut self) -> Vec<Frame> {
        let Some(kept) = &mut self.evidence else { return Vec::new() };
        kept.trim();
        let mut frames: Vec<_> = kept.iter().map(|it| it.0.clone()).collect();
        frames.sort_by_key(|it| it.time);
        frames
    }
}
