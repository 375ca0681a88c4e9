//! Refuses a flood's strangers without the steps of a defence or of the autopilot.
//!
//! The clock moves in ticks, and a refusal soon leaves a total as it found it. From then until the
//! total changes, every like packet of the same rank would be refused too. So this stage only makes
//! sure that the sender is a stranger, mostly from [summaries](filter_common::summary). Any other packet goes on to
//! the stage that it was meant for.

use filter_common::{
    generation::{NO_RULE, Stage},
    hash::absorb,
    rank::Rank,
    resemblance,
    service::{Ceiling, Count, HOST},
    verdict::{Decision, Reason},
};

use super::{
    defend::{self, Order, State, challenges, connections, datagrams, hints},
    handover::{Match, Response, Step},
};
use crate::{
    parse::{Fragment, Role},
    steps::{context::Context, proofs, services, totals::Sender},
    tables::{challenges::ChallengeSet, totals::Total},
};

/// This CPU's latest refusal by a total.
#[derive(Default)]
pub struct LastRefusal {
    time_ns: u64,
    /// See [`kind`].
    kind: u64,
    /// See [`Total::levels`].
    levels: u64,
    /// The limit's, if it is a rule's. A reload may have put another in its place.
    pub salt: u64,
    /// That of the packet, if the total counts bytes.
    length: u32,
    /// Which of the rule's limits it was, or else the service's slot.
    index: u16,
    /// A [`bit`] for each rank that the total has refused at those levels.
    ranks: u8,
    opens: bool,
    destinations: [u32; 3],
    /// Whether it was the service's [`Ceiling::BeforeHellos`].
    pub is_before_hellos: bool,
}

impl LastRefusal {
    pub fn may_repeat(&self, now_ns: u64) -> bool {
        self.time_ns == now_ns && self.ranks != 0
    }
}

/// Whether the packet's refusal is worth a call to [`remember`].
pub fn may_follow(cx: &Context, sender: &Sender) -> bool {
    bit(sender.rank) != 0 && !sender.had_turn && cx.packet.fragment == Fragment::Whole
}

/// `total` has just refused the packet, which met the rule in `slot`.
pub fn remember(
    cx: &Context,
    state: &mut State,
    (slot, index): (u16, u16),
    total: &Total,
    counts_bytes: bool,
) {
    let (last, kind, levels) = (&mut state.last_refusal, kind(cx, slot), total.levels());
    // Only a second refusal shows that a refusal changes nothing.
    let is_repeat = (last.time_ns, last.kind, last.levels) == (cx.now_ns(), kind, levels)
        && (last.index, last.opens) == (index, state.opens);
    last.ranks = if is_repeat { last.ranks | bit(state.sender.rank) } else { 0 };
    (last.time_ns, last.kind, last.levels) = (cx.now_ns(), kind, levels);
    (last.index, last.opens, last.destinations) = (index, state.opens, state.destinations);
    last.length = if counts_bytes { cx.packet.length } else { 0 };
}

fn bit(rank: Rank) -> u8 {
    u8::from(rank == Rank::NEWCOMER)
        | u8::from(rank == Rank::SUSPECT) << 1
        | u8::from(rank == Rank::STRAY) << 2
        | u8::from(rank == Rank::REPEATED) << 3
}

/// A hash of all that makes two packets alike, apart from their lengths and their senders.
fn kind(cx: &Context, slot: u16) -> u64 {
    let packet = cx.packet;
    let fields = u64::from(slot) << 16 | (packet.role as u64) << 8 | cx.generation.parity;
    absorb(cx.tables().secret() ^ fields, packet.family, packet.destination)
}

pub fn run(cx: &Context, rule: Match, state: &mut State, response: &mut Response) -> Step {
    let (last, is_defended) = (&state.last_refusal, cx.generation.rule(rule.slot).defended != 0);
    let is_alike = last.kind == kind(cx, rule.slot)
        && cx.packet.length >= last.length
        && cx.packet.fragment == Fragment::Whole
        && !rule.is_proxy;
    state.slot = if is_defended { rule.slot } else { NO_RULE };
    let is_refused = is_alike
        && rank_if_stranger(cx, state)
        && if is_defended { rule_refuses(cx, state) } else { service_refuses(cx, state) };
    if !is_refused {
        return Step::Stage(if is_defended { Stage::Defend } else { Stage::Protect });
    }
    let refusal = match state.limit(cx) {
        Some(limit) if is_defended => limit.refusal,
        _ => Decision::new(NO_RULE, Reason::ServiceCeiling),
    };
    let is_at_host = !is_defended && state.last_refusal.index == HOST;
    if state.sender.rank.is_unvouched() && !is_at_host {
        return challenges::challenge(cx, state, refusal, response, |cx| {
            challenges::record(cx, ChallengeSet::at(cx.tables(), state.syn_hash, cx.now_ns()))
        });
    }
    Step::Decided(refusal)
}

/// False if anything is known of the sender or its flow, or if its payload might say more.
fn rank_if_stranger(cx: &Context, state: &mut State) -> bool {
    state.sender.rank = Rank::NEWCOMER;
    let is_new_flow = match cx.packet.role {
        Role::Close | Role::SynAck => false,
        Role::Segment => {
            (state.sender.rank, state.flow_hash) = (Rank::STRAY, cx.flow_hash());
            let connection = connections::of(cx, state);
            cx.segment().is_some_and(|it| !connection.awaits(it.acknowledgement))
                && connection.is_unknown()
        }
        Role::Datagram => datagrams::is_of_no_session(cx),
        _ if cx.packet.is_syn() && state.defence(cx).challenges != 0 => {
            let Some(set) = challenges::set_of_syn(cx) else { return false };
            (state.sender.rank, state.syn_hash) = (set.rank(), set.hash);
            true
        }
        _ => true,
    };
    is_new_flow && proofs::is_unproven(cx)
}

fn would_repeat(state: &State, total: &Total) -> bool {
    state.last_refusal.ranks & bit(state.sender.rank) != 0
        && state.last_refusal.levels == total.levels()
}

fn rule_refuses(cx: &Context, state: &mut State) -> bool {
    let [for_most, for_opening] = state.defence(cx).limits;
    let is_read = cx.packet.role == Role::Datagram && for_most != for_opening;
    if (is_read && cx.payload_opens_connection() != state.last_refusal.opens)
        || hints::order(cx, state) != Order::TotalsFirst
    {
        return false;
    }
    (state.limit, state.destinations) =
        (state.last_refusal.index as u8, state.last_refusal.destinations);
    let limit = state.limit(cx).filter(|it| it.salt == state.last_refusal.salt);
    limit
        .and_then(|it| defend::totals::total(cx, state, it))
        .is_some_and(|it| would_repeat(state, &it))
}

fn service_refuses(cx: &Context, state: &mut State) -> bool {
    let Some(service) = services::service(cx).filter(|it| it.slot == state.last_refusal.index)
    else {
        return false;
    };
    if cx.packet.is_syn() && !services::lacks_standing(cx, service) {
        return false;
    }
    if cx.packet.role == Role::Datagram && !service.is_host() {
        if services::samples_stranger(service) {
            return false;
        }
        if service.scores_slot.load() != 0 {
            state.sender.rank = resemblance::place(service.score(services::features(cx))).0;
        }
    }
    let ceiling =
        if state.last_refusal.is_before_hellos { Ceiling::BeforeHellos } else { Ceiling::Own };
    let refuses = service.total(ceiling).is_some_and(|it| would_repeat(state, &it));
    if refuses {
        service.count(Count::Refused);
    }
    refuses
}
