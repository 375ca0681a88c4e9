//! What a TCP segment has to do with the connections that peers began.

use core::ops::ControlFlow;

use filter_common::{
    defence::FIRST_TOTAL,
    flow::flow_time,
    rank::Rank,
    verdict::{Decision, Reason},
};

use super::{Arrival, Case, bans, challenge, out_of_line, total};
use crate::{
    parse::Role,
    proofs::{self, Connection},
};

const UNCONNECTED: u32 = 0;
const CONNECTED: u32 = 1;
const FINISHES_HANDSHAKE: u32 = 2;

/// Raises the rank of a connection's segment, and takes the reset that answers a challenge.
#[inline(always)]
pub fn rank(arrival: &Arrival, case: Case, by_source: Rank) -> ControlFlow<Decision, Rank> {
    let slot = u64::from(case.slot());
    match find_connection(arrival, slot) {
        UNCONNECTED => {
            let may_answer =
                case.defence(arrival).challenges != 0 && arrival.packet.role == Role::Close;
            if may_answer && challenge::take_answer(arrival, 0) != 0 {
                return ControlFlow::Break(Decision::new(case.slot(), Reason::ChallengeAnswer));
            }
            return ControlFlow::Continue(by_source);
        }
        FINISHES_HANDSHAKE => {
            let is_first_proof = accept_connection(arrival, 0);
            credit_handshake(arrival, slot | u64::from(is_first_proof) << 16);
        }
        _ => {}
    }
    ControlFlow::Continue(Rank::CONNECTED)
}

out_of_line! {
    fn find_connection(arrival, slot) -> u32 {
        let Some(segment) = arrival.segment().filter(|it| it.acknowledges()) else { return UNCONNECTED };
        let connection = Connection::new(&arrival.packet.inbound_flow(), flow_time(arrival.now_ns));
        let may_finish = !segment.resets() && arrival.packet.role != Role::SynAck;
        if may_finish && connection.finishes_handshake(segment.acknowledgement) {
            return FINISHES_HANDSHAKE;
        }
        // Where only SYNs are limited, the rank of a segment makes no difference.
        if arrival.generation.defence(slot as u16).limits_segments == 0 && !segment.resets() {
            return UNCONNECTED;
        }
        let Some(found) = connection.find_fitting(segment.acknowledgement) else { return UNCONNECTED };
        if segment.resets() {
            connection.renew(&found, segment.acknowledgement, true);
        }
        CONNECTED
    }
}

out_of_line! {
    /// Returns 1 for the source's first proof.
    fn accept_connection(arrival, _) -> u32 {
        let (packet, now) = (arrival.packet, flow_time(arrival.now_ns));
        let Some(segment) = arrival.segment() else { return 0 };
        let connection = Connection::new(&packet.inbound_flow(), now);
        match connection.find() {
            // An earlier connection had the same ports.
            Some(found) => connection.renew(&found, segment.acknowledgement, false),
            None => connection.accept(segment.acknowledgement),
        }
        proofs::prove(arrival.generation, packet.family, packet.source, now).into()
    }
}

out_of_line! {
    fn credit_handshake(arrival, argument) -> u32 {
        let (slot, is_first_proof) = (argument as u16, argument >> 16 != 0);
        let defence = arrival.generation.defence(slot);
        let first_total = &defence.limits[usize::from(FIRST_TOTAL)];
        if is_first_proof && first_total.syns_only != 0 {
            total::extend_trial(arrival, first_total);
        }
        if defence.ladder.after != 0 {
            bans::note_finished(arrival, slot);
        }
        0
    }
}
