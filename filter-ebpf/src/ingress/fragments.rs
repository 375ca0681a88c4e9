//! Later fragments have no ports, so they share the fate of their first fragment.

use filter_common::{
    flow::Flow,
    fragment::{NOTES, Note},
    generation::{Budget, ORPHAN_RULE},
    limit::OVERDRAFT,
    verdict::{Decision, Reason},
};

use super::{Arrival, limits, out_of_line};
use crate::{
    maps, meter,
    settings::SECRET,
    word::{Word, words},
};

#[inline(always)]
pub fn remember(arrival: &Arrival, decision: Decision) {
    note_fragment(arrival, decision.0.into());
}

#[inline(always)]
pub fn follow(arrival: &Arrival) -> Decision {
    Decision(later_fragment(arrival, 0))
}

out_of_line! {
    fn note_fragment(arrival, decision) -> u32 {
        if let Some((place, hash)) = place(arrival) {
            place.store(Note::new(hash, arrival.now_ns, Decision(decision as u32)).0);
        }
        0
    }
}

out_of_line! {
    fn later_fragment(arrival, _) -> u32 {
        decide(arrival).0
    }
}

#[inline(always)]
fn decide(arrival: &Arrival) -> Decision {
    let first = place(arrival).and_then(|(place, hash)| {
        let (decision, left) = Note(place.load()).follow(hash, arrival.now_ns)?;
        place.store(left.0);
        Some(decision)
    });
    let (slot, overdraft) = match first {
        // Refusing part of an admitted datagram would waste the rest, so the source goes into
        // debt instead, and its next datagram waits.
        Some(decision) if decision.is(Reason::WithinLimits) => (decision.rule(), OVERDRAFT),
        Some(decision) => return decision,
        None if !orphans_have_room(arrival) => return Reason::OrphanBudget.into(),
        None => (ORPHAN_RULE, 0),
    };
    let rule = arrival.generation.rule(slot);
    if let Some(refusal) = limits::charge(arrival, rule, overdraft) {
        return refusal;
    }
    first.unwrap_or_else(|| {
        meter::spend(arrival.generation, Budget::OrphanFragments as u32, arrival.now_ns);
        rule.decision
    })
}

#[inline(always)]
fn orphans_have_room(arrival: &Arrival) -> bool {
    meter::budget(arrival.generation, Budget::OrphanFragments as u32, arrival.now_ns)
        .is_some_and(|(meter, charge)| meter.admits(charge))
}

/// Where the datagram's note is, and the hash that identifies it.
#[inline(always)]
fn place(arrival: &Arrival) -> Option<(&'static Word, u64)> {
    let id = arrival.packet.fragment_id;
    // The protocol is left out: in IPv6 only the first fragment's is binding (RFC 8200, 4.5).
    let datagram = Flow {
        protocol: 0,
        local_port: (id >> 16) as u16,
        peer_port: id as u16,
        ..arrival.packet.inbound_flow()
    };
    let hash = datagram.hash(SECRET.load());
    let [place] = words(&maps::FRAGMENTS, hash as u32 % NOTES as u32)?;
    Some((place, hash))
}
