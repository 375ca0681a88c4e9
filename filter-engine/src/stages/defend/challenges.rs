//! Decides whether to challenge a SYN, and takes the answer. See [`filter_common::challenge`].

use filter_common::{
    challenge::{Cookie, digest},
    flow::Flow,
    generation::{Budget, Stage},
    verdict::{Decision, Reason},
};

use super::state::State;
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

/// For a SYN that a limit refused for its rank.
pub fn challenge(cx: &Context, state: &State, refusal: Decision, response: &mut Response) -> Step {
    let challenged = Decision::new(state.slot, Reason::Challenged);
    if !cx.generation.outcome(challenged).drops() {
        return Step::Decided(challenged);
    }
    if !record_challenge(cx) {
        return Step::Decided(Decision::new(state.slot, Reason::ChallengeBudget));
    }
    (response.kind, response.if_sent, response.otherwise) =
        (ResponseKind::Challenge, challenged, refusal);
    Step::Stage(Stage::Respond)
}

subprogram!(
    /// Returns whether the budget allows a challenge. The entry is made either way.
    fn record_challenge(cx: &Context) -> bool {
        if let Some(set) = set_of_syn(cx) {
            set.set_challenged();
        }
        cx.meet_budget(Budget::Challenges, Pass::Take)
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
