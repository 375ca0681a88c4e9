//! What the autopilot says of itself, in figures and in sentences.

use std::cmp::Ordering;

use filter_common::{
    protocol::{TCP, UDP},
    service::{HOST, MOST_SERVICES},
};
use serde::{Deserialize, Serialize};

use super::{
    Autopilot, State,
    control::{Harm, Permission, Protection, Shortage},
    permission,
    service::{Server, Service},
};
use crate::{
    policy::{AutoMode, Policy, ServiceName},
    range::AddressRange,
    text::{abridged, counted},
};

/// A load that does no harm is reported once it has lasted this long.
const HARMLESS_AFTER: f64 = 3.0;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Services {
    pub mode: AutoMode,
    #[serde(rename = "services")]
    pub watched: Vec<ServiceReport>,
    /// How many have no slot.
    pub unwatched: usize,
}

impl Services {
    pub(crate) fn note(unwatched: usize) -> Option<String> {
        (unwatched > 0).then(|| {
            let others = counted(unwatched, "other", "others");
            format!("the autopilot watches the busiest {MOST_SERVICES} services, and not {others}")
        })
    }
}

/// The rates are of connections over TCP, and otherwise of packets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceReport {
    pub name: String,
    pub state: State,
    pub ceiling: Option<f64>,
    pub arrivals_per_second: f64,
    pub usual_per_second: Option<f64>,
    pub refused_per_second: f64,
    pub known_refused_per_second: f64,
    pub usual_delay_seconds: Option<f64>,
    pub usual_open: f64,
    /// "host", "container" or "elsewhere".
    pub server: String,
    pub proxies: Vec<AddressRange>,
    pub capped_sources: usize,
    pub closed_connections: usize,
    /// In words.
    pub summary: String,
}

impl ServiceReport {
    /// By state, and then the busiest first.
    pub(crate) fn worst_first(a: &Self, b: &Self) -> Ordering {
        b.state.cmp(&a.state).then(b.arrivals_per_second.total_cmp(&a.arrivals_per_second))
    }
}

pub(crate) struct Event {
    pub name: &'static str,
    pub text: String,
}

/// What has been said of a service.
#[derive(Default)]
pub struct Told {
    /// When its protection began, and the most arrivals a second since.
    protected: Option<(f64, f64)>,
    busy_since: Option<f64>,
    has_told_of_load: bool,
}

impl Autopilot {
    pub fn warning(&self) -> Option<String> {
        Services::note(self.discovery.unwatched)
    }

    pub fn report(&self, policy: &Policy) -> Services {
        let shown = self
            .services
            .values()
            .filter(|it| it.slot != HOST || it.controller.state() != State::Calm);
        Services {
            mode: policy.auto_mode(),
            watched: shown.map(|it| it.report(policy)).collect(),
            unwatched: self.discovery.unwatched,
        }
    }
}

impl Service {
    fn report(&self, policy: &Policy) -> ServiceReport {
        let (controller, round) = (&self.controller, |rate: f64| (rate * 100.0).round() / 100.0);
        let server = match self.server {
            Server::Host => "host",
            Server::Container(..) => "container",
            Server::Unknown | Server::Elsewhere(_) => "elsewhere",
        };
        ServiceReport {
            name: self.name.to_string(),
            state: controller.state(),
            ceiling: controller
                .protection
                .as_ref()
                .and_then(Protection::lasting_ceiling)
                .map(round),
            arrivals_per_second: round(controller.rates.arrivals),
            usual_per_second: controller.usual.arrivals().map(round),
            refused_per_second: round(controller.rates.refused + controller.rates.capped),
            known_refused_per_second: round(controller.rates.refused_known),
            usual_delay_seconds: controller.usual.delay(),
            usual_open: round(self.profile.open.all),
            server: server.to_owned(),
            proxies: self.proxies.clone(),
            capped_sources: self.holding.capped.len(),
            closed_connections: self.holding.holders.as_ref().map_or(0, |it| it.closed),
            summary: self.summary(policy),
        }
    }

    pub fn news(&mut self, now: f64, policy: &Policy) -> Option<Event> {
        let (state, rate, told) =
            (self.controller.state(), self.controller.rates.arrivals, &mut self.told);
        told.busy_since = (state == State::Busy).then(|| told.busy_since.unwrap_or(now));
        told.has_told_of_load =
            state == State::Protected || (told.has_told_of_load && state == State::Busy);
        let name = match (state, &mut told.protected) {
            (State::Protected, Some((_, peak))) => {
                *peak = rate.max(*peak);
                return None;
            }
            (State::Protected, None) => {
                told.protected = Some((now, rate));
                "service-protected"
            }
            (_, &mut Some((since, peak))) => {
                told.protected = None;
                let text = format!(
                    "{} is no longer protected, after {:.0} s in which up to {} a second arrived.",
                    subject(self.name),
                    now - since,
                    amount(peak, self.name)
                );
                return Some(Event { name: "service-released", text });
            }
            _ if told.busy_since.is_some_and(|it| now - it >= HARMLESS_AFTER)
                && rate >= policy.alerts.attack_threshold.into()
                && !std::mem::replace(&mut told.has_told_of_load, true) =>
            {
                "service-busy"
            }
            _ => return None,
        };
        Some(Event { name, text: self.summary(policy) })
    }

    fn summary(&self, policy: &Policy) -> String {
        let (name, controller, permission) =
            (subject(self.name), &self.controller, permission(policy, self.name));
        let usual = controller
            .usual
            .arrivals()
            .map_or("and nothing is known of its usual load".to_owned(), |it| {
                format!("where {} are usual", abridged(it))
            });
        let load =
            format!("{} a second arrive, {usual}", amount(controller.rates.arrivals, self.name));
        let Some(protection) = &controller.protection else {
            return match controller.state() {
                _ if permission == Permission::Watch => {
                    format!("{name} is left alone, as `auto.except` says: {load}.")
                }
                State::Busy if controller.is_failing() => format!(
                    "{name} is busy: {load}. It is failing, but a ceiling would not help, so nothing is refused."
                ),
                State::Busy => {
                    format!("{name} is busy: {load}. That does it no harm, so nothing is refused.")
                }
                _ => format!("{name} is calm: {load}."),
            };
        };
        let (is, are) = if permission == Permission::Observe {
            ("would be", "would be")
        } else {
            ("is", "are")
        };
        let mut sentences =
            vec![format!("{name} {is} protected, because {}: {load}.", evidence(protection.harm))];
        if let Some(ceiling) = protection.lasting_ceiling() {
            let who = match controller.rates.refused_known {
                ..0.5 => {
                    "Known clients go first, and strangers and the heaviest senders".to_owned()
                }
                known => format!(
                    "Strangers, the heaviest senders and {} a second from known clients",
                    abridged(known)
                ),
            };
            let by_name = if self.shares_by_name() { ", which its TLS names share" } else { "" };
            sentences.push(format!(
                "It {is} held at {} a second{by_name}. {who} {are} refused.",
                abridged(ceiling)
            ));
        }
        if let Some(holders) = &self.holding.holders {
            let sources = counted(holders.capped.len(), "source", "sources");
            let closed =
                counted(holders.closed, "silent or idle connection", "silent or idle connections");
            sentences.push(format!(
                "New connections from {sources} {are} refused, and {closed} {are} closed."
            ));
        }
        if let Some(obstacle) = &self.holding.obstacle {
            sentences.push(format!("Its connections cannot be closed: {obstacle}."));
        }
        sentences.join(" ")
    }
}

fn subject(name: ServiceName) -> String {
    if name == ServiceName::HOST {
        "The host, at the ports that nothing serves,".to_owned()
    } else {
        name.to_string()
    }
}

fn amount(rate: f64, name: ServiceName) -> String {
    let unit = match name.protocol {
        TCP => "connections",
        UDP => "datagrams",
        _ => "packets",
    };
    format!("{} {unit}", abridged(rate))
}

fn evidence(harm: Harm) -> String {
    match harm {
        Harm::Delay { seconds } => format!("its answers were late, by {:.0} ms", seconds * 1000.0),
        Harm::Unaccepted { share } => {
            format!("it left {:.0}% of new connections unaccepted", share * 100.0)
        }
        Harm::Loss { share } => format!("its socket lost {:.0}% of what arrived", share * 100.0),
        Harm::Unanswered { share } => {
            format!("it left {:.0}% of its clients' datagrams unanswered", share * 100.0)
        }
        Harm::HeldConnections { count } => {
            format!("{count} silent or idle connections left it no room for new ones")
        }
        Harm::Shortage(Shortage::Conntrack { .. }) => {
            "the host's conntrack table was filling up".to_owned()
        }
        Harm::Shortage(Shortage::Cpu) => "packets took all of a CPU".to_owned(),
        Harm::Inherited => "the agent before this one found it failing".to_owned(),
    }
}
