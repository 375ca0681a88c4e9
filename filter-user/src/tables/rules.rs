//! Fills in what each rule and budget does.

use anyhow::Result;
use bytemuck::Zeroable;
use filter_common::{
    address::Address,
    bucket,
    generation::{self, Budget, FIRST_RULE, Generation, ORPHAN_RULE},
    hash::mix,
    limit::Rate,
    verdict::{Decision, Outcome, Reason, Verdict},
};

use super::CounterName;
use crate::{
    policy::{Action, Limit, Policy, PrefixLengths, Rule, Treatment},
    text,
};

/// Ten lines a second can be read as they scroll by.
const DEBUG_LOG: Rate = Rate::packets(10, 1_000_000_000, 20);

pub fn fill(
    generation: &mut Generation,
    policy: &Policy,
    secret: u64,
    mut outcome: impl FnMut(CounterName) -> Result<Outcome>,
) -> Result<()> {
    let mut outcome = |rule: Option<&Rule>, reason: Reason| {
        let verdict = match (reason.refuses(), policy.enforces(rule)) {
            (false, _) => Verdict::Passed,
            (true, true) => Verdict::Dropped,
            (true, false) => Verdict::WouldDrop,
        };
        outcome(CounterName { rule: rule.map(|rule| rule.name.as_str()), reason, verdict })
    };

    // Every slot can count every reason, because a fragment may follow a first fragment that the
    // previous generation decided.
    let mut blank = generation::Rule { decision: Reason::NoRule.into(), ..Zeroable::zeroed() };
    for &reason in Reason::ALL {
        blank.outcomes[reason as usize] = outcome(None, reason)?;
    }
    generation.rules.fill(blank);

    let orphans = &mut generation.rules[usize::from(ORPHAN_RULE)];
    orphans.decision = Decision::new(ORPHAN_RULE, Reason::OrphanFragment);
    let budget = (Reason::OrphanBudget, policy.budgets.orphan_fragments_per_source);
    set_limits(orphans, "", [budget], PrefixLengths::default(), secret);

    for (rule, slot) in policy.rules.iter().zip(FIRST_RULE..) {
        let compiled = &mut generation.rules[usize::from(slot)];
        let (reason, limits) = plan(rule);
        compiled.decision = Decision::new(slot, reason);
        for reason in limits.iter().map(|limit| limit.0).chain([reason]) {
            compiled.outcomes[reason as usize] = outcome(Some(rule), reason)?;
        }
        if let Treatment::Limit { source_prefix, .. } = rule.treatment {
            set_limits(compiled, &rule.name, limits, source_prefix, secret);
        }
    }

    fill_budgets(generation, policy);
    for ports in policy.named_udp_ports() {
        generation.named_udp_ports[ports.first.into()..=ports.last.into()].fill(1);
    }
    Ok(())
}

/// The rule's reason when no limit refuses, and its limits, with those for SYNs last.
fn plan(rule: &Rule) -> (Reason, Vec<(Reason, Limit)>) {
    match rule.treatment {
        Treatment::Act { action: Action::Pass } => (Reason::RulePass, vec![]),
        Treatment::Act { action: Action::Drop } => (Reason::RuleDrop, vec![]),
        Treatment::Limit { per_source, .. } => {
            let limits = [
                (Reason::SourcePackets, per_source.packets),
                (Reason::SourceBytes, per_source.bytes),
                (Reason::SourceConnections, per_source.connections),
            ];
            let set = limits.into_iter().filter_map(|(reason, limit)| Some((reason, limit?)));
            (Reason::WithinLimits, set.collect())
        }
    }
}

fn set_limits(
    rule: &mut generation::Rule,
    name: &str,
    limits: impl IntoIterator<Item = (Reason, Limit)>,
    prefix: PrefixLengths,
    secret: u64,
) {
    rule.source_mask = [prefix.ipv4, prefix.ipv6].map(Address::mask);
    for (compiled, (reason, limit)) in rule.limits.iter_mut().zip(limits) {
        let rate = limit.rate();
        let identity =
            format!("{} {limit} /{} /{} {name}", reason.name(), prefix.ipv4, prefix.ipv6);
        *compiled = generation::Limit {
            rate,
            salt: mix(secret ^ text::digest(&identity)),
            scale: bucket::scale(&rate),
            refusal: Decision::new(rule.decision.rule(), reason),
        };
        let [for_any, for_syn] = &mut rule.limits_in_use;
        *for_any += u16::from(reason != Reason::SourceConnections);
        *for_syn += 1;
    }
}

fn fill_budgets(generation: &mut Generation, policy: &Policy) {
    let budgets = &policy.budgets;
    for (budget, rate) in [
        (Budget::NeighbourDiscovery, budgets.neighbour_discovery.rate()),
        (Budget::Multicast, budgets.multicast.rate()),
        (Budget::Dhcp, budgets.dhcp.rate()),
        (Budget::IcmpErrors, budgets.icmp_errors.rate()),
        (Budget::FlowErrors, budgets.flow_errors.rate()),
        (Budget::OrphanFragments, budgets.orphan_fragments.rate()),
        (Budget::DebugLog, DEBUG_LOG),
    ] {
        generation.budgets[budget as usize] = rate;
    }
}
