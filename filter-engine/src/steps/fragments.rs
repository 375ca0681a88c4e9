//! Later fragments have no ports, so they share the fate of their first fragment.

use filter_common::{
    flow::Flow,
    fragment::Entry,
    generation::{Budget, ORPHAN_RULE},
    table::Table,
    verdict::{Decision, Reason},
};

use super::context::Context;
use crate::{
    parse::Fragment,
    platform::{Word, subprogram},
    tables::token_bucket::Pass,
};

/// A later fragment whose first was not seen, and which is yet to meet its source's budget.
pub const ORPHAN: Decision = Decision::new(ORPHAN_RULE, Reason::OrphanFragment);

subprogram!(
    /// What became of a later fragment's first.
    pub fn first_fragment(cx: &Context) -> Decision {
        if let Some((word, hash)) = entry(cx)
            && let Some((decision, left)) = Entry(word.load()).follow(hash, cx.now_ns())
        {
            word.store(left.0);
            return decision;
        }
        // The shared budget is spent only once the source's own has admitted the orphan too.
        if cx.meet_budget(Budget::OrphanFragments, Pass::Look) {
            ORPHAN
        } else {
            Reason::OrphanBudget.into()
        }
    }
);

subprogram!(
    /// Records what became of any fragment.
    pub fn record_fragment(cx: &Context, decision: Decision) {
        if decision == ORPHAN {
            cx.meet_budget(Budget::OrphanFragments, Pass::Take);
        } else if cx.packet.fragment == Fragment::First
            && let Some((word, hash)) = entry(cx)
        {
            word.store(Entry::new(hash, cx.now_ns(), decision).0);
        }
    }
);

/// Where the datagram's entry is, and the hash that identifies it.
fn entry<'a>(cx: &Context<'a>) -> Option<(&'a Word, u64)> {
    let id = cx.packet.fragment_id;
    // The protocol is left out: in IPv6 only the first fragment's is binding (RFC 8200, 4.5).
    let datagram = Flow {
        protocol: 0,
        local_port: (id >> 16) as u16,
        peer_port: id as u16,
        ..cx.packet.inbound_flow()
    };
    let hash = datagram.hash(cx.tables().secret());
    Some((cx.tables().word(Table::Fragments, hash)?, hash))
}
