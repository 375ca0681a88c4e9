//! Fills in the autopilot's place in a generation. Its ceilings are in tables of their own.

use anyhow::Result;
use bytemuck::Zeroable;
use filter_common::{
    defence::Defence,
    generation::{FIRST_RULE, Generation, MAX_LIMITS, NO_RULE},
    limit::LimitSet,
    verdict::{Outcome, Reason},
};

use super::{
    Owner,
    limits::{Identity, masks},
};
use crate::policy::{AutoMode, Policy, PrefixLengths};

/// Its limit on connections is a guess, which a balancer exceeds. A user's own limits are not.
const BUILTIN_TCP: &str = "builtin-tcp";

const REASONS: [Reason; 6] = [
    Reason::ServiceHandshakes,
    Reason::ServiceCeiling,
    Reason::ServiceOpen,
    Reason::Challenged,
    Reason::ChallengeBudget,
    Reason::ChallengeAnswer,
];

pub fn fill(
    generation: &mut Generation,
    policy: &Policy,
    secret: u64,
    mut outcome: impl FnMut(Owner, bool, Reason) -> Result<Outcome>,
) -> Result<()> {
    if !policy.auto.is_on() {
        return Ok(());
    }
    let enforces = policy.auto.mode == AutoMode::Enforce;
    for reason in REASONS {
        generation.set_outcome(NO_RULE, reason, outcome(Owner::Nobody, enforces, reason)?);
    }
    for (rule, compiled) in policy.rules.iter().zip(&mut generation.rules[FIRST_RULE.into()..]) {
        compiled.is_watched = rule.limiting().is_some().into();
        compiled.spares_found_proxies = (enforces && rule.name == BUILTIN_TCP).into();
    }
    let unmatched = &mut generation.rules[usize::from(NO_RULE)];
    (unmatched.is_watched, unmatched.source_mask) = (1, masks(PrefixLengths::SOURCE));
    let identity = Identity { secret, slot: NO_RULE, name: "", prefix: PrefixLengths::SOURCE };
    generation.defences[usize::from(NO_RULE)] = Defence {
        // Packets of every kind are to be ranked.
        limits: [LimitSet::FIRST; 2],
        challenges: 1,
        connection_totals: [MAX_LIMITS as u16; 2],
        source_salt: identity.salt("sources"),
        subnet_salt: identity.salt("subnets"),
        subnet_mask: masks(PrefixLengths::SUBNET),
        ..Defence::zeroed()
    };
    Ok(())
}
