//! One watched service: its counts on the way in, and its orders on the way out.

use std::net::SocketAddr;

use filter_common::{
    protocol::{TCP, UDP},
    service::{COUNTS, Count},
};

use super::{
    control::{Controller, Permission, Reading, Transport},
    inspections::Holding,
    report::Told,
    resemblance::Strangers,
    saved::Profile,
};
use crate::{
    host::Namespace,
    kernel::{Orders, ServiceTables},
    policy::ServiceName,
    range::AddressRange,
};

/// The samples a second that all services share, and the most that one gets of each kind.
const SAMPLES: [f64; 2] = [600.0, 100.0];
/// Under a flood, strangers are sampled this many times as often.
const FLOOD_SAMPLES: f64 = 8.0;
/// The datagrams a second that are timed at a new service.
const FIRST_TIMINGS: f64 = 10.0;

/// A second. More than this would be forged, and would only wash the table of usage out.
const MOST_COUNTED_SYNS: f64 = 10_000.0;

/// Where a service's sockets are.
#[derive(Clone)]
pub enum Server {
    Host,
    /// Its traffic is forwarded, and it has not been looked for yet.
    Unknown,
    Container(Namespace, SocketAddr),
    /// A guest or another machine, as was found at this time.
    Elsewhere(f64),
}

pub struct Service {
    pub name: ServiceName,
    pub slot: u16,
    pub server: Server,
    pub controller: Controller,
    /// Its `usual` is in the controller.
    pub profile: Profile,
    /// When it last listened or answered.
    pub seen_at: f64,
    /// When the built-in limit last refused one of its sources.
    pub limited_at: f64,
    pub proxies: Vec<AddressRange>,
    pub strangers: Strangers,
    pub scores_slot: Option<u16>,
    /// Its sockets' drops at the last tick.
    pub drops: Option<u32>,
    pub holding: Holding,
    pub told: Told,
    /// Of its latest answers.
    tls_share: f64,
    counts: [u32; COUNTS],
    orders: Orders,
    ordered_at: f64,
    was_busy: bool,
}

impl Service {
    pub fn new(
        name: ServiceName,
        slot: u16,
        mut profile: Profile,
        tables: &ServiceTables,
        now: f64,
    ) -> Self {
        let transport = match name.protocol {
            TCP => Transport::Tcp,
            UDP => Transport::Udp,
            _ => Transport::Other,
        };
        Self {
            name,
            slot,
            server: if profile.is_forwarded { Server::Unknown } else { Server::Host },
            controller: Controller::new(now, transport, std::mem::take(&mut profile.usual)),
            profile,
            seen_at: now,
            limited_at: f64::NEG_INFINITY,
            proxies: Vec::new(),
            strangers: Strangers::default(),
            scores_slot: None,
            drops: None,
            holding: Holding::default(),
            told: Told::default(),
            tls_share: 0.0,
            counts: tables.counts(slot),
            orders: Orders::default(),
            ordered_at: f64::NEG_INFINITY,
            was_busy: false,
        }
    }

    pub fn read(
        &mut self,
        tables: &ServiceTables,
        seconds: f64,
        permission: Permission,
    ) -> Reading {
        let before = std::mem::replace(&mut self.counts, tables.counts(self.slot));
        let new = |count: Count| {
            f64::from(self.counts[count as usize].wrapping_sub(before[count as usize]))
        };
        if new(Count::Limited) > 0.0 {
            self.limited_at = tables.now();
        }
        if new(Count::Answers) > 0.0 {
            let (share, part) = (
                new(Count::TlsAnswers) / new(Count::Answers),
                (new(Count::Answers) / 10.0).min(1.0),
            );
            self.tls_share += (share - self.tls_share) * part;
        }
        let arrivals = new(Count::Strangers) + new(Count::Regulars);
        let kept_out = if permission == Permission::Enforce {
            new(Count::Refused) + new(Count::Capped)
        } else {
            0.0
        };
        Reading {
            seconds,
            arrivals,
            regulars: new(Count::Regulars),
            passed: (arrivals - kept_out).max(0.0),
            refused: new(Count::Refused),
            refused_known: new(Count::RefusedKnown),
            capped: new(Count::Capped),
            replies: new(Count::Replies),
            requests: new(Count::Requests),
            answers: new(Count::Answers),
            first_sends: new(Count::FirstSends),
            late_answers: new(Count::LateAnswers),
            delay: new(Count::Delay) / 1000.0,
            // A refused hello looks the same.
            turned_away: if self.orders.shares_by_name { 0.0 } else { new(Count::TurnedAway) },
        }
    }

    /// The count of the last reading, which wraps.
    pub fn arrivals(&self) -> u32 {
        self.counts[Count::Strangers as usize].wrapping_add(self.counts[Count::Regulars as usize])
    }

    /// `sampled` counts the services that have traffic. Returns whether protection began or ended.
    pub fn give_orders(
        &mut self,
        tables: &ServiceTables,
        now: f64,
        permission: Permission,
        sampled: usize,
    ) -> bool {
        let Controller { protection, rates, usual, .. } = &self.controller;
        let is_busy = self.controller.is_alert();
        if !is_busy && !self.was_busy && now - self.ordered_at < 1.0 {
            return false;
        }
        self.was_busy = is_busy;
        let samples = (SAMPLES[0] / sampled as f64).min(SAMPLES[1]);
        let orders = Orders {
            is_protected: protection.is_some(),
            ceiling: protection.as_ref().and_then(super::control::Protection::ceiling),
            is_busy: is_busy
                && match self.name.protocol {
                    TCP => rates.arrivals < MOST_COUNTED_SYNS,
                    protocol => protocol == UDP,
                },
            shares_by_name: protection.as_ref().is_some_and(|it| it.ceiling().is_some())
                && permission == Permission::Enforce
                && self.is_tls(),
            patience: usual.patience(),
            stranger_gap: (rates.arrivals - rates.regulars)
                / samples
                / if is_busy { FLOOD_SAMPLES } else { 1.0 },
            // Over UDP these samples only show where the server is, but the gap also paces the
            // timing of sessions. Among many services that would long leave nothing to compare with.
            answer_gap: match self.name.protocol {
                TCP => rates.answers / samples,
                UDP if usual.lacks_timings() && rates.regulars >= FIRST_TIMINGS => {
                    rates.regulars / FIRST_TIMINGS
                }
                UDP => rates.replies / samples * 5.0,
                _ => rates.replies / SAMPLES[1],
            },
        };
        tables.give(self.slot, &orders, protection.as_ref().map_or(now, |it| it.calm_at), now);
        let was_protected = std::mem::replace(&mut self.orders, orders).is_protected;
        std::mem::replace(&mut self.ordered_at, now).is_infinite()
            || was_protected != orders.is_protected
    }

    /// Once its ceiling is shared by name, that lasts for as long as the ceiling does.
    pub fn is_tls(&self) -> bool {
        self.orders.shares_by_name || self.tls_share > 0.7
    }

    pub fn shares_by_name(&self) -> bool {
        self.orders.shares_by_name
    }

    /// How many answers each of its samples stands for.
    pub fn answer_gap(&self) -> f64 {
        self.orders.answer_gap.max(1.0)
    }

    /// The busier of now and the usual, in arrivals a second.
    pub fn activity(&self) -> f64 {
        self.controller.rates.arrivals.max(self.controller.usual.borne())
    }
}
