//! Limits on the connections that are held at once. See [`filter_common::open`].

use filter_common::{
    limit::Scope,
    open::{Position, UNCONFIRMED_IDLE},
    protocol::TCP,
    rank::Rank,
    verdict::{Decision, Reason},
};

use super::{connections, state::State};
use crate::{
    parse::Role,
    platform::subprogram,
    steps::context::Context,
    tables::open::{self, Counter, Record},
};

const SCOPES: [Scope; 3] = [Scope::Source, Scope::Subnet, Scope::Total];

/// Refuses a SYN, or the ACK that ends a handshake, if a count is at its limit. The ACK is judged too
/// because many SYNs can come before the first handshake ends. TCP repeats either.
pub fn meet(cx: &Context, state: &State) -> Option<Decision> {
    if state.defence(cx).limits_open == 0 || cx.packet.protocol != TCP || state.is_follower {
        return None;
    }
    let ends_handshake = !cx.packet.is_syn() && follow_segment(cx, state);
    if !cx.packet.is_syn() && !ends_handshake {
        return None;
    }
    for scope in SCOPES {
        if is_full(cx, state, scope as u16) {
            return Some(Decision::new(state.slot, Reason::OPEN[scope as usize]));
        }
    }
    if ends_handshake {
        count_connection(cx, state);
    }
    None
}

fn record_hash(cx: &Context, state: &State) -> u64 {
    open::record_hash(state.flow_hash, cx.packet.source_port)
}

/// A count that the packet meets, and its limit.
pub fn counter<'a>(cx: &Context<'a>, state: &State, scope: u16) -> Option<(Counter<'a>, u32)> {
    let rule = (state.slot, state.sender.rank == Rank::PROXY);
    Counter::of(cx.tables(), cx.generation, rule, scope.into(), cx.packet.sender(), cx.flow_time())
}

subprogram!(
    /// Returns true if it opens a connection that is not counted yet.
    fn follow_segment(cx: &Context, state: &State) -> bool {
        let Some(segment) = cx.segment() else { return false };
        if segment.resets() {
            open::release(cx.tables(), record_hash(cx, state), cx.flow_time());
            return false;
        }
        segment.acknowledges()
            && cx.packet.role != Role::SynAck
            && connections::of(cx, state).awaits(segment.acknowledgement)
            && Record::find(cx.tables(), record_hash(cx, state), cx.flow_time()).is_none()
    }
);

subprogram!(
    fn is_full(cx: &Context, state: &State, scope: u16) -> bool {
        counter(cx, state, scope).is_some_and(|(counter, limit)| counter.open() >= limit)
    }
);

subprogram!(
    fn count_connection(cx: &Context, state: &State) {
        let now = cx.flow_time();
        if Record::claim(cx.tables(), record_hash(cx, state), now + UNCONFIRMED_IDLE, now).is_some()
        {
            for scope in SCOPES {
                raise_count(cx, state, scope as u16);
            }
        }
    }
);

subprogram!(
    fn raise_count(cx: &Context, state: &State, scope: u16) {
        if let Some(record) = Record::find(cx.tables(), record_hash(cx, state), cx.flow_time()) {
            let position = counter(cx, state, scope).map_or(Position::NONE, |it| it.0.raise());
            record.positions.add(position.packed(usize::from(scope % 4)));
        }
    }
);
