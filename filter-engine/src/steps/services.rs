//! Counts what arrives at the autopilot's services, and keeps their sessions in peace. See
//! [`filter_common::service`].

use filter_common::{
    address::{Address, Family},
    application::Application,
    generation::NO_RULE,
    hash::mix,
    limit::{Limit, Rate},
    protocol::{TCP, UDP},
    resemblance::{self, Features},
    service::{Ceiling, Count, IS_BUSY, PortEntry, ServiceSample, is_sampled},
    session::Entry,
    table::Table,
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
        summaries,
        timings::Timer,
    },
};

/// What the autopilot makes of a packet that its rule has admitted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    Passes,
    /// It passes, and an earlier datagram has recorded its flow. See [`Entry::is_busy`].
    PassesInSession,
    /// It goes on to [`Stage::Protect`](filter_common::generation::Stage).
    Judge,
}

impl Watch {
    fn judge_if(is_needed: bool) -> Self {
        if is_needed { Self::Judge } else { Self::Passes }
    }
}

pub fn watch(cx: &Context, is_proxy: bool) -> Watch {
    let port = services::port_entry(cx.tables(), cx.packet.protocol, cx.packet.destination_port);
    if port.is_watched() && cx.packet.protocol == TCP && !cx.packet.is_syn() {
        // Most packets are these, and one load settles them.
        return Watch::judge_if(port.has(PortEntry::PROTECTED));
    }
    // The usual datagrams are spared a call. A stage has no stack for that.
    if !cx.is_in_memory && cx.packet.protocol == UDP && !port.has(PortEntry::BY_ADDRESS) {
        let service = Service::at(cx.tables(), port.slot());
        return service.map_or(Watch::Passes, |it| count_arrival(cx, it, is_proxy));
    }
    Watch::judge_if(count_other_arrival(cx, is_proxy))
}

pub fn service<'a>(cx: &Context<'a>) -> Option<Service<'a>> {
    Service::at(cx.tables(), services::find(cx.tables(), &cx.packet.inbound_flow()))
}

subprogram!(
    fn count_other_arrival(cx: &Context, is_proxy: bool) -> bool {
        service(cx).is_some_and(|it| count_arrival(cx, it, is_proxy) == Watch::Judge)
    }
);

fn count_arrival(cx: &Context, service: Service, is_proxy: bool) -> Watch {
    let is_protected = || service.is_protected(cx.now_ns());
    if cx.packet.role != Role::Datagram || service.is_host() {
        service.count(Count::Strangers);
        return Watch::judge_if(is_protected() || service.has(IS_BUSY));
    }
    let application = application(cx);
    let has_ids = matches!(application, Application::QUIC | Application::WIREGUARD);
    // In peace most senders have an entry, and the summary would only be one more look.
    let hash = Some(session_hash(cx, application))
        .filter(|&it| !(is_protected() && summaries::rules_out(cx.tables(), Table::Sessions, it)));
    let Some(found) = hash.and_then(|it| SessionSet::of(cx.tables(), it, cx.flow_time())?.find())
    else {
        let count = service.count(Count::Strangers);
        let is_sampled = is_sampled(count, service.stranger_mask.load());
        return Watch::judge_if(is_protected() || has_ids || is_sampled);
    };
    let entry = found.entry;
    if !is_protected() && !entry.has(Entry::HEARD) {
        found.set_heard();
    }
    let count = service.add(Count::Regulars, (!entry.has(Entry::ECHOED)).into());
    if is_protected() {
        return Watch::Judge;
    }
    if !entry.has(Entry::ECHOED) {
        let is_timed = entry.is_session() && is_timed(service, count);
        if has_ids && (is_timed || !entry.is_session()) {
            // The stage looks for an echo.
            return Watch::Judge;
        }
        if is_timed && !is_proxy {
            time_datagram(cx, service.slot);
        }
    }
    if entry.is_busy(cx.flow_time()) { Watch::PassesInSession } else { Watch::Passes }
}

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

fn source(cx: &Context) -> (Family, Address) {
    cx.source_prefix(&cx.generation.rule(NO_RULE).source_mask)
}

pub fn standing(cx: &Context, service: Service) -> Option<Standing> {
    service.standing(source(cx), cx.flow_time())
}

pub fn lacks_standing(cx: &Context, service: Service) -> bool {
    service.lacks_standing(source(cx), cx.flow_time())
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
