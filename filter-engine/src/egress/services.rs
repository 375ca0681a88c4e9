//! Counts and times the answers of the autopilot's services, and tells the agent of new ones. See
//! [`filter_common::timing`].

use filter_common::{
    generation::Stage,
    hello::HANDSHAKE,
    protocol::TCP,
    service::{Count, Origin, ServiceSample, is_sampled},
};

use super::Sent;
use crate::{
    parse::{Frame, Packet, Role, Segment},
    platform::{Tc, subprogram},
    tables::{
        samples,
        services::{self, Service},
        timings::{Timer, count_answer},
    },
};

/// For a packet of a flow that a peer began.
pub(super) fn track_service(tc: Tc, sent: &Sent) {
    if tc.tables().generation().is_none_or(|it| it.stages & Stage::Protect.bit() == 0) {
        return;
    }
    // Most segments end here, with no call.
    let is_reply = matches!(sent.packet.role, Role::SynAck | Role::Datagram);
    if is_reply || timer(tc, sent).is_some_and(Timer::is_running) {
        measure_answer(tc, sent);
    }
}

subprogram!(
    fn measure_answer(tc: Tc, sent: &Sent) {
        if !sent.is_strangers(tc) && measure(tc, sent) {
            sample_answer(tc, &sent.packet, sent.arrived_on);
        }
    }
);

fn timer<'a>(tc: Tc<'a>, sent: &Sent) -> Option<Timer<'a>> {
    Timer::of(tc.tables(), sent.flow_hash, sent.packet.time_ns)
}

fn service<'a>(tc: Tc<'a>, packet: &Packet) -> Option<Service<'a>> {
    Service::at(tc.tables(), services::find(tc.tables(), &packet.outbound_flow()))
}

/// Returns true if the packet is to be sampled.
fn measure(tc: Tc, sent: &Sent) -> bool {
    let packet = &sent.packet;
    let Some(timer) = timer(tc, sent) else { return false };
    let Some(service) = service(tc, packet) else { return false };
    let count = if packet.protocol == TCP {
        measure_segment(tc, packet, service, timer)
    } else {
        if timer.is_running() && timer.stop() {
            count_answer(service, timer.age());
        }
        Some(service.count(Count::Replies))
    };
    count.is_some_and(|it| is_sampled(it, service.answer_mask.load()))
}

/// Returns a count by which the segment may be sampled.
fn measure_segment(tc: Tc, packet: &Packet, service: Service, timer: Timer) -> Option<u32> {
    let frame = &tc.frame();
    let segment = Segment::read(frame, packet)?;
    if packet.role == Role::SynAck {
        let is_new = timer.start_handshake(segment.acknowledgement);
        return is_new.then(|| service.count(Count::Replies)).filter(|_| service.is_host());
    }
    // Another flow may have taken the place since the first look.
    timer.is_running().then_some(())?;
    let (is_request, received) =
        (timer.seen.is_request(), timer.seen.received(segment.acknowledgement));
    if frame.whole_length()? > segment.data_offset(packet) {
        timer.stop().then_some(())?;
        if !is_request {
            service.count(Count::Requests);
        }
        let mut first = [0];
        if Frame::load(frame, segment.data_offset(packet), &mut first) && first == [HANDSHAKE] {
            service.count(Count::TlsAnswers);
        }
        // Where the server speaks first, the time runs from the SYN-ACK.
        let delay = if is_request || received == 0 { timer.age() } else { 0 };
        return Some(count_answer(service, delay));
    }
    if packet.role == Role::Close {
        if timer.stop() && timer.age() <= service.patience.load() {
            service.count(Count::TurnedAway);
        }
    } else if !is_request && received == 1 {
        // The client has only closed, as a health check does.
        timer.stop();
    } else if !is_request && received != 0 && timer.start_request() {
        service.count(Count::Requests);
    }
    None
}

subprogram!(
    fn sample_answer(tc: Tc, packet: &Packet, arrived_on: u32) {
        let origin = match arrived_on {
            0 => Origin::Host,
            super::UNKNOWN_INTERFACE => Origin::Tunnelled,
            _ => Origin::Forwarded,
        };
        let flow = &packet.outbound_flow();
        let sample = ServiceSample {
            is_answer: 1,
            origin: origin as u8,
            ..samples::of_flow(flow, services::find(tc.tables(), flow))
        };
        samples::write_service_sample(tc.tables(), sample);
    }
);

subprogram!(
    pub fn count_first_send(tc: Tc, packet: &Packet) {
        service(tc, packet).map(|it| it.count(Count::FirstSends));
    }
);
