//! Works out a packet's [`Rank`], and notes the handshakes that finish.

use filter_common::{flow::flow_time, rank::Rank};

use super::{Arrival, bans, case::limit, challenge, out_of_line, total};
use crate::{
    parse::Role,
    proofs::{self, Connection},
};

/// Not a rank: the packet is the reset that returns a cookie.
pub const ANSWERS_CHALLENGE: u32 = 0x100;
/// Not a rank either: the packet ends a handshake.
const FINISHES_HANDSHAKE: u32 = 0x101;

/// Returns the number of a rank, or [`ANSWERS_CHALLENGE`].
#[inline(always)]
pub fn rank(arrival: &Arrival, slot: u64) -> u32 {
    let defence = arrival.generation.defence(slot as u16);
    let is_proven = || arrival.generation.keeps_proofs != 0 && has_proof(arrival, 0) != 0;
    let rank = match arrival.packet.role {
        Role::Segment | Role::Close | Role::SynAck => match connection_rank(arrival, slot) {
            FINISHES_HANDSHAKE => {
                let is_first = accept_connection(arrival, 0);
                credit_handshake(arrival, slot | u64::from(is_first) << 16);
                Rank::CONNECTED
            }
            rank if rank != Rank::STRAY.0.into() => return rank,
            _ if defence.challenges != 0
                && arrival.packet.role == Role::Close
                && challenge::take_answer(arrival, 0) != 0 =>
            {
                return ANSWERS_CHALLENGE;
            }
            _ if defence.limits_segments() && is_proven() => Rank::FAMILIAR,
            _ => Rank::STRAY,
        },
        _ if is_proven() => Rank::PROVEN,
        Role::Syn if defence.challenges != 0 => return challenge::syn_rank(arrival, 0),
        _ => Rank::NEWCOMER,
    };
    rank.0.into()
}

out_of_line! {
    fn has_proof(arrival, _) -> u32 {
        let (packet, now) = (arrival.packet, flow_time(arrival.now_ns));
        proofs::is_proven(arrival.generation, packet.family, packet.source, now).into()
    }
}

out_of_line! {
    /// Returns [`Rank::CONNECTED`], [`Rank::STRAY`] or [`FINISHES_HANDSHAKE`].
    fn connection_rank(arrival, slot) -> u32 {
        const STRAY: u32 = Rank::STRAY.0 as u32;
        let Some(segment) = arrival.segment().filter(|it| it.acknowledges()) else { return STRAY };
        let connection = Connection::new(&arrival.packet.inbound_flow(), flow_time(arrival.now_ns));
        let may_finish = !segment.resets() && arrival.packet.role != Role::SynAck;
        if may_finish && connection.finishes_handshake(segment.acknowledgement) {
            return FINISHES_HANDSHAKE;
        }
        // Where only SYNs are limited, the rank of a segment makes no difference.
        if !arrival.generation.defence(slot as u16).limits_segments() && !segment.resets() {
            return STRAY;
        }
        let Some(found) = connection.find_fitting(segment.acknowledgement) else { return STRAY };
        if segment.resets() {
            connection.renew(&found, segment.acknowledgement, true);
        }
        Rank::CONNECTED.0.into()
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
        if is_first_proof && let Some(limit) = limit(defence, defence.total_connections.into()) {
            total::extend_trial(arrival, limit);
        }
        if defence.ladder.after != 0 {
            bans::note_finished(arrival, slot);
        }
        0
    }
}
