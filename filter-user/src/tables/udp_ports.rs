//! Fills in what the policy says of each UDP port. The egress program meets no rules, and reads this.

use filter_common::{
    application::{self, UdpPort},
    protocol::UDP,
};

use crate::policy::{Application, Limits, Policy, PortRange, or_all};

pub fn fill(table: &mut [UdpPort], policy: &Policy) {
    let mut change = |ports: &PortRange, keep: u8, set: u8| {
        let own = &mut table[ports.first.into()..=ports.last.into()];
        own.iter_mut().for_each(|port| port.0 = port.0 & keep | set);
    };
    // Earlier rules overwrite later ones.
    for rule in policy.rules.iter().rev().filter(|it| it.matches_protocol(UDP)) {
        let application = rule.limiting().and_then(|it| it.application);
        // A ban for connections needs their handshakes to be seen.
        let is_tracked = rule.limiting().is_some_and(|it| {
            Limits { open: None, ..it.total }.meets_packets()
                || !it.per_destination.is_empty()
                || (it.ban.is_some() && it.per_source.connections.is_some())
        });
        let keep = match application {
            _ if !rule.is_narrow() => 0,
            Some(_) => UdpPort::TRACKED,
            None => u8::MAX,
        };
        let set = application.map_or(0, number) | if is_tracked { UdpPort::TRACKED } else { 0 };
        or_all(&rule.ports).iter().for_each(|ports| change(ports, keep, set));
    }
    policy.named_udp_ports().for_each(|ports| change(&ports, u8::MAX, UdpPort::NAMED));
}

fn number(application: Application) -> u8 {
    match application {
        Application::Dns => application::Application::DNS.0,
        Application::Quic => application::Application::QUIC.0,
        Application::Wireguard => application::Application::WIREGUARD.0,
        Application::None => application::Application::NONE.0,
    }
}
