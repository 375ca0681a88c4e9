//! Tracks this host's side of the TCP connections that peers began.

use filter_common::{generation::Stage, hello::Progress};

use crate::{
    parse::{Frame, Packet, Role, Segment},
    platform::Tables,
    tables::{
        hellos::Hello,
        proofs::{self, Connection},
        samples,
    },
};

pub fn track(
    tables: Tables,
    frame: &impl Frame,
    packet: &Packet,
    is_strangers: impl Fn() -> bool,
    now: u32,
) -> Option<()> {
    let (segment, generation) = (Segment::read(frame, packet)?, tables.generation()?);
    let (flow, has_data) =
        (&packet.outbound_flow(), frame.whole_length()? > segment.data_offset(packet));
    if generation.stages & Stage::Tls.bit() != 0 {
        if packet.role == Role::SynAck {
            expect_hello(Hello::of(tables, flow), segment, now);
        } else if has_data {
            end_hello(Hello::of(tables, flow), now);
        }
    }
    let is_established =
        packet.role != Role::SynAck && !segment.resets() && (has_data || segment.finishes());
    if (!is_established && generation.keeps_proofs == 0) || is_strangers() {
        return None;
    }
    let connection = Connection { tables, flow_hash: flow.hash(tables.secret()), now };
    if is_established {
        samples::offer_connection(tables, flow, connection.flow_hash);
    }
    if generation.keeps_proofs == 0 {
        return None;
    }

    if packet.role == Role::SynAck {
        connection.await_handshake(segment.sequence.wrapping_add(1));
    } else if let Some(found) = connection.find() {
        // A reset takes its number from the packet that it answers, which may be forged.
        if !segment.resets() {
            connection.renew(&found, segment.sequence, segment.finishes() || found.entry.flag());
        }
    } else if is_established {
        if !segment.finishes() {
            connection.accept(segment.sequence);
        }
        let (family, client) = generation.nat64.client(flow.family, flow.peer);
        proofs::prove(tables, &generation.proof_mask, family, client, now);
    }
    Some(())
}

/// The SYN-ACK says where the server expects data, whatever the client has sent so far.
fn expect_hello(hello: Hello, syn_ack: Segment, now: u32) {
    let Some(pending) = hello.pending() else { return };
    let mut progress = pending.progress();
    let taken = syn_ack.acknowledgement.wrapping_sub(progress.start);
    // It is a repeat, or it takes data that came with the SYN.
    let agrees = taken <= progress.passed && (progress.answered != 0 || taken > 0);
    if !agrees {
        progress = Progress::new(syn_ack.acknowledgement);
    }
    (progress.acknowledgement, progress.answered) = (syn_ack.sequence.wrapping_add(1), 1);
    pending.set_progress(progress);
    if !agrees {
        pending.keep(false, now);
        // An earlier connection may have had the same ports.
        hello.clear_past();
    }
}

/// A TLS server says nothing until it has a hello, so nothing after its data is one.
fn end_hello(hello: Hello, now: u32) {
    if let Some(pending) = hello.pending() {
        pending.forget();
        hello.set_past(now);
    }
}
