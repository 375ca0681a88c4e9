//! Later fragments have no ports, so they share the fate of their first fragment.

use filter_common::{
    flow::Flow,
    fragment::{NOTES, Note},
    generation::{Budget, ORPHAN_RULE},
    limit::OVERDRAFT,
    verdict::{Decision, Reason},
};

use super::{Arrival, out_of_line};
use crate::{
    maps, meter,
    parse::Fragment,
    settings::SECRET,
    word::{Word, words},
};

pub enum Fate {
    Decided(Decision),
    /// It meets the limits of the rule in this slot.
    Charged {
        slot: u16,
        overdraft: u64,
    },
}

/// What becomes of a later fragment.
#[inline(always)]
pub fn follow(arrival: &Arrival) -> Fate {
    let decision = Decision(first_decision(arrival, 0));
    if decision.is(Reason::WithinLimits) {
        // Refusing part of an admitted datagram would waste the rest, so the source goes into
        // debt instead, and its next datagram waits.
        Fate::Charged { slot: decision.rule(), overdraft: OVERDRAFT }
    } else if decision == ORPHAN {
        Fate::Charged { slot: ORPHAN_RULE, overdraft: 0 }
    } else {
        Fate::Decided(decision)
    }
}

/// Records what became of any fragment.
#[inline(always)]
pub fn remember(arrival: &Arrival, decision: Decision) {
    note_fragment(arrival, decision.0.into());
}

const ORPHAN: Decision = Decision::new(ORPHAN_RULE, Reason::OrphanFragment);
const ORPHAN_BUDGET: u32 = Budget::OrphanFragments as u32;

out_of_line! {
    fn first_decision(arrival, _) -> u32 {
        if let Some((place, hash)) = place(arrival)
            && let Some((decision, left)) = Note(place.load()).follow(hash, arrival.now_ns)
        {
            place.store(left.0);
            return decision.0;
        }
        // The shared budget is spent only once the source's own has admitted the orphan too.
        match meter::budget(arrival.generation, ORPHAN_BUDGET, arrival.now_ns) {
            Some((meter, charge)) if meter.admits(charge) => ORPHAN.0,
            _ => Decision::from(Reason::OrphanBudget).0,
        }
    }
}

out_of_line! {
    fn note_fragment(arrival, decision) -> u32 {
        let decision = Decision(decision as u32);
        if decision == ORPHAN {
            meter::spend(arrival.generation, ORPHAN_BUDGET, arrival.now_ns);
        } else if arrival.packet.fragment == Fragment::First
            && let Some((place, hash)) = place(arrival)
        {
            place.store(Note::new(hash, arrival.now_ns, decision).0);
        }
        0
    }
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
