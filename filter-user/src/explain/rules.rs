//! The rules that a packet could meet, with their bans and buckets as they are now.

use anyhow::Result;
use filter_common::{
    generation::{FIRST_RULE, NO_RULE},
    protocol::{
        TCP,
        tcp_flags::{ACK, SYN},
    },
    verdict::{Reason, Verdict},
};

use super::{Bucket, Question, RuleVerdict, Ruling, Subject};
use crate::{
    kernel::{Level, Levels, Sender},
    policy::{BlockedName, Fit, Hostname, Limit, Rule},
    samples::{Cause, Decider},
    tables,
    text::{quoted, timestamp},
};

impl Subject<'_> {
    /// The slots of the rules that the packet may meet, down to one that it surely does.
    pub(super) fn possible_rules(&self, question: &Question) -> Vec<u16> {
        let mut slots = Vec::new();
        for (rule, slot) in self.policy.rules.iter().zip(FIRST_RULE..) {
            match rule.fit(&question.known(self.policy), &self.policy.feeds) {
                Fit::Never => {}
                Fit::Maybe => slots.push(slot),
                Fit::Always => return [slots, vec![slot]].concat(),
            }
        }
        [slots, vec![NO_RULE]].concat()
    }

    pub(super) fn by_rule(
        &self,
        slot: u16,
        question: &Question,
        is_proxy: bool,
        levels: &Levels,
    ) -> Result<RuleVerdict> {
        let rule =
            slot.checked_sub(FIRST_RULE).and_then(|it| self.policy.rules.get(usize::from(it)));
        let is_syn = question.protocol().is_none_or(|it| it == TCP)
            && question.tcp_flags.is_none_or(|it| it & (SYN | ACK) == SYN)
            && rule.is_none_or(|it| it.matches_protocol(TCP));
        let (sender, name) =
            (Sender { source: question.address, is_syn, is_proxy }, question.hostname.as_deref());
        let cause = levels.by_rule(slot, sender, name)?;
        let by_feed = (self.by_feed(&cause, question.address))
            .or_else(|| self.by_blocked_name(&cause, name?))
            .or_else(|| self.by_autopilot(&cause, question));
        let Some(rule) = rule else {
            let own = Ruling::new(Verdict::Passed, Reason::NoRule, "no rule matches".to_owned());
            let ruling = by_feed.unwrap_or(own);
            return Ok(RuleVerdict {
                packets: "any other".to_owned(),
                ruling,
                buckets: Vec::new(),
            });
        };

        let mut met = levels.of_rule(slot, sender)?;
        met.extend(name.into_iter().flat_map(|name| levels.of_hello(slot, slot, name, sender)));
        let section = name.and_then(|name| Some(rule.limiting()?.section_for(name)?.1));
        let counts = levels.open_counts(slot, sender).into_iter().map(describe_open);
        let buckets = met.iter().filter_map(|it| describe(it, rule, section, slot));
        let buckets: Vec<_> = counts.chain(buckets).collect();
        let ruling = match by_feed {
            Some(ruling) => ruling,
            None => self.ruling(&cause, rule, question, &buckets)?,
        };
        Ok(RuleVerdict { packets: rule.describe_packets(), ruling, buckets })
    }

    fn by_blocked_name(&self, cause: &Cause, name: &str) -> Option<Ruling> {
        (cause.reason == Reason::HostnameDrop && cause.by == Decider::Nobody).then_some(())?;
        let blocking = || self.policy.blocked_names.iter().filter(|it| it.pattern.matches(name));
        let remove = |BlockedName { pattern, tag, is_fleets }: &BlockedName| {
            let options = super::lists::removal_options(tag.as_str(), *is_fleets);
            self.home.command_line(&format!("block remove --hostname '{pattern}'{options}"))
        };
        let because = format!("`{}` is on the block list", blocking().next()?.pattern);
        Some(Ruling { undo: blocking().map(remove).collect(), ..Ruling::of(cause, because) })
    }

    fn by_autopilot(&self, cause: &Cause, question: &Question) -> Option<Ruling> {
        let because = match cause.reason {
            _ if cause.by != Decider::Nobody => return None,
            Reason::ServiceCeiling | Reason::ChallengeBudget => {
                "the autopilot holds the service at a ceiling, and others go first"
            }
            Reason::Challenged => {
                "the autopilot holds the service at a ceiling, so it is challenged to prove its address; a real client does that by itself"
            }
            Reason::ServiceHandshakes => {
                "the autopilot holds the service at a ceiling, and other names and sources go first"
            }
            Reason::ServiceOpen => "it holds as many connections as the autopilot leaves it",
            _ => return None,
        };
        let undo =
            question.address.map(|it| self.home.command_line(&format!("allow add {it} --for 1h")));
        Some(Ruling { undo: undo.into_iter().collect(), ..Ruling::of(cause, because.to_owned()) })
    }

    fn ruling(
        &self,
        cause: &Cause,
        rule: &Rule,
        question: &Question,
        buckets: &[Bucket],
    ) -> Result<Ruling> {
        let mut name = format!("rule {}", quoted(&rule.name));
        if let Decider::Hostname(_, label) = &cause.by {
            name = format!("hostname {} of {name}", quoted(label));
        }
        let refusing = || buckets.iter().filter(|it| it.refuses);
        let limit = refusing().find(|it| it.name == cause.reason.name()).or(refusing().next());
        let limit = limit.map_or(format!("a limit of {name}"), |it| {
            format!("{} of {name} ({})", it.name, it.limit)
        });
        let mut undo = question.address.map(|it| format!("allow add {it} --for 1h"));
        let because = match cause.reason {
            Reason::RuleDrop | Reason::HostnameDrop => format!("{name} drops it"),
            Reason::RulePass => format!("{name} passes it"),
            Reason::WithinLimits => format!("it is within the limits of {name}"),
            Reason::Hello => format!("{name} admits its hello"),
            Reason::Challenged => format!(
                "{limit} is running short, so it is challenged to prove its address; a real client does that by itself"
            ),
            Reason::ChallengeBudget => {
                format!("{limit} is running short, and so is budgets.challenges")
            }
            Reason::Banned => {
                let mut bans = self.filter.bans(self.policy)?.into_iter();
                let ban = bans.find(|ban| {
                    ban.rule == rule.name
                        && question.address.is_some_and(|it| ban.source.contains(it))
                });
                undo = ban.as_ref().map(|ban| format!("ban remove {}", ban.source)).or(undo);
                ban.map_or(format!("{name} has banned it"), |ban| {
                    let (source, until, nth) = (ban.source, timestamp(ban.until), ban.offences);
                    format!("{name} has banned {source} until {until}, for offence {nth}")
                })
            }
            _ => format!("{limit} is used up"),
        };
        let undo = undo.filter(|_| cause.reason.refuses()).map(|it| self.home.command_line(&it));
        Ok(Ruling { undo: undo.into_iter().collect(), ..Ruling::of(cause, because) })
    }
}

fn describe_open((reason, [open, limit]): (Reason, [u32; 2])) -> Bucket {
    Bucket {
        name: reason.name().to_owned(),
        limit: format!("{limit} at once"),
        tokens: limit.saturating_sub(open).into(),
        full_in_seconds: 0.0,
        refuses: open >= limit,
    }
}

fn describe(level: &Level, rule: &Rule, section: Option<&Hostname>, slot: u16) -> Option<Bucket> {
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
}
