//! Fills in what each rule and budget does.

use anyhow::Result;
use filter_common::{
    generation::{self, Budget, FIRST_RULE, Generation, ORPHAN_RULE, RULE_SLOTS, Stage},
    limit::{Rate, Scope},
    protocol::TCP,
    verdict::{Decision, Outcome, Reason},
};

use super::{
    CounterName, Owner, autopilot, defences, feeds, hostnames,
    limits::{Identity, SCOPES, limits_in, masks, met_by_packets},
    udp_ports,
};
use crate::policy::{Action, FeedAction, Limit, Policy, PrefixLengths, Rule, Treatment};

/// Ten lines a second can be read as they scroll by.
const DEBUG_LOG: Rate = Rate::packets(10, 1_000_000_000, 20);

pub fn fill(
    generation: &mut Generation,
    policy: &Policy,
    secret: u64,
    mut outcome: impl FnMut(CounterName) -> Result<Outcome>,
) -> Result<()> {
    let mut outcome = |owner: Owner, enforces: bool, reason: Reason| {
        let verdict = reason.verdict(enforces && policy.enforces(None));
        outcome(CounterName { owner, reason, verdict })
    };

    // Every slot can count every reason, because a fragment may follow a first fragment that the
    // previous generation decided.
    for &reason in Reason::ALL {
        let shared = outcome(Owner::Nobody, true, reason)?;
        (0..RULE_SLOTS as u16).for_each(|slot| generation.set_outcome(slot, reason, shared));
    }
    generation.rules.iter_mut().for_each(|rule| rule.decision = Reason::NoRule.into());

    let orphans = &mut generation.rules[usize::from(ORPHAN_RULE)];
    orphans.decision = Decision::new(ORPHAN_RULE, Reason::OrphanFragment);
    let budget = (Reason::OrphanBudget, policy.budgets.orphan_fragments_per_source);
    let identity = Identity { secret, slot: ORPHAN_RULE, name: "", prefix: PrefixLengths::SOURCE };
    orphans.source_mask = masks(identity.prefix);
    set_plain_limits(orphans, &[budget], identity);

    for (rule, slot) in policy.rules.iter().zip(FIRST_RULE..) {
        let reasons = reasons(rule);
        for &reason in &reasons {
            let own = outcome(Owner::Rule(&rule.name), policy.enforces(Some(rule)), reason)?;
            generation.set_outcome(slot, reason, own);
        }
        let compiled = &mut generation.rules[usize::from(slot)];
        compiled.decision = Decision::new(slot, reasons[0]);
        let Some(limiting) = rule.limiting() else { continue };
        let identity = Identity { secret, slot, name: &rule.name, prefix: limiting.source_prefix };
        compiled.source_mask = masks(identity.prefix);
        if limiting.is_defence() {
            let (mut defence, limits) = defences::compile(limiting, policy, identity);
            defence.challenges = reasons.contains(&Reason::Challenged).into();
            (compiled.defended, generation.defences[usize::from(slot)]) = (1, defence);
            compiled.limits[..limits.len()].copy_from_slice(&limits);
        } else {
            set_plain_limits(compiled, &limits_in(limiting, Scope::Source), identity);
        }
    }

    let slotted = policy.feeds.iter().zip(feeds::first_slot(policy)..);
    for (feed, slot) in slotted.filter(|it| it.0.action == FeedAction::Block) {
        let own = outcome(Owner::Feed(&feed.name), !feed.observes(), Reason::BlockList)?;
        generation.set_outcome(slot, Reason::BlockList, own);
        generation.observes_feeds |= u16::from(feed.observes());
    }

    autopilot::fill(generation, policy, secret, &mut outcome)?;
    hostnames::fill(generation, policy, secret, outcome)?;
    defences::fill_shared(generation, policy, secret);
    fill_budgets(generation, policy);
    (generation.stages, generation.nat64) = (stages(policy), policy.nat64());
    generation.has_tunnels = (!policy.tunnels.is_empty()).into();
    udp_ports::fill(&mut generation.udp_ports, policy);
    Ok(())
}

/// Every reason that a rule can give. The first is for a packet that no limit refuses.
fn reasons(rule: &Rule) -> Vec<Reason> {
    let limiting = match &rule.treatment {
        Treatment::Act { action: Action::Pass } => return vec![Reason::RulePass],
        Treatment::Act { action: Action::Drop } => return vec![Reason::RuleDrop],
        Treatment::Limit(limiting) => limiting,
    };
    let mut reasons = vec![Reason::WithinLimits];
    reasons.extend(SCOPES.iter().flat_map(|&scope| limits_in(limiting, scope)).map(|it| it.0));
    reasons.extend(limiting.ban.iter().map(|_| Reason::Banned));
    let open = Reason::OPEN.into_iter().zip(limiting.open());
    reasons.extend(open.filter_map(|(reason, limit)| limit.map(|_| reason)));
    if limiting.challenge == Some(true) {
        reasons.extend([Reason::Challenged, Reason::ChallengeBudget]);
        reasons.extend(rule.matches_protocol(TCP).then_some(Reason::ChallengeAnswer));
    }
    reasons.extend(hostnames::reasons(limiting));
    reasons
}

/// Those for SYNs alone must come last.
fn set_plain_limits(rule: &mut generation::Rule, limits: &[(Reason, Limit)], identity: Identity) {
    let compile = |&(reason, limit)| identity.compile(Scope::Source, reason, limit);
    let limits: Vec<_> = limits.iter().map(compile).collect();
    rule.limits[..limits.len()].copy_from_slice(&limits);
    rule.plain_limits = met_by_packets(&limits);
}

/// The [`Stage::bit`] of each stage that the policy needs.
pub fn stages(policy: &Policy) -> u16 {
    let reads_hellos = policy.reads_hellos() || !policy.blocked_names.is_empty();
    let needs = |stage: &Stage| match stage {
        Stage::Defend => policy.defences().next().is_some(),
        Stage::Tls => reads_hellos,
        Stage::Protect => policy.auto.is_on(),
        Stage::Shed => policy.auto.is_on() || policy.defences().next().is_some(),
        Stage::Respond => {
            policy.auto.is_on()
                || reads_hellos
                || policy.defences().any(|it| it.1.challenge == Some(true))
        }
    };
    Stage::ALL.into_iter().filter(needs).map(Stage::bit).sum()
}

fn fill_budgets(generation: &mut Generation, policy: &Policy) {
    let budgets = &policy.budgets;
    for (budget, rate) in [
        (Budget::NeighbourDiscovery, budgets.neighbour_discovery.rate()),
        (Budget::InsideUpkeep, budgets.neighbour_discovery.rate()),
        (Budget::Multicast, budgets.multicast.rate()),
        (Budget::GroupReplies, budgets.multicast.rate()),
        (Budget::Dhcp, budgets.dhcp.rate()),
        (Budget::IcmpErrors, budgets.icmp_errors.rate()),
        (Budget::FlowErrors, budgets.flow_errors.rate()),
        (Budget::OrphanFragments, budgets.orphan_fragments.rate()),
        (Budget::Challenges, budgets.challenges.rate()),
        (Budget::DebugLog, DEBUG_LOG),
    ] {
        generation.budgets[budget as usize] = rate;
    }
}
