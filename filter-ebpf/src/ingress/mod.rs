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
    generation::Generation,
    verdict::{Decision, Outcome, Reason},
};

use self::arrival::{Arrival, out_of_line};
use crate::{
    maps,
    parse::{self, Cursor, Fault, Fragment, Frame, Framing, NoSource, Packet},
    settings,
};

#[inline(always)]
pub fn filter(ctx: &XdpContext, framing: Framing) -> u32 {
    let Some(generation) = maps::generation() else { return XDP_PASS };
    let (mut cursor, mut packet) = (Cursor::new(ctx), Packet::EMPTY);
    // Each family gets its own copy of the steps, in which it is a constant.
    let judged = match parse::link(&mut cursor, framing, &mut packet) {
        Ok(Family::V4) => judge(ctx, generation, cursor, &mut packet, Family::V4),
        Ok(Family::V6) => judge(ctx, generation, cursor, &mut packet, Family::V6),
        Err(why) => Err(why),
    };
    judged.unwrap_or_else(|why| {
        let decision = match why {
            NoSource::NotIp => Reason::NotIp.into(),
            NoSource::Fault(fault) => refusal(fault),
        };
        count(generation.outcome(decision), ctx.whole_length())
    })
}

#[inline(always)]
fn judge(
    ctx: &XdpContext,
    generation: &Generation,
    cursor: Cursor,
    packet: &mut Packet,
    family: Family,
) -> Result<u32, NoSource> {
    packet.parse(ctx, cursor, family)?;
    let arrival = &Arrival { ctx: ctx.ctx, generation, now_ns: settings::now_ns(), packet };
    let decision = decide(arrival);
    let outcome = generation.outcome(decision);

    if packet.fragment == Fragment::First {
        fragments::remember(arrival, decision);
    }
    if outcome.drops() {
        debug::log(arrival, decision);
    } else {
        replies::note_passed(arrival, decision);
    }
    Ok(count(outcome, packet.length))
}

#[inline(always)]
fn decide(arrival: &Arrival) -> Decision {
    let packet = arrival.packet;
    let source = lists::look_up(arrival, packet.source);
    if source.allowed_until > arrival.now_ns {
        return Reason::AllowList.into();
    }
    if let Some(fault) = packet.fault {
        return refusal(fault);
    }
    if upkeep::passes(arrival) {
        return Reason::Upkeep.into();
    }
    if source.blocked_until > arrival.now_ns {
        return Reason::BlockList.into();
    }
    if packet.fragment == Fragment::Later {
        return fragments::follow(arrival);
    }
    if replies::is_reply(arrival) {
        return Reason::Reply.into();
    }
    let rule = arrival.generation.rule(rules::first_match(arrival, source.from_row));
    limits::charge(arrival, rule, 0).unwrap_or(rule.decision)
}

#[inline(always)]
fn refusal(fault: Fault) -> Decision {
    match fault {
        Fault::Malformed => Reason::Malformed.into(),
        Fault::TooManyHeaders => Reason::TooManyHeaders.into(),
    }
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
