//! The filter. A packet meets the steps in order, leaves at the first that decides, and is
//! counted once.

mod arrival;
mod debug;
mod fragments;
mod limits;
mod lists;
mod replies;
mod rules;
mod sockets;
mod upkeep;

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS},
    programs::XdpContext,
};
use filter_common::{
    address::Family,
    verdict::{Decision, Outcome, Reason},
};

use self::{arrival::{Arrival, out_of_line}, fragments::Fate};
use crate::{
    maps,
    parse::{self, Fragment, Frame, Framing, Packet},
    settings,
};

#[inline(always)]
pub fn filter(ctx: &XdpContext, framing: Framing) -> u32 {
    let Some(generation) = maps::generation() else { return XDP_PASS };
    let mut packet = Packet::EMPTY;
    if let Err(reason) = parse::ingress(ctx, framing, &mut packet) {
        return count(generation.outcome(reason), ctx.whole_length().unwrap_or(0));
    }
    // Each family gets its own copy of the steps, in which it is a constant.
    let (ctx, now_ns, packet) = (ctx.ctx, settings::now_ns(), &packet);
    match packet.family {
        Family::V4 => judge(&Arrival { ctx, generation, now_ns, packet, family: Family::V4 }),
        Family::V6 => judge(&Arrival { ctx, generation, now_ns, packet, family: Family::V6 }),
    }
}

#[inline(always)]
fn judge(arrival: &Arrival) -> u32 {
    let Arrival { generation, packet, .. } = *arrival;
    let decision = decide(arrival);
    let outcome = generation.outcome(decision);

    if packet.fragment != Fragment::Whole {
        fragments::remember(arrival, decision);
    }
    if outcome.drops() {
        debug::log(arrival, decision);
    } else {
        replies::note_passed(arrival, decision);
    }
    count(outcome, packet.length)
}

#[inline(always)]
fn decide(arrival: &Arrival) -> Decision {
    let packet = arrival.packet;
    let source = lists::look_up(arrival, packet.source);
    if source.allowed_until > arrival.now_ns {
        return Reason::AllowList.into();
    }
    if let Some(fault) = packet.fault {
        return fault.reason().into();
    }
    if upkeep::passes(arrival) {
        return Reason::Upkeep.into();
    }
    if source.blocked_until > arrival.now_ns {
        return Reason::BlockList.into();
    }

    let (slot, overdraft) = if packet.fragment == Fragment::Later {
        match fragments::follow(arrival) {
            Fate::Decided(decision) => return decision,
            Fate::Charged { slot, overdraft } => (slot, overdraft),
        }
    } else if replies::is_reply(arrival) {
        return Reason::Reply.into();
    } else {
        (rules::first_match(arrival, source.from_row), 0)
    };
    let rule = arrival.generation.rule(slot);
    limits::charge(arrival, rule, overdraft).unwrap_or(rule.decision)
}

/// Counts a packet, and returns the action for it.
#[inline(always)]
fn count(outcome: Outcome, length: u32) -> u32 {
    if let Some(count) = maps::COUNTS.get_ptr_mut(outcome.counter()) {
        // SAFETY: the value is this CPU's own, and XDP runs with bottom halves disabled.
        let count = unsafe { &mut *count };
        count.packets += 1;
        count.bytes += u64::from(length);
    }
    if outcome.drops() { XDP_DROP } else { XDP_PASS }
}
