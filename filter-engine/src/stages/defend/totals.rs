//! A rule's totals on packets, bytes and connections: its own, and each destination's.

use filter_common::{
    branchless::opaque,
    limit::{Limit, Scope},
    rank::TRIAL,
};

use super::state::{Order, State};
use crate::{
    platform::subprogram,
    stages::shed,
    steps::{context::Context, limits, totals},
    tables::{
        token_bucket::Pass,
        totals::{DestinationKey, Total},
    },
};

/// Finds the totals of the packet's destination, which the later steps then reach by index.
pub fn find_destination(cx: &Context, state: &mut State) {
    for nth in 0..state.destinations.len() as u16 {
        if nth < state.defence(cx).destination_limits {
            place_destination(cx, state, nth);
        }
    }
}

subprogram!(
    fn place_destination(cx: &Context, state: &mut State, nth: u16) {
        let (defence, family) = (state.defence(cx), cx.packet.family);
        let index = (defence.first_destination_limit + nth) as u8;
        let Some(limit) = limits::limit(state.rule(cx), index) else { return };
        let prefix = cx.packet.destination.masked(family, &defence.destination_mask);
        let key = DestinationKey::new(cx.tables(), limit, family, prefix, cx.now_ns());
        if let Some(place) = state.destinations.get_mut(opaque(nth.into()) as usize) {
            *place = key.find_or_insert(cx.now_ns());
        }
    }
);

pub fn total<'a>(cx: &Context<'a>, state: &State, limit: &Limit) -> Option<Total<'a>> {
    if limit.scope == Scope::Destination as u16 {
        Total::at(cx.tables(), *state.destinations.get(opaque(limit.nth.into()) as usize)?)
    } else {
        totals::total(cx, limit)
    }
}

subprogram!(
    pub fn meet_total(cx: &Context, state: &mut State) -> bool {
        let Some(limit) = state.limit(cx) else { return true };
        let Some(total) = total(cx, state, limit) else { return true };
        let (charge, pass) = (state.charge(cx, limit), state.pass);
        let is_first = pass == Pass::Look || state.order == Order::TakeAtOnce;
        totals::meet_at(cx, &mut state.sender, &total, (limit, charge), pass, is_first)
    }
);

subprogram!(
    pub fn remember_refusal(cx: &Context, state: &mut State) {
        if let Some(limit) = state.limit(cx)
            && let Some(total) = total(cx, state, limit)
        {
            let (slot, index) = (state.slot, state.limit.into());
            state.last_refusal.salt = limit.salt;
            shed::remember(cx, state, (slot, index), &total, limit.rate.counts_bytes());
        }
    }
);

pub fn credit_first_proof(cx: &Context, state: &State) {
    for index in state.defence(cx).connection_totals {
        if let Some(limit) = limits::limit(state.rule(cx), index as u8)
            && let Some(total) = total(cx, state, limit)
        {
            total.extend_trial(cx.charge(limit).one_part_in(TRIAL));
            totals::expect_return(&total, cx.flow_time());
        }
    }
}
