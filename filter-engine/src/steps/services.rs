//! Counts what arrives at the autopilot's services, and keeps their sessions in peace. See
//! [`filter_common::service`].

use filter_common::{
    application::Application,
    generation::NO_RULE,
    hash::mix,
    limit::{Limit, Rate},
    protocol::TCP,
    resemblance::{self, Features},
    service::{Ceiling, Count, IS_BUSY, PortEntry, ServiceSample, is_sampled},
    session::Entry,
};

use super::{context::Context, totals::Sender};
use crate::{
    parse::{Payload, Role},
    platform::subprogram,
    tables::{
        endpoints::Endpoint,
        flows::Port,
        samples,
        services::{self, Service, Standing},
        sessions::{self, SessionSet},
        timings::Timer,
    },
};

/// Returns true if the packet must go on to [`Stage::Protect`](filter_common::generation::Stage).
pub fn watch(cx: &Context) -> bool {
    if cx.packet.protocol == TCP && !cx.packet.is_syn() {
        // Most packets are these, and one load settles them.
        let port = services::port_entry(cx.tables(), TCP, cx.packet.destination_port);
        if port.is_watched() {
            return port.has(PortEntry::PROTECTED);
        }
    }
    count_arrival(cx)
}

pub fn service<'a>(cx: &Context<'a>) -> Option<Service<'a>> {
    Service::at(cx.tables(), services::find(cx.tables(), &cx.packet.inbound_flow()))
}

subprogram!(
    fn count_arrival(cx: &Context) -> bool {
        let Some(service) = service(cx) else { return false };
        let is_protected = service.is_protected(cx.now_ns());
        if cx.packet.role != Role::Datagram || service.is_host() {
            service.count(Count::Strangers);
            return is_protected || service.has(IS_BUSY);
        }
        let application = application(cx);
        let has_ids = matches!(application, Application::QUIC | Application::WIREGUARD);
        let set = SessionSet::of(cx.tables(), session_hash(cx, application), cx.flow_time());
        let Some(found) = set.and_then(SessionSet::find) else {
            let count = service.count(Count::Strangers);
            return is_protected || has_ids || is_sampled(count, service.stranger_mask.load());
        };
        if is_protected {
            service.add(Count::Regulars, (!found.entry.has(Entry::ECHOED)).into());
            return true;
        }
        if !found.entry.has(Entry::HEARD) {
            found.set_heard();
        }
        if found.entry.has(Entry::ECHOED) {
            return false;
        }
        let count = service.count(Count::Regulars);
        if found.entry.is_session() { is_timed(service, count) } else { has_ids }
    }
);

fn is_timed(service: Service, regulars: u32) -> bool {
    service.has(IS_BUSY) || is_sampled(regulars, service.answer_mask.load())
}

/// What the port speaks. Another address's service may have set that.
fn application(cx: &Context) -> Application {
    let port = cx.packet.destination_port;
    let seen = Port::new(cx.tables(), port).map_or(Application::UNKNOWN, Port::application);
    cx.generation.udp_port(port).application_or(seen)
}

fn session_hash(cx: &Context, application: Application) -> u64 {
    if application != Application::DNS {
        return cx.flow_hash();
    }
    let endpoint = Endpoint::of(cx.tables(), &cx.packet.inbound_flow());
    sessions::resolver_hash(endpoint, cx.source_prefix(&cx.generation.proof_mask))
}

subprogram!(
    /// For a session's datagram that has been counted and admitted.
    pub fn time_datagram(cx: &Context, slot: u16) {
        if let Some(service) = Service::at(cx.tables(), slot)
            && is_timed(service, service.last_count(Count::Regulars))
            && Timer::of(cx.tables(), cx.flow_hash(), cx.now_ns()).is_some_and(Timer::start_request)
        {
            service.count(Count::Requests);
        }
    }
);

pub fn features(cx: &Context) -> Features {
    let (packet, head) = (cx.packet, Payload::of(&cx.xdp.frame(), cx.packet).head());
    resemblance::features(packet.sender(), packet.source_port, packet.hop_limit, &head)
}

/// Whether the stranger that has just been counted is to be sampled.
pub fn samples_stranger(service: Service) -> bool {
    is_sampled(service.last_count(Count::Strangers), service.stranger_mask.load())
}

subprogram!(
    /// For a stranger's datagram that has been counted.
    pub fn sample_stranger(cx: &Context, slot: u16) {
        let Some(service) = Service::at(cx.tables(), slot) else { return };
        if samples_stranger(service) {
            let sample = ServiceSample {
                session: session_hash(cx, application(cx)),
                features: features(cx),
                ..samples::of_flow(&cx.packet.inbound_flow(), slot)
            };
            samples::write_service_sample(cx.tables(), sample);
        }
    }
);

subprogram!(
    /// For a SYN that the built-in limit refuses.
    pub fn is_found_proxy(cx: &Context) -> bool {
        let Some(service) = service(cx) else { return false };
        let is_proxy = standing(cx, service) == Some(Standing::Proxy);
        service.add(Count::Limited, (!is_proxy).into());
        is_proxy
    }
);

pub fn standing(cx: &Context, service: Service) -> Option<Standing> {
    let masks = &cx.generation.rule(NO_RULE).source_mask;
    service.standing(cx.source_prefix(masks), cx.flow_time())
}

/// Sets what a total needs to know of a limit. It costs nothing if the service has no ceiling.
pub fn describe_ceiling(cx: &Context, service: Service, ceiling: Ceiling, limit: &mut Limit) {
    let cost = if service.is_protected(cx.now_ns()) { service.cost.load() } else { 0 };
    limit.rate = Rate::of_cost(cost / ceiling.times(), service.depth.load());
    limit.salt = mix(cx.tables().secret() ^ u64::from(service.slot) << 1 ^ ceiling as u64);
    limit.counts_connections = (cx.packet.is_syn() && !service.is_host()).into();
}

pub fn count_refusal(service: Service, sender: &Sender) {
    service.count(Count::Refused);
    if sender.rank_at(service.calm_at()).is_senior() {
        service.count(Count::RefusedKnown);
    }
}
