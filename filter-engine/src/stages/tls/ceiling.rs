//! Shares the ceiling of a protected TLS service by name. Sources are ranked as at any total, and
//! then lose turns by how often their name has been asked for. A flood for one name therefore
//! goes after the clients of the others, and a server with one name is shared by source.

use filter_common::{
    branchless::min,
    generation::NO_RULE,
    rank::{Rank, Turn},
    service::{Ceiling, SHARES_BY_NAME},
    verdict::{Decision, Reason},
};

use super::state::State;
use crate::{
    platform::subprogram,
    steps::{context::Context, proofs, services, totals},
    tables::{
        services::{Service, Standing},
        token_bucket::Pass,
        usage::Usage,
    },
};

/// A name loses no turn while its usage is this far under that of all names, which is one part in 16.
const LIGHT: u64 = 16;
/// A name with over one part in 4 loses a whole rank, while light names are asked for twice a second.
const HEAVY: u64 = 8;
const IN_USE: u32 = 34;

/// For a hello whose name has been hashed.
pub fn judge(cx: &Context, state: &mut State) {
    // What a forger sends costs the server no handshake.
    if !state.is_proven || state.is_proxy || !state.is_watched || !is_shared_by_name(cx) {
        return;
    }
    rank_hello(cx, state);
    let is_admitted = meet_ceiling_of_hellos(cx, state);
    totals::record_use(cx, &mut state.sender);
    count_hello(cx, state, is_admitted);
    if !is_admitted {
        state.decision = Decision::new(NO_RULE, Reason::ServiceHandshakes);
    }
}

/// Stands for all names together.
const ALL: u64 = 0;
/// Stands for the names that lose no turn.
const ALL_LIGHT: u64 = 1;

fn usage<'a>(cx: &Context<'a>, state: &State, name: u64) -> Usage<'a> {
    Usage::of(cx.tables(), !state.ceiling.salt, name)
}

subprogram!(
    /// A hello may have been read only for the block list.
    fn is_shared_by_name(cx: &Context) -> bool {
        services::service(cx).is_some_and(|service| {
            service.is_protected(cx.now_ns())
                && service.has(SHARES_BY_NAME)
                && services::standing(cx, service) != Some(Standing::Proxy)
        })
    }
);

subprogram!(
    fn rank_hello(cx: &Context, state: &mut State) {
        let Some(service) = services::service(cx) else { return };
        state.service = service.slot;
        services::describe_ceiling(cx, service, Ceiling::Own, &mut state.ceiling);
        let (rule, defence) = (cx.generation.rule(NO_RULE), cx.generation.defence(NO_RULE));
        state.sender.start(Rank::JUNIOR, false);
        state.sender.users = [
            cx.prefix_buckets(defence.source_salt, &rule.source_mask).0,
            cx.prefix_buckets(defence.subnet_salt, &defence.subnet_mask).0,
        ];
        state.sender.set_proof(proofs::proven_since(cx));
        rank_name_by_usage(cx, state);
    }
);

subprogram!(
    fn rank_name_by_usage(cx: &Context, state: &mut State) {
        let own = u64::from(usage(cx, state, state.search.hash).get(cx.flow_time()));
        let all = u64::from(usage(cx, state, ALL).get(cx.flow_time()));
        let excess = own + LIGHT - min(all, own + LIGHT);
        state.sender.turn = Turn(if own == 0 { 0 } else { 2 * min(excess, LIGHT) as u16 });
        // Turns alone lie a token or two apart, and a refused hello is not sent again.
        let has_neighbours = || usage(cx, state, ALL_LIGHT).get(cx.flow_time()) >= IN_USE;
        if own + HEAVY > all && has_neighbours() {
            state.sender.rank = Rank::NEWCOMER;
        }
    }
);

subprogram!(
    fn meet_ceiling_of_hellos(cx: &Context, state: &mut State) -> bool {
        let service = Service::at(cx.tables(), state.service);
        let Some(total) = service.and_then(|it| it.total(Ceiling::Own)) else { return true };
        let charge = state.ceiling.shared_charge(cx.packet.size(), 0, cx.now_ns());
        totals::meet_at(cx, &mut state.sender, &total, (&state.ceiling, charge), Pass::Take, true)
    }
);

subprogram!(
    fn count_hello(cx: &Context, state: &State, is_admitted: bool) {
        // Refused hellos count too. Otherwise a flooded name would be held only until it looked light.
        usage(cx, state, state.search.hash).add_one(cx.flow_time());
        usage(cx, state, ALL).add_one(cx.flow_time());
        if state.sender.turn == Turn::FIRST {
            usage(cx, state, ALL_LIGHT).add_one(cx.flow_time());
        }
        if !is_admitted && let Some(service) = Service::at(cx.tables(), state.service) {
            services::count_refusal(service, &state.sender);
        }
    }
);
