//! The Prometheus metrics. No label is ever a source, and the addresses of destinations
//! and services are bounded in number.

use std::{net::IpAddr, time::SystemTime};

use anyhow::Result;
use filter_common::{
    protocol::TCP,
    verdict::{Reason, Verdict},
};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::Monitor;
use crate::{
    agent::policies::Active,
    autopilot::{ServiceReport, Services, State},
    control::Status,
    kernel::Filter,
    policy::Policy,
    samples::Decider,
    stats::Verdicts,
};

const MOST_SERVICES_SHOWN: usize = 100;

/// The metrics of one scrape. All names get the prefix `floodwall_`.
#[derive(Default)]
struct Scrape(Registry);

impl Scrape {
    /// A name that ends in `_total` makes a counter.
    fn add<const N: usize, Label: AsRef<str>>(
        &self,
        (name, help): (&str, &str),
        labels: [&str; N],
        series: impl IntoIterator<Item = ([Label; N], f64)>,
    ) -> Result<()> {
        let options = Opts::new(name, help).namespace("floodwall");
        let series = series.into_iter();
        if name.ends_with("_total") {
            let family = CounterVec::new(options, &labels)?;
            series.for_each(|(own, value)| {
                family.with_label_values(&own.each_ref().map(AsRef::as_ref)).inc_by(value);
            });
            Ok(self.0.register(Box::new(family))?)
        } else {
            let family = GaugeVec::new(options, &labels)?;
            series.for_each(|(own, value)| {
                family.with_label_values(&own.each_ref().map(AsRef::as_ref)).set(value);
            });
            Ok(self.0.register(Box::new(family))?)
        }
    }

    fn one(&self, about: (&str, &str), value: impl Into<f64>) -> Result<()> {
        self.add::<0, &str>(about, [], [([], value.into())])
    }
}

impl Monitor {
    pub(super) fn metrics(&mut self, status: &Status) -> Result<String> {
        let scrape = Scrape::default();
        let (filter, active) = self.publisher.lock();
        scrape.add_traffic(&filter, &active.policy)?;
        scrape.add_tables(&filter, &active.policy)?;
        let destinations = filter.destinations()?;
        drop(filter);
        scrape.add_destinations(&self.exporter.destinations.choose(destinations))?;
        scrape.add_feeds(&active)?;
        self.add_connections(&scrape, &active.policy)?;
        scrape.add_services(&self.services()?)?;
        self.add_health(&scrape, status)?;
        if let Some(fleet) = &status.fleet {
            scrape.one(
                ("fleet_connected", "1 if this host is in step with its fleet."),
                fleet.connected,
            )?;
            scrape.one(
                ("fleet_unshared_changes", "Changes that wait for the fleet."),
                fleet.unshared_changes as f64,
            )?;
            scrape.one(
                ("fleet_skipped_records_total", "Malformed or newer records."),
                fleet.skipped_records as f64,
            )?;
        }
        Ok(TextEncoder::new().encode_to_string(&scrape.0.gather())?)
    }

    fn add_connections(&self, scrape: &Scrape, policy: &Policy) -> Result<()> {
        let open = self.connections.open();
        let rules = policy.rules.iter().filter(|it| it.matches_protocol(TCP)).map(|it| &*it.name);
        let series =
            rules.chain([""]).map(|it| ([it], open.by_rule.get(it).map_or(0.0, |&it| it as f64)));
        scrape.add(
            ("open_connections", "TCP connections that peers hold open."),
            ["rule"],
            series,
        )?;
        let series = self.openings.iter().map(|(cause, &count)| {
            let (Decider::Rule(rule) | Decider::Hostname(rule, _)) = &cause.by else {
                return ([cause.verdict.name(), ""], count as f64);
            };
            ([cause.verdict.name(), rule], count as f64)
        });
        scrape.add(
            ("connections_total", "Packets that open a connection, estimated from samples."),
            ["verdict", "rule"],
            series,
        )
    }

    fn add_health(&self, scrape: &Scrape, status: &Status) -> Result<()> {
        let (exporter, policy) = (&self.exporter, &status.policy);
        let info = [([&status.version, &policy.digest, &policy.mode.to_string()], 1.0)];
        scrape.add(
            ("info", "The agent's version and its policy."),
            ["version", "policy", "mode"],
            info,
        )?;
        scrape.one(("ready", "1 if the policy and the lists are in force."), status.in_force)?;
        let interfaces = status.interfaces.iter().map(|it| {
            let mode = it.mode.map_or("none".to_owned(), |mode| mode.to_string());
            ([it.name.clone(), mode], it.mode.is_some().into())
        });
        scrape.add(
            ("interface_attached", "1 if the filter is on an interface."),
            ["interface", "mode"],
            interfaces,
        )?;
        let sizes = status
            .lists
            .iter()
            .flat_map(|it| [(["allow"], it.allow as f64), (["block"], it.block as f64)]);
        scrape.add(
            ("list_entries", "The entries of a list, without the feeds'."),
            ["list"],
            sizes,
        )?;

        scrape.one(
            ("under_attack", "1 from the alert that an attack started until it ends."),
            self.incidents.tracker.has_alerted(),
        )?;
        scrape.one(
            ("alerts_lost_total", "Alerts that the webhook never took."),
            self.alerts.outlets.webhook.lost() as f64,
        )?;
        scrape.one(
            ("reload_failures_total", "Reloads that were refused."),
            exporter.reload_failures as f64,
        )?;
        let is_behind =
            exporter.last_reload_failed || self.publisher.active().instead_of_file.is_some();
        scrape.one(
            (
                "policy_outdated",
                "1 if the policy file was refused or reverted, and an older policy applies.",
            ),
            is_behind,
        )
    }
}

impl Scrape {
    fn add_traffic(&self, filter: &Filter, policy: &Policy) -> Result<()> {
        let (counts, enforces) = (filter.counts()?, policy.enforces(None));
        // A series that starts at 0 lets `rate` see its first packets.
        let shown = counts.iter().filter(|(cause, count)| {
            let is_expected =
                matches!(cause.reason, Reason::NoRule | Reason::BlockList | Reason::AllowList);
            count.packets > 0
                || cause.by != Decider::Nobody
                || (is_expected && cause.verdict == cause.reason.verdict(enforces))
        });
        let series = shown.map(|(cause, count)| {
            let [rule, hostname, feed] = match &cause.by {
                Decider::Nobody => ["", "", ""],
                Decider::Rule(rule) => [rule, "", ""],
                Decider::Hostname(rule, label) => [rule, label, ""],
                Decider::Feed(feed) => ["", "", feed],
            };
            ([cause.verdict.name(), cause.reason.name(), rule, hostname, feed], count)
        });
        let labels = ["verdict", "reason", "rule", "hostname", "feed"];
        let packets = series.clone().map(|(labels, count)| (labels, count.packets as f64));
        self.add(("packets_total", "Incoming packets."), labels, packets)?;
        let bytes = series.map(|(labels, count)| (labels, count.bytes as f64));
        self.add(("bytes_total", "Incoming bytes, from the IP header on."), labels, bytes)
    }

    fn add_destinations(&self, shown: &[(IpAddr, Verdicts)]) -> Result<()> {
        let series = shown.iter().flat_map(|(address, verdicts)| {
            let counts = Verdict::ALL.into_iter().zip(verdicts.named());
            counts.map(|(verdict, (_, count))| {
                ([address.to_string(), verdict.name().to_owned()], count)
            })
        });
        let labels = ["destination", "verdict"];
        let packets = series.clone().map(|(labels, count)| (labels, count.packets as f64));
        self.add(
            ("destination_packets_total", "Incoming packets for the busiest addresses."),
            labels,
            packets,
        )?;
        let bytes = series.map(|(labels, count)| (labels, count.bytes as f64));
        self.add(("destination_bytes_total", "Their bytes, from the IP header on."), labels, bytes)
    }

    fn add_tables(&self, filter: &Filter, policy: &Policy) -> Result<()> {
        let now = SystemTime::now();
        let bans = if policy.bans() { filter.bans(policy)? } else { Vec::new() };
        let in_force = bans.iter().filter(|ban| ban.until > now).count();
        self.one(("bans", "Bans in force."), in_force as f64)?;
        self.one(
            ("bans_imposed_total", "Bans that rules have imposed."),
            filter.bans_imposed()? as f64,
        )?;

        let tables = filter.table_fill()?;
        let fill = tables.iter().map(|it| ([it.name], it.fill));
        self.add(
            ("table_fill_ratio", "The share of a table that is in use, estimated."),
            ["table"],
            fill,
        )?;
        let evictions = tables.iter().map(|it| ([it.name], it.evictions as f64));
        self.add(
            ("table_evictions_total", "Entries forgotten early to make room."),
            ["table"],
            evictions,
        )
    }

    fn add_services(&self, all: &Services) -> Result<()> {
        let count = |state| all.watched.iter().filter(|it| it.state == state).count() as f64;
        let counts = State::ALL.map(|it| ([it.to_string()], count(it)));
        let counts = counts.into_iter().chain([(["unwatched".to_owned()], all.unwatched as f64)]);
        self.add(("services", "The services that the autopilot knows of."), ["state"], counts)?;

        // Anyone can make a host that forwards learn of more services, so only some are listed.
        let mut shown: Vec<_> = all.watched.iter().collect();
        shown.sort_by(|a, b| ServiceReport::worst_first(a, b));
        shown.truncate(MOST_SERVICES_SHOWN);
        let add = |about, value: fn(&ServiceReport) -> Option<f64>| {
            self.add(
                about,
                ["service"],
                shown.iter().filter_map(|it| Some(([&it.name], value(it)?))),
            )
        };
        add(("service_protected", "1 while the autopilot protects a service."), |it| {
            Some((it.state == State::Protected).into())
        })?;
        add(("service_arrivals_per_second", "Connections, or for UDP, datagrams."), |it| {
            Some(it.arrivals_per_second)
        })?;
        add(("service_usual_per_second", "The arrivals that are usual."), |it| {
            it.usual_per_second
        })?;
        add(("service_ceiling_per_second", "The arrivals that are admitted."), |it| it.ceiling)?;
        add(("service_refused_per_second", "The arrivals that the autopilot refuses."), |it| {
            Some(it.refused_per_second)
        })?;
        add(("service_known_refused_per_second", "Those of them from known clients."), |it| {
            Some(it.known_refused_per_second)
        })
    }

    fn add_feeds(&self, active: &Active) -> Result<()> {
        let (feeds, stale) = (|| active.feeds(), active.stale_feeds());
        let ages =
            feeds().filter_map(|(feed, state)| Some(([&feed.name], state.age_seconds()? as f64)));
        self.add(
            ("feed_age_seconds", "Since a feed's origin last had the version in force."),
            ["feed"],
            ages,
        )?;
        let entries = feeds().map(|(feed, state)| ([&feed.name], state.entries().into()));
        self.add(("feed_entries", "The entries of a feed."), ["feed"], entries)?;
        let stale = feeds().map(|(feed, _)| ([&feed.name], stale.contains_key(&feed.name).into()));
        self.add(
            ("feed_stale", "1 if a feed has never loaded, or has failed for two refresh periods."),
            ["feed"],
            stale,
        )
    }
}
