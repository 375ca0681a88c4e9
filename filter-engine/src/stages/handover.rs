//! How each program ends: it counts the packet and gives its verdict, or hands it to a stage.

use filter_common::{
    generation::{Generation, Rule, Stage},
    verdict::Decision,
};

use crate::{
    parse::{Fragment, Packet},
    platform::{self, Xdp},
    steps::{
        context::Context,
        counting, fragments, hellos, lists, replies,
        services::{self, Watch},
    },
};

/// What a stage is told.
#[derive(Default)]
#[repr(C)]
pub struct Handover {
    pub(crate) packet: Packet,
    /// That of the generation which the packet began with.
    pub parity: u64,
    pub(crate) rule: Match,
    pub(super) response: Response,
}

/// The rule that a packet meets.
#[derive(Clone, Copy, Default)]
pub struct Match {
    pub slot: u16,
    pub is_proxy: bool,
    /// A later fragment of an admitted datagram.
    pub is_follower: bool,
}

/// What [`Stage::Respond`] is to make of the frame.
#[derive(Default)]
pub struct Response {
    pub kind: ResponseKind,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub if_sent: Decision,
    pub otherwise: Decision,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ResponseKind {
    /// It goes back to the sender, with a cookie for its acknowledgement.
    #[default]
    Challenge,
    /// It goes back as a truncated DNS answer.
    Truncated,
    /// These two go on to the host, as if from the sender.
    Reset,
    Ack,
}

/// How a program's steps end.
pub enum Step {
    Decided(Decision),
    /// The same for a datagram whose flow needs no recording.
    InSession(Decision),
    Stage(Stage),
}

/// What the program's caller is to do.
pub enum Next {
    Done { decision: Decision, xdp_action: u32 },
    Stage(Stage),
}

impl Step {
    /// For a packet that has met its rule's limits.
    pub fn admitted(cx: &Context, rule: &Rule, matched: Match) -> Self {
        let is_watched =
            rule.is_watched > cx.packet.is_from_inside().into() && !matched.is_follower;
        match if is_watched { services::watch(cx, matched.is_proxy) } else { Watch::Passes } {
            Watch::Judge if !matched.is_proxy => Self::Stage(Stage::Protect),
            Watch::PassesInSession => Self::InSession(rule.decision),
            _ => Self::past_autopilot(cx, rule, false),
        }
    }

    pub fn past_autopilot(cx: &Context, rule: &Rule, shares_by_name: bool) -> Self {
        let is_blocking = rule.meets_blocked_names > cx.packet.is_from_inside().into();
        if (rule.reads_hellos != 0 || is_blocking || shares_by_name)
            && hellos::may_be_part_of_hello(cx)
        {
            Self::Stage(Stage::Tls)
        } else {
            Self::Decided(rule.decision)
        }
    }

    /// Records and counts a decision.
    pub fn finish(self, cx: &Context) -> Next {
        let (mut decision, is_recorded) = match self {
            Self::Decided(decision) => (decision, false),
            Self::InSession(decision) => (decision, true),
            Self::Stage(stage) => return Next::Stage(stage),
        };
        let mut outcome = cx.generation.outcome(decision);
        if cx.packet.fragment != Fragment::Whole {
            fragments::record_fragment(cx, decision);
        }
        if !outcome.drops() {
            if !is_recorded {
                replies::record_passed(cx, decision);
            }
            if cx.generation.observes_feeds != 0 {
                decision = lists::observe_feeds(cx, decision);
                outcome = cx.generation.outcome(decision);
            }
        } else if platform::logs_drops() {
            counting::log_drop(cx, decision);
        }
        counting::count(cx, outcome);
        Next::Done { decision, xdp_action: outcome.xdp_action.into() }
    }
}

impl Next {
    /// For a frame of which nothing is to be recorded or sampled.
    pub(super) fn count_frame(
        xdp: Xdp,
        generation: &Generation,
        decision: Decision,
        length: u32,
    ) -> Self {
        let outcome = generation.outcome(decision);
        if let Some(counter) = xdp.tables().counter(outcome.counter) {
            counting::add(counter, length);
        }
        Self::Done { decision, xdp_action: outcome.xdp_action.into() }
    }
}
