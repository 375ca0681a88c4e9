//! Tracks this host's side of the TCP connections that peers began.

use filter_common::{
    flow::flow_time, generation::Stage, hello::Progress, protocol::TCP, service::PortEntry,
};

use crate::{
    parse::{Frame, Packet, Role, Segment},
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
    pub fn track_accepted(tc: Tc, packet: &Packet, arrived_on: u32) -> bool {
        track(tc, packet, arrived_on) == Some(true)
    }
);

subprogram!(
    /// For a FIN or a reset.
    pub fn release_open(tc: Tc, packet: &Packet, arrived_on: u32) {
        let records = tc.tables().generation().map_or(0, |it| it.open_records);
        if records != 0 && !super::is_strangers(tc, arrived_on) {
            let flow_hash = packet.outbound_flow().hash(tc.tables().secret());
            let flow = (flow_hash, packet.destination_port);
            open::release_all(tc.tables(), flow, records, flow_time(packet.time_ns));
        }
    }
);

fn track(tc: Tc, packet: &Packet, arrived_on: u32) -> Option<bool> {
    let (tables, frame, now) = (tc.tables(), &tc.frame(), flow_time(packet.time_ns));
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
    if (!is_established && generation.keeps_proofs == 0) || super::is_strangers(tc, arrived_on) {
        return None;
    }
    let connection = Connection { tables, flow_hash: flow.hash(tables.secret()), now };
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
        let only_at = (arrived_on != 0).then_some((flow.family, flow.local));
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
