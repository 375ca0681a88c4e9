//! The program on the interface. A packet meets its steps in order, and leaves at the first that
//! decides.

use core::ops::ControlFlow::{self, Break, Continue};

use filter_common::{
    address::Family,
    branchless::forgotten,
    generation::{Generation, ORPHAN_RULE, Stage},
    protocol::{TCP, UDP},
    verdict::{Decision, Reason},
};

use super::{
    Scratch,
    handover::{Match, Next, Step},
};
pub use crate::steps::context::Side;
use crate::{
    parse::{self, Fragment, Frame, Framing, LinkFlags, Packet},
    platform::{Xdp, subprogram},
    steps::{
        context::Context,
        fragments, limits,
        lists::{self, Block},
        replies, rules, services, tunnels, upkeep,
    },
};

/// `scratch` is called only for a packet that goes on to a stage.
pub fn run<'a>(
    xdp: Xdp,
    generation: &Generation,
    (framing, side): (Framing, Side),
    now_ns: impl Fn() -> u64,
    mut scratch: impl FnMut() -> Option<&'a mut Scratch>,
) -> Next {
    let mut judge = |packet: &Packet, is_in_memory| {
        let cx = &Context { xdp, generation, packet, is_in_memory };
        let step = match screen(cx, side) {
            Break(decision) => Step::Decided(decision),
            Continue(rule) => apply(cx, rule, &mut scratch),
        };
        step.finish(cx)
    };
    // The usual frames get their own copies of the steps, in which much is constant.
    macro_rules! judge_if_usual {
        ($family:expr, $protocol:expr) => {
            if let Some(packet) = parse::usual(&xdp.frame(), $family, $protocol)
                && ($family == Family::V4 || !generation.nat64.may_hold(packet.source))
            {
                return judge(&Packet { time_ns: now_ns(), ..packet }, false);
            }
        };
    }
    if (framing, side) == (Framing::Ethernet, Side::Outside) {
        judge_if_usual!(Family::V4, UDP);
        judge_if_usual!(Family::V4, TCP);
        judge_if_usual!(Family::V6, UDP);
        judge_if_usual!(Family::V6, TCP);
    }
    core::hint::cold_path();
    let mut packet = Packet::EMPTY;
    match read(xdp, generation, (framing, side), now_ns(), &mut packet) {
        None => judge(&packet, true),
        Some(decision) => {
            Next::count_frame(xdp, generation, decision, xdp.frame().whole_length().unwrap_or(0))
        }
    }
}

/// Fills in an empty packet from any frame. Decides on one that has no source address to judge it by.
pub(crate) fn read(
    xdp: Xdp,
    generation: &Generation,
    (framing, side): (Framing, Side),
    now_ns: u64,
    packet: &mut Packet,
) -> Option<Decision> {
    let inside = if side == Side::Inside { LinkFlags::INSIDE } else { LinkFlags::NONE };
    (packet.time_ns, packet.link) = (now_ns, inside.with(framing.into()));
    let mut unparsed = parse_any(xdp, 0, packet);
    if side == Side::Outside && generation.has_tunnels != 0 && packet.may_be_tunnel() {
        let inner = tunnels::enter_arriving(xdp, generation, packet);
        if inner != 0 {
            unparsed = parse_any(xdp, inner, packet);
        }
    }
    if unparsed.is_some() {
        return unparsed;
    }
    if packet.fragment == Fragment::First {
        fragments::find_orphans(xdp, packet);
    }
    if packet.family == Family::V6 && generation.nat64.may_hold(packet.source) {
        lists::find_nat64_source(xdp, generation, packet);
    }
    None
}

subprogram!(
    fn parse_any(xdp: Xdp, offset: u32, packet: &mut Packet) -> Option<Decision> {
        packet.parse_from(&xdp.frame(), offset).err().map(Decision::from)
    }
);

/// The steps before a rule's limits.
pub(crate) fn screen(cx: &Context, side: Side) -> ControlFlow<Decision, Match> {
    let (mut block, mut from_row, mut is_proxy) = (Block::NONE, 0, false);
    if let Some(class) = lists::look_up(cx, cx.packet.sender()) {
        if class.allowed_until > cx.now_ns() {
            return Break(Reason::AllowList.into());
        }
        (from_row, is_proxy) = (class.from_row, class.is_proxy != 0);
        block = lists::block(cx, class, side);
    }
    if let Some(fault) = cx.packet.fault {
        return Break(fault.reason().into());
    }
    if upkeep::passes(cx) {
        return Break(Reason::Upkeep.into());
    }
    if block.covers_replies() {
        return Break(block.decision());
    }
    let (slot, is_follower) = if cx.packet.fragment == Fragment::Later {
        match fragments::first_fragment(cx) {
            first if block.applies() && !first.is(Reason::Reply) => return Break(block.decision()),
            first if first.is(Reason::WithinLimits) => (first.rule(), true),
            fragments::ORPHAN => (ORPHAN_RULE, false),
            first => return Break(first),
        }
    } else if side == Side::Outside && replies::is_reply(cx) {
        return Break(Reason::Reply.into());
    } else if block.applies() {
        return Break(block.decision());
    } else {
        let slot = rules::first_match(cx, from_row, side);
        if rules::drops_as_invalid(cx, slot) {
            return Break(Reason::Invalid.into());
        }
        (slot, false)
    };
    // Linux 6.1 would otherwise check the rest again for each way here.
    let flag = |it: bool| if cx.is_in_memory { forgotten(it.into()) != 0 } else { it };
    Continue(Match { slot, is_proxy: flag(is_proxy), is_follower: flag(is_follower) })
}

/// Charges a rule's plain limits, and hands on a packet that needs more.
pub(crate) fn apply<'a>(
    cx: &Context,
    matched: Match,
    scratch: impl FnOnce() -> Option<&'a mut Scratch>,
) -> Step {
    let rule = cx.generation.rule(matched.slot);
    if !matched.is_proxy
        && let Some(refusal) = limits::charge(cx, rule, matched.is_follower)
        && !(rule.spares_found_proxies != 0 && cx.packet.is_syn() && services::is_found_proxy(cx))
    {
        return Step::Decided(refusal);
    }
    let step = if rule.defended == 0 {
        Step::admitted(cx, rule, matched)
    } else {
        Step::Stage(Stage::Defend)
    };
    if let Step::Stage(stage) = step {
        let Some(Scratch { handover, defence, .. }) = scratch() else {
            return Step::Decided(Reason::StageMissing.into());
        };
        // By way of `whole_packet`, every field of one in memory would cross the stack.
        if cx.is_in_memory {
            handover.packet = *cx.packet;
        } else if let Some(packet) = cx.whole_packet() {
            handover.packet = packet;
        } else {
            return Step::Decided(Reason::Malformed.into());
        }
        (handover.parity, handover.rule) = (cx.generation.parity, matched);
        if stage != Stage::Tls && defence.last_refusal.may_repeat(cx.now_ns()) {
            return Step::Stage(Stage::Shed);
        }
    }
    step
}
