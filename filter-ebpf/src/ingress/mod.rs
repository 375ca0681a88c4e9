//! The filter. A packet meets the steps in order, leaves at the first that decides, and is
//! counted once.

mod arrival;
mod counting;
mod debug;
mod defence;
mod fragments;
mod hello;
mod limits;
mod lists;
mod referral;
mod replies;
mod rules;
mod sockets;
mod upkeep;

use core::{
    hint::cold_path,
    ops::ControlFlow::{self, Break, Continue},
};

use aya_ebpf::{
    bindings::{xdp_action::XDP_PASS, xdp_md},
    programs::XdpContext,
};
use filter_common::{
    address::Family,
    generation::{Generation, NO_RULE},
    protocol::{TCP, UDP},
    verdict::{Decision, Reason},
};

pub use self::hello::Desk;
use self::{
    arrival::{Arrival, out_of_line},
    fragments::Fate,
    referral::Referral,
};
use crate::{
    maps,
    parse::{self, Fragment, Frame, Framing, Packet},
    settings,
};

#[inline(always)]
pub fn filter(ctx: &XdpContext, framing: Framing) -> u32 {
    let Some(generation) = maps::generation() else { return XDP_PASS };
    // The usual frames get their own copies of the steps, in which much is constant.
    if let Framing::Ethernet = framing {
        if let Some(packet) = parse::usual(ctx, Family::V4, UDP) {
            return judge(ctx.ctx, generation, &packet, false);
        }
        if let Some(packet) = parse::usual(ctx, Family::V4, TCP) {
            return judge(ctx.ctx, generation, &packet, false);
        }
        if let Some(packet) = parse::usual(ctx, Family::V6, UDP) {
            return judge(ctx.ctx, generation, &packet, false);
        }
        if let Some(packet) = parse::usual(ctx, Family::V6, TCP) {
            return judge(ctx.ctx, generation, &packet, false);
        }
    }
    cold_path();
    let mut packet = Packet::EMPTY;
    // SAFETY: the context is this program's, and the packet is a local.
    match unsafe { parse_any(ctx.ctx, framing as u32, &raw mut packet) } {
        PARSED => judge(ctx.ctx, generation, &packet, true),
        decision => counting::count_frame(
            generation.outcome(Decision(decision)),
            ctx.whole_length().unwrap_or(0),
        ),
    }
}

/// No decision has this number.
const PARSED: u32 = u32::MAX;

/// Returns [`PARSED`], or the decision for a frame that has no source address. It is a global
/// function, like those of [`out_of_line`].
///
/// # Safety
/// `ctx` must be the program's context, and `packet` valid or null.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn parse_any(ctx: *mut xdp_md, framing: u32, packet: *mut Packet) -> u32 {
    let framing = if framing == Framing::Ip as u32 { Framing::Ip } else { Framing::Ethernet };
    // SAFETY: the caller vouches for the pointer.
    let packet = unsafe { packet.as_mut() }.ok_or(Reason::Malformed);
    match packet.and_then(|packet| packet.parse(&XdpContext::new(ctx), framing)) {
        Ok(()) => PARSED,
        Err(reason) => Decision::from(reason).0,
    }
}

#[inline(always)]
fn judge(ctx: *mut xdp_md, generation: &Generation, packet: &Packet, in_memory: bool) -> u32 {
    let arrival = &Arrival { ctx, generation, now_ns: settings::now_ns(), packet, in_memory };
    match decide(arrival) {
        Break(decision) => conclude(arrival, decision),
        Continue(referral) => arrival
            .in_memory(
                #[inline(always)]
                |it| conclude(it, referral.decide(it)),
            )
            .unwrap_or(XDP_PASS),
    }
}

/// Notes and counts a decision, and returns the action.
#[inline(always)]
fn conclude(arrival: &Arrival, decision: Decision) -> u32 {
    let Arrival { generation, packet, .. } = arrival;
    let mut outcome = generation.outcome(decision);
    if packet.fragment != Fragment::Whole {
        fragments::remember(arrival, decision);
    }
    if outcome.drops() {
        debug::log(arrival, decision);
    } else {
        replies::note_passed(arrival, decision);
        if generation.observes_feeds != 0 {
            outcome = generation.outcome(Decision(lists::observed(arrival, decision.0.into())));
        }
    }
    counting::count(arrival, outcome)
}

/// Steps 2 to 6, as far as they leave the frame as it is.
#[inline(always)]
fn decide(arrival: &Arrival) -> ControlFlow<Decision, Referral> {
    const UNBLOCKED: Decision = Decision(0);

    let packet = arrival.packet;
    let (mut block, mut from_row, mut is_proxy) = (UNBLOCKED, 0, false);
    if let Some(class) = lists::look_up(arrival, packet.source) {
        if class.allowed_until > arrival.now_ns {
            return Break(Reason::AllowList.into());
        }
        (from_row, is_proxy) = (class.from_row, class.is_proxy != 0);
        if class.blocked_until > arrival.now_ns {
            block = Reason::BlockList.into();
        } else if class.blocking_feed != NO_RULE {
            block = Decision::new(class.blocking_feed, Reason::BlockList);
        }
    }
    if let Some(fault) = packet.fault {
        return Break(fault.reason().into());
    }
    if upkeep::passes(arrival) {
        return Break(Reason::Upkeep.into());
    }
    if block != UNBLOCKED && !is_proxy {
        return Break(block);
    }

    let (slot, overdraft) = if packet.fragment == Fragment::Later {
        match fragments::follow(arrival) {
            Fate::Decided(decision) => return Break(decision),
            Fate::Charged { slot, overdraft } => (slot, overdraft),
        }
    } else if replies::is_reply(arrival) {
        return Break(Reason::Reply.into());
    } else {
        (rules::first_match(arrival, from_row), 0)
    };
    let rule = arrival.generation.rule(slot);
    if !is_proxy && let Some(refusal) = limits::charge(arrival, rule, overdraft) {
        return Break(refusal);
    }
    if rule.defended == 0 && (rule.reads_hellos == 0 || hello::has_no_part(arrival)) {
        return Break(rule.decision);
    }
    Continue(Referral { slot, is_proxy, is_follower: overdraft != 0 })
}
