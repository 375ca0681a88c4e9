//! The autopilot's stage. It holds a protected service under its ceiling, with the ranks and
//! challenges of any total. Before that it sees only strangers' datagrams that are sampled,
//! those of QUIC and WireGuard clients that have not echoed, and the SYNs of a busy service.

use bytemuck::Zeroable;
use filter_common::{
    generation::NO_RULE,
    limit::Limit,
    rank::{Rank, TRIAL},
    resemblance,
    service::{Ceiling, Count, SHARES_BY_NAME},
    session::Entry,
    verdict::{Decision, Reason},
};

use super::{
    defend::{self, challenges, connections, source},
    handover::{Match, Response, Step},
    shed,
};
use crate::{
    parse::Role,
    platform::subprogram,
    steps::{context::Context, services, totals},
    tables::{
        services::{Service, Standing},
        token_bucket::Pass,
    },
};

#[derive(Zeroable)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct State {
    /// The service's, if it has one. Otherwise it costs nothing.
    ceiling: Limit,
    slot: u16,
    /// The slot of the packet's rule, for [`remember_refusal_at_ceiling`].
    rule: u16,
    is_protected: bool,
    is_host: bool,
    is_proxy: bool,
    is_capped: bool,
    shares_by_name: bool,
}

impl State {
    fn kind(&self) -> Ceiling {
        if self.shares_by_name { Ceiling::BeforeHellos } else { Ceiling::Own }
    }
}

impl Default for State {
    fn default() -> Self {
        Self::zeroed()
    }
}

/// For a packet that its rule has admitted.
pub fn run(
    cx: &Context,
    rule: Match,
    (own, state): (&mut State, &mut defend::State),
    response: &mut Response,
) -> Step {
    find_service(cx, own, cx.generation.rule(rule.slot).reads_hellos != 0);
    let shares_by_name = own.shares_by_name && !own.is_proxy;
    let is_segment = cx.packet.is_segment();
    // Segments of a calm service get here if another on the same port is protected.
    let needs_rank = own.is_protected || !is_segment;
    let refusal =
        if needs_rank && !own.is_proxy { judge(cx, own, state, is_segment) } else { None };
    let admitted = || Step::past_autopilot(cx, cx.generation.rule(rule.slot), shares_by_name);
    let Some(refusal) = refusal else { return admitted() };
    let refusal = Decision::new(NO_RULE, refusal);
    if !cx.generation.outcome(refusal).drops() {
        // Observing must not keep a hello from its rule.
        if let next @ Step::Stage(_) = admitted() {
            return next;
        }
    }
    let is_alone = cx.generation.rule(rule.slot).defended == 0;
    if state.is_outranked
        && is_alone
        && cx.generation.outcome(refusal).drops()
        && shed::may_follow(cx, &state.sender)
    {
        own.rule = rule.slot;
        remember_refusal_at_ceiling(cx, own, state);
    }
    // Nothing listens at the host's other ports, so an answer would get nobody in.
    if !own.is_host && challenges::is_due(cx, state) {
        return challenges::challenge(cx, state, refusal, response, challenges::record_challenge);
    }
    Step::Decided(refusal)
}

fn judge(cx: &Context, own: &State, state: &mut defend::State, is_segment: bool) -> Option<Reason> {
    state.is_outranked = false;
    if own.is_capped {
        count_refusal(cx, own, state);
        return Some(Reason::ServiceOpen);
    }
    source::look_up(cx, Match { slot: NO_RULE, ..Match::default() }, state);
    let is_datagram = cx.packet.role == Role::Datagram && !own.is_host;
    if is_datagram && state.datagram.entry().is_none() {
        services::sample_stranger(cx, own.slot);
    }
    if is_segment {
        if connections::finishes_handshake(cx, state) {
            if connections::accept_connection(cx, state) {
                extend_trial(cx, own);
            }
            return None;
        }
        if challenges::is_answer(cx, state) {
            return Some(Reason::ChallengeAnswer);
        }
        // A service's ceiling is on new connections, and leaves the open ones alone.
        if !own.is_host || connections::fits_connection(cx, state) {
            return None;
        }
    }
    if own.ceiling.rate.cost(0) != 0 && state.sender.rank != Rank::ECHOED {
        if state.sender.rank == Rank::NEWCOMER && is_datagram {
            rank_stranger(cx, own, state);
        }
        state.is_outranked = !meet_ceiling(cx, own, state);
        totals::record_use(cx, &mut state.sender);
        if state.is_outranked {
            count_refusal(cx, own, state);
            return Some(Reason::ServiceCeiling);
        }
    } else if cx.packet.is_syn() {
        totals::record_early_use(cx, &mut state.sender, &own.ceiling);
    }
    if is_datagram && state.datagram.entry().is_some_and(Entry::is_session) {
        services::time_datagram(cx, own.slot);
    }
    defend::record_admitted(cx, state);
    None
}

subprogram!(
    fn find_service(cx: &Context, own: &mut State, has_hostnames: bool) {
        let Some(service) = services::service(cx) else { return };
        (own.slot, own.is_host) = (service.slot, service.is_host());
        own.is_protected = service.is_protected(cx.now_ns());
        own.shares_by_name = own.is_protected && service.has(SHARES_BY_NAME) && !has_hostnames;
        services::describe_ceiling(cx, service, own.kind(), &mut own.ceiling);
        let is_looked_up = own.is_protected && (cx.packet.is_syn() || own.shares_by_name);
        let standing = is_looked_up.then(|| services::standing(cx, service)).flatten();
        own.is_proxy = standing == Some(Standing::Proxy);
        own.is_capped = standing == Some(Standing::Capped) && cx.packet.is_syn();
    }
);

subprogram!(
    fn rank_stranger(cx: &Context, own: &State, state: &mut defend::State) {
        let Some(service) = Service::at(cx.tables(), own.slot) else { return };
        if service.scores_slot.load() != 0 {
            let score = service.score(services::features(cx));
            (state.sender.rank, state.sender.turn) = resemblance::place(score);
        }
    }
);

subprogram!(
    fn meet_ceiling(cx: &Context, own: &State, state: &mut defend::State) -> bool {
        let Some(total) = Service::at(cx.tables(), own.slot).and_then(|it| it.total(own.kind()))
        else {
            return true;
        };
        let charge = own.ceiling.shared_charge(cx.packet.size(), 0, cx.now_ns());
        totals::meet_at(cx, &mut state.sender, &total, (&own.ceiling, charge), Pass::Take, true)
    }
);

subprogram!(
    fn count_refusal(cx: &Context, own: &State, state: &defend::State) {
        let Some(service) = Service::at(cx.tables(), own.slot) else { return };
        if own.is_capped {
            service.count(Count::Capped);
        } else {
            services::count_refusal(service, &state.sender);
        }
    }
);

subprogram!(
    fn remember_refusal_at_ceiling(cx: &Context, own: &State, state: &mut defend::State) {
        if let Some(total) = Service::at(cx.tables(), own.slot).and_then(|it| it.total(own.kind()))
        {
            state.last_refusal.is_before_hellos = own.shares_by_name;
            shed::remember(cx, state, (own.rule, own.slot), &total, false);
        }
    }
);

subprogram!(
    /// See [`TRIAL`].
    fn extend_trial(cx: &Context, own: &State) {
        if let Some(total) = Service::at(cx.tables(), own.slot).and_then(|it| it.total(own.kind()))
        {
            total.extend_trial(cx.charge(&own.ceiling).one_part_in(TRIAL));
        }
    }
);
