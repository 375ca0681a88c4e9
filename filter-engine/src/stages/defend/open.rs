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

const SCOPES: [Scope; 4] = [Scope::Source, Scope::Subnet, Scope::Destination, Scope::Total];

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

fn record_hash(cx: &Context, state: &State, scope: u16) -> u64 {
    open::record_hash((state.flow_hash, cx.packet.source_port), scope.into())
}

/// A count that the packet meets, and its limit.
pub fn counter<'a>(cx: &Context<'a>, state: &State, scope: u16) -> Option<(Counter<'a>, u32)> {
    let rule = (state.slot, state.sender.rank == Rank::PROXY);
    let ends = [cx.packet.sender(), (cx.packet.family, cx.packet.destination)];
    Counter::of(cx.tables(), cx.generation, rule, scope.into(), ends, cx.flow_time())
}

subprogram!(
    /// Returns true if it opens a connection that is not counted yet.
    fn follow_segment(cx: &Context, state: &State) -> bool {
        let Some(segment) = cx.segment() else { return false };
        if segment.resets() {
            let (flow, records) =
                ((state.flow_hash, cx.packet.source_port), cx.generation.open_records);
            open::release_all(cx.tables(), flow, records, cx.flow_time());
            return false;
        }
        segment.acknowledges()
            && cx.packet.role != Role::SynAck
            && connections::of(cx, state).awaits(segment.acknowledgement)
            && Record::find(cx.tables(), record_hash(cx, state, 0), cx.flow_time()).is_none()
    }
);

subprogram!(
    fn is_full(cx: &Context, state: &State, scope: u16) -> bool {
        counter(cx, state, scope).is_some_and(|(counter, limit)| counter.open() >= limit)
    }
);

fn count_connection(cx: &Context, state: &State) {
    const SECOND: u16 = Scope::Destination as u16;
    if claim_record(cx, state, 0) {
        for scope in 0..SECOND {
            raise_count(cx, state, scope);
        }
        if state.defence(cx).open[usize::from(SECOND)] != 0 && claim_record(cx, state, SECOND) {
            raise_count(cx, state, SECOND);
        }
    }
}

subprogram!(
    fn claim_record(cx: &Context, state: &State, scope: u16) -> bool {
        let (hash, now) = (record_hash(cx, state, scope), cx.flow_time());
        Record::claim(cx.tables(), hash, now + UNCONFIRMED_IDLE, now).is_some()
    }
);

subprogram!(
    fn raise_count(cx: &Context, state: &State, scope: u16) {
        if let Some(record) =
            Record::find(cx.tables(), record_hash(cx, state, scope), cx.flow_time())
        {
            let position = counter(cx, state, scope).map_or(Position::NONE, |it| it.0.raise());
            record.positions.add(position.packed(usize::from(scope % 4)));
        }
    }
);
