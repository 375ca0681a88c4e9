//! Watches this host's side of the TCP connections that peers began.

use aya_ebpf::programs::TcContext;
use filter_common::{address::Family, caller::CALLERS, flow::Flow};

use super::hellos;
use crate::{
    maps,
    parse::{Packet, Role, Segment},
    proofs::{self, Connection},
    word::words,
};

#[inline(always)]
pub fn watch(ctx: &TcContext, packet: &Packet, flow: &Flow, now: u32) {
    let Some(segment) = Segment::read(ctx, packet) else { return };
    let Some(generation) = maps::generation() else { return };
    let has_data = ctx.len() > u32::from(packet.transport_offset) + segment.header_length;
    if generation.reads_hellos != 0 {
        if packet.role == Role::SynAck {
            hellos::note_answer(flow, segment, now);
        } else if has_data {
            hellos::note_data(flow, now);
        }
    }
    let is_established =
        packet.role != Role::SynAck && !segment.resets() && (has_data || segment.finishes());
    if (!is_established && generation.keeps_proofs == 0) || super::is_strangers(ctx) {
        return;
    }
    let connection = Connection::new(flow, now);
    if is_established {
        sample(flow, connection.hash());
    }
    if generation.keeps_proofs == 0 {
        return;
    }

    if packet.role == Role::SynAck {
        connection.await_handshake(segment.sequence.wrapping_add(1));
    } else if let Some(found) = connection.find() {
        // A reset takes its number from the packet that it answers, which may be forged.
        if !segment.resets() {
            connection.renew(&found, segment.sequence, segment.finishes() || found.note.flag());
        }
    } else if is_established {
        if !segment.finishes() {
            connection.accept(segment.sequence);
        }
        proofs::prove(generation, flow.family, flow.peer, now);
    }
}

/// See [`filter_common::caller`].
#[inline(always)]
fn sample(flow: &Flow, hash: u64) {
    let Some([ports, rest @ ..]) =
        words::<5, _, _, _>(&maps::CALLERS, hash as u32 % CALLERS as u32)
    else {
        return;
    };
    if ports.load() == 0 {
        let addresses = [flow.peer.high, flow.peer.low, flow.local.high, flow.local.low];
        rest.iter().zip(addresses).for_each(|(word, value)| word.store(value));
        let version: u64 = if flow.family == Family::V4 { 4 } else { 6 };
        ports.store(version << 32 | u64::from(flow.peer_port) << 16 | u64::from(flow.local_port));
    }
}
