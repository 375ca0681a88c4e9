//! Rules that name where a port is forwarded to. The filter runs before the firewall translates
//! anything, so it sees only the published port and this host's own address.

use filter_common::protocol::TCP;
use procfs::net::TcpState;

use super::Finding;
use crate::{
    host::{
        self,
        port_forwards::{PortForward, port_forwards},
    },
    policy::{Policy, Rule},
    text::quoted,
};

const TOPIC: &str = "forwarding";

pub fn examine(policy: &Policy) -> Vec<Finding> {
    let forwards = port_forwards();
    if forwards.is_empty() {
        return Vec::new();
    }
    let hidden: Vec<_> = {
        let (tcp, udp) = (listening_tcp_ports(), host::bound_udp_ports().unwrap_or_default());
        // A rule for port 22 is right for this host's own server, whatever a container also has.
        let is_served_here = |it: &PortForward| {
            it.address.is_some() && if it.protocol == TCP { &tcp } else { &udp }.contains(&it.port)
        };
        let is_published = |it: &PortForward| {
            forwards.iter().any(|other| (other.protocol, other.published) == (it.protocol, it.port))
        };
        forwards.iter().filter(|it| !is_served_here(it) && !is_published(it)).collect()
    };

    let mut findings = Vec::new();
    for rule in &policy.rules {
        let inner = hidden.iter().find(|it| {
            names_port(rule, it.protocol, it.port) && !names_port(rule, it.protocol, it.published)
        });
        findings.extend(inner.map(|it| inner_port(rule, it)));
        findings.extend(inner_address(rule, &forwards));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(TOPIC, "no rule names a container's port or address by mistake"));
    }
    findings
}

fn names_port(rule: &Rule, protocol: u8, port: u16) -> bool {
    rule.matches_protocol(protocol) && rule.ports.iter().any(|it| it.contains(port))
}

fn inner_port(rule: &Rule, &PortForward { published, address, port, .. }: &PortForward) -> Finding {
    let target = address.map_or("this host".to_owned(), |it| it.to_string());
    let detail = format!(
        "rule {} names port {port}, but packets for that port of {target} arrive on {published}, \
         and the filter sees them before they are forwarded",
        quoted(&rule.name)
    );
    Finding::warning(TOPIC, detail).remedy(format!("put {published} in its `ports`"))
}

fn inner_address(rule: &Rule, forwards: &[PortForward]) -> Option<Finding> {
    let mut targets = forwards.iter().filter_map(|it| it.address);
    let address = targets.find(|&it| rule.to.ranges.contains(&it.into()))?;
    let detail = format!(
        "rule {} has {address} in `to`, but the filter sees packets before they are forwarded there",
        quoted(&rule.name)
    );
    Some(Finding::warning(TOPIC, detail).remedy("name this host's address and the published port"))
}

fn listening_tcp_ports() -> Vec<u16> {
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    sockets.filter(|it| it.state == TcpState::Listen).map(|it| it.local_address.port()).collect()
}
