//! A rule's totals on packets, bytes and connections.

use filter_common::rank::TRIAL;

use super::{
    hints,
    state::{Order, State},
};
use crate::{
    platform::subprogram,
    steps::{context::Context, limits, totals},
    tables::token_bucket::Pass,
};

subprogram!(
    pub fn meet_total(cx: &Context, state: &mut State) -> bool {
        let Some(limit) = state.limit(cx) else { return true };
        let (charge, pass) = (state.charge(cx, limit), state.pass);
        let is_first = pass == Pass::Look || state.order == Order::TakeAtOnce;
        if totals::meet(cx, &mut state.sender, (limit, charge), pass, is_first) {
            return true;
        }
        hints::set(cx, hints::totals(cx, state));
        state.is_outranked = true;
        false
    }
);

pub fn extend_trial(cx: &Context, state: &State) -> Option<()> {
    let limit = limits::limit(state.rule(cx), state.defence(cx).total_connections as u8)?;
    totals::total(cx, limit).map(|it| it.extend_trial(cx.charge(limit).one_part_in(TRIAL)))
}
