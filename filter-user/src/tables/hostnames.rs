//! Fills in the sections that TLS hellos meet, and builds the table of server names.

use std::collections::HashMap;

use anyhow::Result;
use bytemuck::Zeroable;
use filter_common::{
    generation::{BLOCKED_NAMES, FIRST_RULE, Generation, NO_RULE},
    hello::{self, HelloLimit, Search, Section},
    limit::Scope,
    lists::Cell,
    table::Region,
    verdict::{Decision, Outcome, Reason},
};

use super::{Owner, feeds, limits::Identity};
use crate::policy::{
    Action, AutoMode, Hostname, Limit, Limiting, Pattern, Policy, PrefixLengths, Rule, Unfollowed,
};

/// Each rule that reads hellos, with its slot and that of its first section. Sections count in the
/// slots after the feeds'.
pub fn readers(policy: &Policy) -> impl Iterator<Item = (&Rule, &Limiting, u16, u16)> {
    let mut next = feeds::first_slot(policy) + policy.feeds.len() as u16;
    policy.rules.iter().zip(FIRST_RULE..).filter_map(move |(rule, slot)| {
        let limiting = rule.limiting().filter(|it| it.reads_hellos())?;
        let first = next;
        next += limiting.hostnames.len() as u16;
        Some((rule, limiting, slot, first))
    })
}

/// A section's own limits, each with the reason that it refuses for.
pub fn limits_of(section: &Hostname) -> impl Iterator<Item = (HelloLimit, Reason, Limit)> {
    let all = [
        (HelloLimit::Source, Reason::SourceHandshakes, section.per_source),
        (HelloLimit::Each, Reason::EachHandshakes, section.each),
        (HelloLimit::Total, Reason::TotalHandshakes, section.total),
    ];
    all.into_iter().filter_map(|(kind, reason, it)| Some((kind, reason, it?.handshakes)))
}

/// Every reason that reading hellos adds to a rule's own.
pub fn reasons(limiting: &Limiting) -> Vec<Reason> {
    use Reason as R;
    let always =
        [R::Hello, R::HelloUnfollowed, R::HelloDeferred, R::UnfollowedBudget, R::RefusedConnection];
    let total = limiting.total.handshakes.map(|_| R::TotalHandshakes);
    always.into_iter().filter(|_| limiting.reads_hellos()).chain(total).collect()
}

pub fn fill(
    generation: &mut Generation,
    policy: &Policy,
    secret: u64,
    mut outcome: impl FnMut(Owner, bool, Reason) -> Result<Outcome>,
) -> Result<()> {
    for (rule, limiting, slot, first) in readers(policy) {
        generation.rules[usize::from(slot)].reads_hellos = 1;
        let identity = Identity { secret, slot, name: &rule.name, prefix: limiting.source_prefix };
        let own = rule_section(limiting, first, policy.enforces(Some(rule)), identity);
        generation.sections[usize::from(slot)] = own;

        for (section, slot) in limiting.hostnames.iter().zip(first..) {
            let name = format!("{}\n{}", rule.name, section.label);
            let identity = Identity { slot, name: &name, ..identity };
            let drops = section.action == Some(Action::Drop);
            let mut reasons = vec![if drops { Reason::HostnameDrop } else { Reason::Hello }];
            let compiled = &mut generation.sections[usize::from(slot)];
            compiled.decision = Decision::new(slot, reasons[0]);
            compiled.limits[HelloLimit::RuleTotal as usize] =
                own.limits[HelloLimit::RuleTotal as usize];
            compiled.in_use = own.in_use.and(HelloLimit::RuleTotal.alone());
            for (kind, reason, limit) in limits_of(section) {
                set_limit(compiled, kind, identity, reason, limit);
                reasons.push(reason);
            }
            for reason in reasons {
                let own = outcome(
                    Owner::Hostname(&rule.name, &section.label),
                    own.enforces != 0,
                    reason,
                )?;
                generation.set_outcome(slot, reason, own);
            }
        }
    }
    fill_without_rule(generation, policy, secret);
    Ok(())
}

/// For the hellos that are read only for the autopilot or the block list.
fn fill_without_rule(generation: &mut Generation, policy: &Policy, secret: u64) {
    let identity = Identity { secret, slot: NO_RULE, name: "", prefix: PrefixLengths::SOURCE };
    generation.sections[usize::from(NO_RULE)] = Section {
        decision: Reason::Hello.into(),
        unfollowed: Reason::HelloUnfollowed.into(),
        salt: identity.salt("names"),
        fallback: Search::NONE,
        enforces: (policy.auto.mode == AutoMode::Enforce).into(),
        ..Section::zeroed()
    };
    if policy.blocked_names.is_empty() {
        return;
    }
    generation.sections[usize::from(BLOCKED_NAMES)] = Section {
        decision: Decision::new(BLOCKED_NAMES, Reason::HostnameDrop),
        enforces: policy.enforces(None).into(),
        ..Section::zeroed()
    };
    for slot in reading_slots(policy) {
        let own = &mut generation.sections[usize::from(slot)].depth;
        *own = depth(policy.blocked_names.iter().map(|it| &it.pattern)).max(*own);
    }
    let passing = policy.rules.iter().zip(FIRST_RULE..).filter(|it| !it.0.drops_all());
    for slot in passing.map(|it| it.1).chain([NO_RULE]) {
        generation.rules[usize::from(slot)].meets_blocked_names = 1;
    }
}

/// The slots whose sections look names up.
fn reading_slots(policy: &Policy) -> impl Iterator<Item = u16> {
    readers(policy).map(|it| it.2).chain([NO_RULE])
}

/// The most labels in any of them.
fn depth<'a>(patterns: impl IntoIterator<Item = &'a Pattern>) -> u16 {
    let labels = |ending: &str| ending.trim_start_matches('.').split('.').count() as u16;
    patterns.into_iter().filter_map(|it| it.ending().map(labels)).max().unwrap_or(0)
}

fn rule_section(limiting: &Limiting, first: u16, enforces: bool, identity: Identity) -> Section {
    let decision = |reason| Decision::new(identity.slot, reason);
    let takes_all = |section: &Hostname| section.patterns.iter().any(|it| it.ending().is_none());
    let fallback = limiting.hostnames.iter().position(takes_all);
    let mut compiled = Section {
        decision: decision(Reason::Hello),
        unfollowed: decision(Reason::UnfollowedBudget),
        salt: identity.salt("names"),
        fallback: fallback.map_or(Search::NONE, |index| first + index as u16),
        depth: depth(limiting.hostnames.iter().flat_map(Hostname::all_patterns)),
        enforces: enforces.into(),
        ..Zeroable::zeroed()
    };
    if let Some(Unfollowed::Budget(limit)) = limiting.unfollowed {
        compiled.unfollowed = decision(Reason::HelloUnfollowed);
        set_limit(&mut compiled, HelloLimit::Unfollowed, identity, Reason::UnfollowedBudget, limit);
    }
    if let Some(limit) = limiting.total.handshakes {
        set_limit(&mut compiled, HelloLimit::RuleTotal, identity, Reason::TotalHandshakes, limit);
    }
    compiled
}

fn set_limit(to: &mut Section, kind: HelloLimit, identity: Identity, reason: Reason, limit: Limit) {
    let scope = if kind == HelloLimit::Source { Scope::Source } else { Scope::Total };
    to.limits[kind as usize] = identity.compile(scope, reason, limit);
    to.in_use.0 |= kind.alone().0;
}

/// Appends the table of names to the lists' cells. The generation's sections must be filled.
pub fn compile_names(generation: &mut Generation, policy: &Policy, cells: &mut Vec<Cell>) {
    let mut slots = HashMap::new();
    for salt in reading_slots(policy).map(|slot| generation.section(slot).salt) {
        let endings = policy.blocked_names.iter().filter_map(|it| it.pattern.ending());
        slots.extend(endings.map(|it| (hello::hash(salt, it.as_bytes()), BLOCKED_NAMES)));
    }
    for (_, limiting, slot, first) in readers(policy) {
        let salt = generation.section(slot).salt;
        for (section, slot) in limiting.hostnames.iter().zip(first..) {
            for ending in section.all_patterns().filter_map(|it| it.ending()) {
                slots.entry(hello::hash(salt, ending.as_bytes())).or_insert(slot);
            }
        }
    }
    // At three names to a cell, two full cells in a row are rare.
    let mut size = (slots.len() / 3 + 1).next_power_of_two();
    let table = loop {
        match place(&slots, size) {
            Some(table) => break table,
            None => size *= 2,
        }
    };
    generation.names = Region { first: cells.len() as u32, mask: size as u32 - 1 };
    cells.extend(table);
}

fn place(slots: &HashMap<u64, u16>, size: usize) -> Option<Vec<Cell>> {
    let mut table = vec![Cell::default(); size];
    for (&hash, &slot) in slots {
        let own = hash as usize % size;
        let index = if hello::is_full(&table[own]) { (own + 1) % size } else { own };
        *table[index].iter_mut().find(|word| **word == 0)? = hello::entry(hash, slot);
    }
    Some(table)
}
