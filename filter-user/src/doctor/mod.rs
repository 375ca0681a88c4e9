//! Whether a host is fit to run the filter. It looks, and attaches nothing.

mod coverage;
mod device;
mod drivers;
mod finding;
mod forwarding;
mod system;

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use self::device::{Device, Port};
pub use self::finding::{Finding, Level};
use crate::{
    home::Home,
    host::{self, Driver, Interface, Offloads},
    kernel::Pins,
    policy::{Attach, InterfaceName, Policy, Side},
};

#[derive(Debug, Serialize)]
pub struct Report {
    /// True unless a finding is a [`Level::Problem`].
    pub fit: bool,
    pub host: Vec<Finding>,
    pub interfaces: Vec<InterfaceReport>,
}

#[derive(Debug, Serialize)]
pub struct InterfaceReport {
    pub name: String,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn count(&self, level: Level) -> usize {
        let of_interfaces = self.interfaces.iter().flat_map(|it| &it.findings);
        self.host.iter().chain(of_interfaces).filter(|it| it.level == level).count()
    }
}

pub fn examine(home: &Home, named: &[InterfaceName], policy: Option<&Path>) -> Result<Report> {
    let (pins, all) = (Pins::new(home), host::interfaces()?);
    let routed = host::default_route_interfaces()?;
    let (mut findings, policy) = system::examine(home, policy);

    let names = names_to_examine(named, policy.as_ref(), &all, &routed, &pins);
    let chosen: Vec<_> = all.iter().filter(|it| names.contains(&it.name)).collect();
    if chosen.is_empty() {
        findings.push(nothing_to_filter(&names, &all));
    } else {
        findings.extend(coverage::examine(&all, &chosen, &routed, policy.as_ref()));
    }
    findings.extend(policy.iter().flat_map(forwarding::examine));

    let attach = policy.map_or(Attach::Auto, |it| it.attach);
    let interfaces = names.into_iter().map(|name| {
        let findings = match chosen.iter().find(|it| it.name == name) {
            Some(interface) => examine_interface(interface, &all, attach, &pins),
            None => vec![
                Finding::warning("device", "it does not exist")
                    .remedy("check the name; if it appears later, it gets the filter then"),
            ],
        };
        InterfaceReport { name, findings }
    });
    let mut report = Report { fit: true, host: findings, interfaces: interfaces.collect() };
    report.fit = report.count(Level::Problem) == 0;
    Ok(report)
}

/// The arguments, else the policy's, else those that are filtered now, else the default routes'.
fn names_to_examine(
    named: &[InterfaceName],
    policy: Option<&Policy>,
    all: &[Interface],
    routed: &[u32],
    pins: &Pins,
) -> Vec<String> {
    let is_outside =
        |it: &&Interface| policy.is_none_or(|own| own.ingress(&it.name).side == Side::Outside);
    let spelled = |names: &[InterfaceName]| {
        let expand = |name: &InterfaceName| {
            let found = host::matching(all.iter().filter(is_outside), |it| name.matches(it));
            if found.is_empty() {
                vec![name.to_string()]
            } else {
                found.iter().map(|it| it.name.clone()).collect()
            }
        };
        names.iter().flat_map(expand).collect()
    };
    let numbered = |indexes: &[u32]| {
        all.iter()
            .filter(is_outside)
            .filter(|it| indexes.contains(&it.index))
            .map(|it| it.name.clone())
            .collect()
    };
    let choices: [Vec<String>; 4] = [
        spelled(named),
        spelled(policy.map_or(&[], |it| &it.interfaces)),
        // Only root can see the pins, and others are told so.
        numbered(&pins.linked_interfaces().unwrap_or_default()),
        numbered(routed),
    ];
    let mut names = choices.into_iter().find(|it| !it.is_empty()).unwrap_or_default();
    names.sort();
    names.dedup();
    names
}

fn nothing_to_filter(names: &[String], all: &[Interface]) -> Finding {
    let cause = if names.is_empty() {
        "there is no default route, and no interface is named".to_owned()
    } else {
        format!("there is no interface called {}", names.join(" or "))
    };
    Finding::problem("interfaces", cause).remedy(format!(
        "name one here, or under `interfaces` in the policy; this host has {}",
        listed(all)
    ))
}

fn examine_interface(
    interface: &Interface,
    all: &[Interface],
    attach: Attach,
    pins: &Pins,
) -> Vec<Finding> {
    if interface.framing.is_none() {
        let cause = "it carries neither Ethernet nor bare IP, so the filter cannot read its frames";
        return vec![Finding::problem("device", cause).remedy("filter the interface beneath it")];
    }
    let ports = if interface.is_a("bond") {
        all.iter().filter(|it| it.controller == Some(interface.index)).collect()
    } else {
        vec![interface]
    };
    let is_filtered = pins.filters(interface);
    let device = Device {
        interface,
        ports: ports
            .into_iter()
            .map(|it| Port { interface: it, driver: Driver::of(it), offloads: Offloads::of(it) })
            .collect(),
        beneath: beneath(interface, all),
        attach,
        running: interface.xdp.filter(|_| is_filtered).map(|it| it.mode),
        cpus: std::thread::available_parallelism().map_or(1, |it| it.get() as u64),
    };
    let mut findings = device.findings();
    findings.push(occupant(interface, is_filtered));
    findings.extend(tc(interface, is_filtered));
    findings
}

fn tc(interface: &Interface, is_filtered: bool) -> Option<Finding> {
    if let Some(trouble) = crate::kernel::egress_trouble(interface, is_filtered).ok()? {
        let finding = if trouble.is_fatal { Finding::problem } else { Finding::warning };
        return Some(finding("tc", trouble.cause).remedy(trouble.remedy));
    }
    (is_filtered && !crate::kernel::has_egress_program(interface.index).ok()?).then(|| {
        Finding::problem("tc", "the egress program has been removed, so replies meet the rules")
            .remedy("start the agent, which puts it back")
    })
}

/// The hardware or bond that a VLAN or a bridge sits on.
fn beneath<'a>(interface: &Interface, all: &'a [Interface]) -> Option<&'a Interface> {
    all.iter().find(|it| {
        let is_uplink = it.bus.is_some() || it.is_a("bond");
        (interface.parent == Some(it.index) && !interface.is_a("veth"))
            || (it.controller == Some(interface.index) && is_uplink && !interface.is_a("bond"))
    })
}

fn occupant(interface: &Interface, is_filtered: bool) -> Finding {
    const TOPIC: &str = "xdp";
    let Some(xdp) = interface.xdp else {
        return Finding::ok(TOPIC, "no other XDP program is on it");
    };
    if is_filtered {
        return Finding::ok(TOPIC, "floodwall is on it, and a new agent takes over with no gap");
    }
    let unnamed = format!("an XDP program is on it (id {})", xdp.program);
    match xdp.program_name() {
        None => Finding::warning(TOPIC, unnamed).remedy("run this with sudo to see whose it is"),
        Some(name) if name.starts_with("floodwall") => {
            Finding::problem(TOPIC, format!("another floodwall is on it (id {})", xdp.program))
                .remedy("run `floodwall detach` with that one's --home")
        }
        Some(name) => Finding::problem(
            TOPIC,
            format!("the XDP program `{name}` (id {}) is on it, and only one fits", xdp.program),
        )
        .remedy(format!(
            "remove it with the tool that attached it, such as `xdp-loader unload {} --all`",
            interface.name
        )),
    }
}

fn listed<'a>(interfaces: impl IntoIterator<Item = &'a Interface>) -> String {
    interfaces.into_iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ")
}
