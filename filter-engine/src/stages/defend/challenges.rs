//! Decides whether to challenge a SYN or a DNS query, and takes the answer. See
//! [`filter_common::challenge`] and [`filter_common::dns`].

use filter_common::{
    branchless::at,
    challenge::{Cookie, digest},
    flow::Flow,
    generation::{Budget, Choice, Stage},
    verdict::{Decision, Reason},
};

use super::{datagrams, state::State};
use crate::{
    parse::Role,
    platform::subprogram,
    stages::handover::{Response, ResponseKind, Step},
    steps::context::Context,
    tables::{challenges::ChallengeSet, token_bucket::Pass},
};

pub fn set_of_syn<'a>(cx: &Context<'a>) -> Option<ChallengeSet<'a>> {
    set(cx, digest(cx.segment()?.sequence))
}

/// The sender's port is left out. The reset ends a NAT's mapping, so the repeat may get another.
fn set<'a>(cx: &Context<'a>, digest: u32) -> Option<ChallengeSet<'a>> {
    let flow = Flow { peer_port: 0, ..cx.packet.inbound_flow() };
    ChallengeSet::of(cx.tables(), flow.hash(cx.tables().secret()), digest, cx.now_ns())
}

/// After a refusal: whether answering a challenge might get the sender in.
pub fn is_due(cx: &Context, state: &State) -> bool {
    state.is_outranked
        && state.sender.rank.is_unvouched()
        && (cx.packet.is_syn() || (state.defence(cx).challenges != 0 && answers_over_tcp(cx)))
}

subprogram!(
    /// As far as the policy and the host's resets show.
    fn answers_over_tcp(cx: &Context) -> bool {
        let rules = *at(&cx.generation.matcher.by_port[0], cx.packet.destination_port.into());
        let is_dropped = rules.candidates & Choice::FOR_OUTSIDE == 0
            && cx.generation.rule(rules.rule).decision.is(Reason::RuleDrop);
        !is_dropped && !datagrams::endpoint(cx).is_closed_to_tcp(cx.tables(), cx.flow_time())
    }
);

/// For a packet that a limit refused for its rank. `record` is [`record`], or its subprogram.
pub fn challenge(
    cx: &Context,
    state: &State,
    refusal: Decision,
    response: &mut Response,
    record: impl FnOnce(&Context) -> bool,
) -> Step {
    let challenged = Decision::new(state.slot, Reason::Challenged);
    if !cx.generation.outcome(challenged).drops() {
        return Step::Decided(challenged);
    }
    if !record(cx) {
        return Step::Decided(Decision::new(state.slot, Reason::ChallengeBudget));
    }
    let kind = if cx.packet.is_syn() { ResponseKind::Challenge } else { ResponseKind::Truncated };
    (response.kind, response.if_sent, response.otherwise) = (kind, challenged, refusal);
    Step::Stage(Stage::Respond)
}

/// Returns whether the budget allows a challenge. The entry is made either way.
pub fn record(cx: &Context, syn: Option<ChallengeSet>) -> bool {
    if let Some(set) = syn {
        set.set_challenged();
    }
    cx.meet_budget(Budget::Challenges, Pass::Take)
}

subprogram!(
    pub fn record_challenge(cx: &Context) -> bool {
        record(cx, cx.packet.is_syn().then(|| set_of_syn(cx)).flatten())
    }
);

/// Whether the packet is the reset that returns a cookie.
pub fn is_answer(cx: &Context, state: &State) -> bool {
    state.defence(cx).challenges != 0 && cx.packet.role == Role::Close && take_answer(cx)
}

subprogram!(
    fn take_answer(cx: &Context) -> bool {
        let Some(reset) = cx.segment().filter(|it| it.resets()) else { return false };
        let (cookie, flow) = (Cookie(reset.sequence), cx.packet.inbound_flow());
        if !cookie.is_valid(&cx.generation.cookie_key, &flow, cx.now_ns()) {
            return false;
        }
        if let Some(set) = set(cx, cookie.digest()) {
            set.set_answered();
        }
        true
    }
);

subprogram!(
    pub fn spend_cookie(cx: &Context) {
        if let Some(set) = set_of_syn(cx) {
            set.set_spent();
        }
    }
);
