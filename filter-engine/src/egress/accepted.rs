//! Tracks this host's side of the TCP connections that peers began.

use filter_common::{generation::Stage, hello::Progress, protocol::TCP, service::PortEntry};

use super::Sent;
use crate::{
    parse::{Frame, Role, Segment},
    platform::{Tc, subprogram},
    tables::{
        endpoints::Endpoint,
        hellos::Hello,
        open,
        proofs::{self, Connection},
        samples, services,
    },
};

subprogram!(
    /// Returns true for the first data on a connection that was not known.
    pub(super) fn track_accepted(tc: Tc, sent: &Sent) -> bool {
        track(tc, sent) == Some(true)
    }
);

subprogram!(
    /// For a FIN or a reset.
    pub(super) fn release_open(tc: Tc, sent: &Sent) {
        let records = tc.tables().generation().map_or(0, |it| it.open_records);
        if records != 0 && !sent.is_strangers(tc) {
            let flow = (sent.flow_hash, sent.packet.destination_port);
            open::release_all(tc.tables(), flow, records, sent.now);
        }
    }
);

fn track(tc: Tc, sent: &Sent) -> Option<bool> {
    let (tables, frame, packet, now) = (tc.tables(), &tc.frame(), &sent.packet, sent.now);
    let (segment, generation) = (Segment::read(frame, packet)?, tables.generation()?);
    let (flow, has_data) =
        (&packet.outbound_flow(), frame.whole_length()? > segment.data_offset(packet));
    let is_protected =
        || services::port_entry(tables, TCP, flow.local_port).has(PortEntry::PROTECTED);
    if generation.stages & Stage::Tls.bit() != 0 || is_protected() {
        if packet.role == Role::SynAck {
            expect_hello(Hello::of(tables, flow), segment, now);
        } else if has_data {
            end_hello(Hello::of(tables, flow), now);
        }
    }
    let is_established =
        packet.role != Role::SynAck && !segment.resets() && (has_data || segment.finishes());
    if (!is_established && generation.keeps_proofs == 0) || sent.is_strangers(tc) {
        return None;
    }
    let connection = Connection { tables, flow_hash: sent.flow_hash, now };
    if is_established {
        samples::offer_connection(tables, flow, connection.flow_hash);
    }
    if generation.keeps_proofs == 0 {
        return None;
    }

    if packet.role != Role::Segment {
        // Only a closed port answers with a reset that has the number 0 (RFC 9293, 3.10.7.1).
        let is_refusal = segment.resets() && segment.acknowledges() && segment.sequence == 0;
        if (is_refusal || packet.role == Role::SynAck)
            && services::tracks_sessions(
                tables,
                generation.udp_port(flow.local_port),
                flow.local_port,
            )
        {
            Endpoint::of(tables, flow).set_closed_to_tcp(tables, is_refusal, now);
        }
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
        let client = generation.nat64.client(flow.family, flow.peer);
        let only_at = (!sent.is_from_this_host()).then_some((flow.family, flow.local));
        proofs::prove(tables, &generation.proof_mask, client, only_at, now);
        return Some(has_data);
    }
    Some(false)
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
