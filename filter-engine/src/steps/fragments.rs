//! Later fragments have no ports, so they share the fate of their first fragment.

use filter_common::{
    flow::Flow,
    fragment::{Entry, MAX_FOLLOWERS},
    generation::{Budget, ORPHAN_RULE},
    limit::Charge,
    table::Table,
    verdict::{Decision, Reason},
};

use super::context::Context;
use crate::{
    parse::{Fragment, Frame, Packet, Role},
    platform::{Tables, Word, Xdp, subprogram},
    tables::token_bucket::Pass,
};

/// A later fragment whose first was not seen, and which is yet to meet its source's budget.
pub const ORPHAN: Decision = Decision::new(ORPHAN_RULE, Reason::OrphanFragment);

subprogram!(
    /// What became of a later fragment's first.
    pub fn first_fragment(cx: &Context) -> Decision {
        if let Some((word, hash)) = entry(cx.tables(), cx.packet)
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
    /// Tells a first fragment of the orphans that came before it, for which it is to pay.
    pub fn find_orphans(xdp: Xdp, packet: &mut Packet) {
        if let Some((word, hash)) = entry(xdp.tables(), packet) {
            packet.orphans = Entry(word.load()).orphans(hash, packet.time_ns);
        }
    }
);

subprogram!(
    /// For a first fragment. Only UDP gives its datagram's length.
    pub fn expected_followers(cx: &Context) -> u16 {
        let (packet, mut length) = (cx.packet, [0; 2]);
        let offset = u32::from(packet.transport_offset) + 4;
        if packet.role != Role::Datagram || !cx.xdp.frame().load(offset, &mut length) {
            return 1;
        }
        let own = packet.length.wrapping_sub(packet.network_length.into());
        let all = u32::from(u16::from_be_bytes(length)).wrapping_sub(1).checked_div(own);
        (all.unwrap_or(0).min(MAX_FOLLOWERS as u32) as u16).saturating_sub(packet.orphans.count)
    }
);

subprogram!(
    /// Records what became of any fragment.
    pub fn record_fragment(cx: &Context, decision: Decision) {
        let (packet, now_ns) = (cx.packet, cx.now_ns());
        let Some((word, hash)) = entry(cx.tables(), packet) else { return };
        if decision == ORPHAN {
            cx.meet_budget(Budget::OrphanFragments, Pass::Take);
            let orphans = Entry(word.load()).orphans(hash, now_ns).and_one_of(packet.length);
            word.store(Entry::of_orphans(hash, now_ns, orphans).0);
        } else if packet.fragment == Fragment::First {
            word.store(Entry::of_first(hash, now_ns, decision).0);
            if packet.orphans.count != 0 && !cx.generation.outcome(decision).drops() {
                refund_orphans(cx);
            }
        }
    }
);

/// Has the later fragments of a datagram follow a decision. `packet` is its first.
pub fn let_followers(tables: Tables, packet: &Packet, decision: Decision) {
    if let Some((word, hash)) = entry(tables, packet) {
        word.store(Entry::of_first(hash, packet.time_ns, decision).0);
    }
}

/// They were only early, so the budgets are left to fragments that stay orphans.
fn refund_orphans(cx: &Context) -> Option<()> {
    let (count, rule) = (cx.packet.orphans.count, cx.generation.rule(ORPHAN_RULE));
    let (shared, charge) = cx.budget(Budget::OrphanFragments)?;
    shared.refund(charge.times(count));
    let limit = &rule.limits[0];
    let own = cx.bucket(limit.salt, limit.scale, &rule.source_mask)?.find()?;
    own.tokens.refund(Charge::one_packet(&limit.rate, cx.now_ns()).times(count));
    Some(())
}

/// Where the datagram's entry is, and the hash that identifies it.
fn entry<'a>(tables: Tables<'a>, packet: &Packet) -> Option<(&'a Word, u64)> {
    let id = packet.fragment_id;
    // The protocol is left out: in IPv6 only the first fragment's is binding (RFC 8200, 4.5).
    let datagram = Flow {
        protocol: 0,
        local_port: (id >> 16) as u16,
        peer_port: id as u16,
        ..packet.inbound_flow()
    };
    let hash = datagram.hash(tables.secret());
    Some((tables.word(Table::Fragments, hash)?, hash))
}
