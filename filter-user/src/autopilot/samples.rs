//! Learns who a service's clients are from the kernel's samples, and tells the kernel.

use std::{collections::VecDeque, net::IpAddr};

use filter_common::{
    protocol::TCP,
    resemblance::{Features, SLOTS},
    service::{HOST, Origin},
};

use super::{Autopilot, service::Server};
use crate::{
    host,
    kernel::{Client, Sample, Standing},
    policy::{Policy, PrefixLengths, ServiceName},
    range::AddressRange,
};

/// A real client's flow is a session by then.
const SESSION_AFTER: f64 = 3.5;
const MOST_WAITING: usize = 16_384;
const SCORING_PERIOD: f64 = 0.2;
/// At most this many services are scored in one round.
const SCORED_AT_ONCE: usize = 8;
const LIMITED_MEMORY: f64 = 10.0;
const PROXY_PERIOD: f64 = 1.0;

#[derive(Default)]
pub struct Sampling {
    /// Strangers from a calm time that may turn out to be real: when, where, and by which session.
    waiting: VecDeque<(f64, ServiceName, u64, Features)>,
    scored_at: f64,
    /// The services that are scored next come after this one.
    last_scored: Option<ServiceName>,
    proxies_at: f64,
}

pub fn source_of(policy: &Policy, peer: IpAddr) -> AddressRange {
    PrefixLengths::SOURCE.around(policy.client_address(peer))
}

impl Autopilot {
    pub(super) fn take_samples(&mut self, policy: &Policy) {
        for (slot, sample) in self.tables.take_samples() {
            let is_forwarded = match sample {
                Sample::Answer { origin: Origin::Tunnelled, protocol, local, .. } => {
                    !self.discovery.has_listener(ServiceName::at(protocol, local))
                        || !host::is_own_address(local.ip())
                }
                _ => matches!(sample, Sample::Answer { origin: Origin::Forwarded, .. }),
            };
            let service = self.discovery.names.get(&slot).and_then(|it| self.services.get_mut(it));
            let Some(service) = service else { continue };
            // A flooder that a limit holds down does no harm, and must not pass for a proxy.
            let is_calm =
                !service.controller.is_alert() && self.now - service.limited_at > LIMITED_MEMORY;
            match sample {
                Sample::Stranger { session, features } => {
                    service.strangers.record(features);
                    if service.controller.protection.is_none()
                        && self.sampling.waiting.len() < MOST_WAITING
                    {
                        self.sampling.waiting.push_back((
                            self.now,
                            service.name,
                            session,
                            features,
                        ));
                    }
                }
                Sample::Answer { protocol, local, .. }
                    if slot == HOST || (is_forwarded && service.name.address.is_none()) =>
                {
                    self.notice(ServiceName::at(protocol, local), is_forwarded);
                }
                Sample::Answer { protocol, local, peer, .. } => {
                    service.seen_at = self.now;
                    if std::mem::replace(&mut service.profile.is_forwarded, is_forwarded)
                        != is_forwarded
                    {
                        service.server = if is_forwarded { Server::Unknown } else { Server::Host };
                    }
                    if protocol == TCP && is_calm {
                        service.profile.callers.record(self.now, source_of(policy, peer));
                        let (address, only_at) =
                            (source_of(policy, peer).first(), is_forwarded.then(|| local.ip()));
                        self.saver.note_client(Client { address, only_at });
                    }
                }
            }
        }
        self.learn_first_datagrams();
        if self.now >= self.sampling.proxies_at {
            self.sampling.proxies_at = self.now + PROXY_PERIOD;
            self.follow_proxies();
        }
    }

    fn learn_first_datagrams(&mut self) {
        let is_due = |it: &mut (f64, _, _, _)| self.now - it.0 >= SESSION_AFTER;
        while let Some((sampled_at, name, session, features)) =
            self.sampling.waiting.pop_front_if(is_due)
        {
            // A flood that repeats its addresses makes sessions too.
            let Some(service) = self.services.get_mut(&name) else { continue };
            let protection = service.controller.protection.as_ref();
            if protection.is_none_or(|it| sampled_at < it.calm_at)
                && self.tables.is_session(session, self.now)
            {
                service.profile.first_datagrams.record(features);
            }
        }
    }

    fn follow_proxies(&mut self) {
        for service in self.services.values_mut().filter(|it| it.name.protocol == TCP) {
            let found = service.profile.callers.proxies();
            for &source in service.proxies.iter().filter(|it| !found.contains(it)) {
                self.tables.set_standing(service.slot, source, None);
            }
            found
                .iter()
                .for_each(|&it| self.tables.set_standing(service.slot, it, Some(Standing::Proxy)));
            service.proxies = found;
        }
    }

    pub(super) fn score_strangers(&mut self) {
        let has_news = self
            .services
            .values()
            .any(|it| it.controller.protection.as_ref().is_some_and(|it| it.since >= self.now));
        if self.now - self.sampling.scored_at < SCORING_PERIOD && !has_news {
            return;
        }
        self.sampling.scored_at = self.now;
        for service in self.services.values_mut().filter(|it| it.controller.protection.is_none()) {
            if service.scores_slot.take().is_some() {
                self.tables.set_scores(service.slot, None);
            }
        }
        let taken: Vec<_> = self.services.values().filter_map(|it| it.scores_slot).collect();
        let mut free = (1..SLOTS as u16).filter(|it| !taken.contains(it));
        let after = self.sampling.last_scored.take();
        let protected = self
            .services
            .values_mut()
            .filter(|it| it.controller.protection.is_some() && Some(it.name) > after);
        for (service, nth) in protected.zip(1..=SCORED_AT_ONCE) {
            self.sampling.last_scored = (nth == SCORED_AT_ONCE).then_some(service.name);
            let scores = service.strangers.scores(&service.profile.first_datagrams);
            service.scores_slot = service.scores_slot.or_else(|| scores.and_then(|_| free.next()));
            self.tables.set_scores(service.slot, service.scores_slot.zip(scores.as_ref()));
        }
    }
}
