//! Step 6: the rules that a packet could meet, with their bans and buckets as they are now.

use std::time::SystemTime;

use anyhow::Result;
use filter_common::{
    generation::FIRST_RULE,
    protocol::{TCP, UDP},
    verdict::{Reason, Verdict},
};

use super::{Bucket, Case, Question, Ruling, Subject};
use crate::{
    bans::Ban,
    kernel::{Asker, Level, Levels},
    policy::{Action, Addresses, Hostname, Limit, PortRange, Rule},
    samples::Decider,
    tables,
    text::{quoted, timestamp},
};

/// Whether a packet meets a rule.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Never,
    /// It turns on something that the question leaves out.
    Maybe,
    Always,
}

pub(super) fn has_ports(protocol: u8) -> bool {
    matches!(protocol, TCP | UDP)
}

impl Subject<'_> {
    pub(super) fn cases(&self, question: &Question, is_proxy: bool) -> Result<Vec<Case>> {
        let (levels, now) = (self.filter.levels()?, SystemTime::now());
        let mut bans = self.filter.bans(self.policy)?;
        let source = question.address;
        bans.retain(|ban| {
            !is_proxy && ban.until > now && source.is_some_and(|it| ban.source.contains(it))
        });

        let mut cases = Vec::new();
        for (rule, slot) in self.policy.rules.iter().zip(FIRST_RULE..) {
            let fit = self.fit(rule, question);
            if fit != Fit::Never {
                let is_syn =
                    question.protocol().is_none_or(|it| it == TCP) && rule.matches_protocol(TCP);
                let asker = Asker { source, is_syn, is_proxy };
                cases.push(self.case(rule, slot, question, asker, &levels, &bans)?);
            }
            if fit == Fit::Always {
                return Ok(cases);
            }
        }
        let ruling = Ruling::new(Verdict::Passed, Reason::NoRule, "no rule matches".to_owned());
        cases.push(Case { packets: "any other".to_owned(), ruling, buckets: Vec::new() });
        Ok(cases)
    }

    fn fit(&self, rule: &Rule, question: &Question) -> Fit {
        let judge = |is_open: bool, holds: Option<bool>| match holds {
            _ if is_open => Fit::Always,
            Some(true) => Fit::Always,
            Some(false) => Fit::Never,
            None => Fit::Maybe,
        };
        let ports = |own: &[PortRange], port: Option<u16>| {
            judge(own.is_empty(), port.map(|port| own.iter().any(|it| it.contains(port))))
        };
        let addresses = |own: &Addresses, address: Option<std::net::IpAddr>| {
            judge(own.is_empty(), address.map(|it| own.overlaps(it.into(), &self.policy.feeds)))
        };
        let protocols: Vec<_> = match (question.protocol(), question.port.or(question.source_port))
        {
            (Some(number), _) => vec![number],
            (None, Some(_)) => vec![TCP, UDP],
            (None, None) => (0..=u8::MAX).collect(),
        };
        let matching = protocols.iter().filter(|&&it| rule.matches_protocol(it)).count();
        judge(matching == protocols.len(), (matching == 0).then_some(false))
            .min(ports(&rule.ports, question.port))
            .min(ports(&rule.source_ports, question.source_port))
            .min(addresses(&rule.from, question.address))
            .min(addresses(&rule.to, question.to))
    }

    fn case(
        &self,
        rule: &Rule,
        slot: u16,
        question: &Question,
        asker: Asker,
        levels: &Levels,
        bans: &[Ban],
    ) -> Result<Case> {
        let own = levels.of_rule(slot, asker)?;
        let ban = bans.iter().find(|ban| ban.rule == rule.name && (asker.is_syn || !ban.syns_only));
        let name = format!("rule {}", quoted(&rule.name));
        let (mut by, mut buckets) =
            (Decider::Rule(rule.name.clone()), describe(&own, rule, None, slot));
        let (mut reason, mut because) = match (ban, refusal(&own, &buckets, &name)) {
            (Some(ban), _) => {
                let until = timestamp(ban.until);
                (
                    Reason::Banned,
                    format!(
                        "{name} has banned {} until {until}, for offence {}",
                        ban.source, ban.offences
                    ),
                )
            }
            (None, Some(refusal)) => refusal,
            _ if rule.drops_all() => (Reason::RuleDrop, format!("{name} drops it")),
            _ if rule.limiting().is_none() => (Reason::RulePass, format!("{name} passes it")),
            _ => (Reason::WithinLimits, format!("it is within the limits of {name}")),
        };

        let reader = tables::hello_readers(self.policy).find(|it| it.2 == slot);
        if let (Some(hostname), Some((_, limiting, _, first))) = (&question.hostname, reader) {
            let found = limiting.section_for(hostname);
            let (gate, section) =
                (found.map_or(slot, |it| first + it.0 as u16), found.map(|it| it.1));
            let drops = section.is_some_and(|it| it.action == Some(Action::Drop));
            let met = if drops { Vec::new() } else { levels.of_hello(slot, gate, hostname, asker) };
            let described = describe(&met, rule, section, slot);
            if !reason.refuses() {
                let is_rules = met
                    .iter()
                    .find(|it| it.refuses_as.is_some())
                    .is_some_and(|it| it.refusal.rule() == slot);
                let mut name = name;
                if let Some(section) = section.filter(|_| !is_rules) {
                    by = Decider::Hostname(rule.name.clone(), section.label.clone());
                    name = format!("hostname {} of {name}", quoted(&section.label));
                }
                (reason, because) = match refusal(&met, &described, &name) {
                    Some(refusal) => refusal,
                    None if drops => (Reason::HostnameDrop, format!("{name} drops it")),
                    None => (Reason::Hello, format!("{name} admits its hello")),
                };
            }
            buckets.extend(described);
        }

        let verdict = reason.verdict(self.policy.enforces(Some(rule)));
        let undo = question.address.filter(|_| reason.refuses()).map(|address| match ban {
            Some(ban) => self.home.command_line(&format!("ban remove {}", ban.source)),
            None => self.home.command_line(&format!("allow add {address} --for 1h")),
        });
        let ruling = Ruling {
            rule: by.name(),
            undo: undo.into_iter().collect(),
            ..Ruling::new(verdict, reason, because)
        };
        Ok(Case { packets: rule.describe_packets(), ruling, buckets })
    }
}

/// The first refusal among some buckets, and that in words.
fn refusal(levels: &[Level], buckets: &[Bucket], owner: &str) -> Option<(Reason, String)> {
    let (reason, bucket) =
        levels.iter().zip(buckets).find_map(|(it, bucket)| Some((it.refuses_as?, bucket)))?;
    let limit = format!("{} of {owner} ({})", bucket.name, bucket.limit);
    let because = match reason {
        Reason::Challenged => format!(
            "{limit} is short, so its SYN is challenged; a real client answers and tries again"
        ),
        _ => format!("{limit} is used up"),
    };
    Some((reason, because))
}

fn describe(levels: &[Level], rule: &Rule, section: Option<&Hostname>, slot: u16) -> Vec<Bucket> {
    let bucket = |level: &Level| {
        let reason = Reason::ALL[level.refusal.reason()];
        let section = section.filter(|_| level.refusal.rule() != slot);
        let limit: Limit = tables::limit_for(rule.limiting()?, section, reason)?;
        Some(Bucket {
            name: reason.name().to_owned(),
            limit: limit.to_string(),
            tokens: (level.fill * limit.burst() as f64 * 100.0).round() / 100.0,
            full_in_seconds: level.full_in.as_secs_f64(),
            refuses: level.refuses_as.is_some(),
        })
    };
    levels.iter().filter_map(bucket).collect()
}
