//! What a TCP segment has to do with the connections that peers began.

use super::{bans, state::State, totals};
use crate::{
    parse::Role,
    platform::subprogram,
    steps::{context::Context, proofs},
    tables::proofs::Connection,
};

pub fn of<'a>(cx: &Context<'a>, state: &State) -> Connection<'a> {
    Connection { tables: cx.tables(), flow_hash: state.flow_hash, now: cx.flow_time() }
}

/// Whether the segment belongs to an open connection, or opens one.
pub fn is_connected(cx: &Context, state: &State) -> bool {
    if finishes_handshake(cx, state) {
        credit_handshake(cx, state, accept_connection(cx, state));
        return true;
    }
    fits_connection(cx, state)
}

subprogram!(
    pub fn finishes_handshake(cx: &Context, state: &State) -> bool {
        cx.segment().is_some_and(|segment| {
            segment.acknowledges()
                && !segment.resets()
                && cx.packet.role != Role::SynAck
                && of(cx, state).finishes_handshake(segment.acknowledgement)
        })
    }
);

subprogram!(
    pub fn fits_connection(cx: &Context, state: &State) -> bool {
        let Some(segment) = cx.segment().filter(|it| it.acknowledges()) else { return false };
        // Where only SYNs are limited, the rank of a segment makes no difference.
        if !state.defence(cx).limits_segments() && !segment.resets() {
            return false;
        }
        let connection = of(cx, state);
        let Some(found) = connection.find_fitting(segment.acknowledgement) else { return false };
        if segment.resets() {
            connection.renew(&found, segment.acknowledgement, true);
        }
        true
    }
);

subprogram!(
    /// Returns true for the source's first proof.
    pub fn accept_connection(cx: &Context, state: &State) -> bool {
        let Some(segment) = cx.segment() else { return false };
        let connection = of(cx, state);
        match connection.find() {
            // An earlier connection had the same ports.
            Some(found) => connection.renew(&found, segment.acknowledgement, false),
            None => connection.accept(segment.acknowledgement),
        }
        proofs::prove(cx)
    }
);

subprogram!(
    pub fn credit_handshake(cx: &Context, state: &State, is_first_proof: bool) {
        if is_first_proof {
            totals::credit_first_proof(cx, state);
        }
        if state.defence(cx).bans() {
            bans::count_finished(cx, state);
        }
    }
);
