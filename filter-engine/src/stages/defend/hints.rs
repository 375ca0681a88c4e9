//! Who has been refused lately, which decides the [`Order`]. A wrong hint lets nothing in.

use filter_common::{
    flow::seconds,
    hash::{absorb, mix},
    table::Table,
};

use super::state::{Order, State};
use crate::{platform::Word, steps::context::Context};

const MEMORY: u32 = seconds(1);

pub fn order(cx: &Context, state: &State) -> Order {
    let is_set = |hint: Option<&Word>| hint.is_some_and(|it| it.load() > cx.flow_time().into());
    if is_set(subnet(cx, state)) {
        Order::LookFirst
    } else if is_set(totals(cx, state)) {
        Order::TotalsFirst
    } else {
        Order::TakeAtOnce
    }
}

pub fn set(cx: &Context, hint: Option<&Word>) {
    if let Some(until) = hint {
        until.update((cx.flow_time() + MEMORY).into());
    }
}

/// For a refusal by one of the rule's totals.
pub fn totals<'a>(cx: &Context<'a>, state: &State) -> Option<&'a Word> {
    cx.tables().word(Table::RefusingTotals, state.slot.into())
}

/// For a refusal by a ban or a narrower limit.
pub fn subnet<'a>(cx: &Context<'a>, state: &State) -> Option<&'a Word> {
    let (family, subnet) = cx.source_prefix(&state.defence(cx).subnet_mask);
    let hash = mix(absorb(cx.tables().secret(), family, subnet));
    cx.tables().word(Table::RefusedSubnets, hash)
}
