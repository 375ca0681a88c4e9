//! Ways into the host that the chosen interfaces leave open, or cover twice.

use std::{collections::BTreeSet, fs};

use super::{Finding, listed};
use crate::{
    host::{self, Interface},
    policy::{Policy, Side},
};

const TOPIC: &str = "coverage";

/// Kinds of device whose packets arrive inside others. The filter judges only the outer ones.
const TUNNELS: [&str; 18] = [
    "bareudp",
    "erspan",
    "geneve",
    "gre",
    "gretap",
    "gtp",
    "ip6erspan",
    "ip6gre",
    "ip6gretap",
    "ip6tnl",
    "ipip",
    "ovpn",
    "sit",
    "vti",
    "vti6",
    "vxlan",
    "wireguard",
    "xfrm",
];
/// Kinds whose frames are not IP on the wire, and so pass whole.
const WRAPPERS: [&str; 2] = ["macsec", "ppp"];

pub fn examine(
    all: &[Interface],
    chosen: &[&Interface],
    routed: &[u32],
    policy: Option<&Policy>,
) -> Vec<Finding> {
    let indexes: BTreeSet<_> = chosen.iter().map(|it| it.index).collect();
    let covered = host::with_upper_devices(all, indexes.clone());
    let is_entered = |it: &Interface| {
        let peer = policy.zip(host::tunnel_peer(it));
        peer.is_some_and(|(policy, peer)| policy.tunnel_peers().any(|it| it.contains(peer)))
    };
    let is_inside =
        |it: &Interface| policy.is_some_and(|own| own.ingress(&it.name).side == Side::Inside);
    let left_out = all.iter().filter(|it| it.is_up && !indexes.contains(&it.index));
    let left_out =
        left_out.filter(|it| !is_entered(it) && (!is_inside(it) || routed.contains(&it.index)));

    let mut findings: Vec<_> = left_out
        .filter_map(|it| {
            let is_uplink = routed.contains(&it.index) && !covered.contains(&it.index);
            encapsulation(it).or_else(|| sibling(it, all, chosen)).or_else(|| {
                is_uplink.then(|| unfiltered(it, "has a default route, and is not filtered"))
            })
        })
        .collect();
    findings.extend(chosen.iter().filter_map(|it| overlap(it, all, chosen)));
    findings.extend(chosen.iter().filter(|it| is_entered(it)).map(|it| {
        let detail = format!(
            "{} is filtered and its peer is a [[tunnel]], so limits charge its packets twice",
            it.name
        );
        Finding::warning(TOPIC, detail).remedy("take it out of `interfaces`")
    }));
    findings.extend(chosen.iter().filter_map(|it| mpls(it)));
    if findings.is_empty() {
        findings.push(Finding::ok(TOPIC, "no tunnel or other uplink bypasses the filter"));
    }
    findings
}

fn unfiltered(interface: &Interface, cause: &str) -> Finding {
    let name = &interface.name;
    let remedy = match (host::tunnel_peer(interface), interface.framing) {
        (Some(peer), _) => format!("add a [[tunnel]] section with from = \"{peer}\" to the policy"),
        (_, Some(_)) => format!("unless you trust all that it carries, add {name} to `interfaces`"),
        _ => format!("floodwall cannot read this kind of device; filter {name} with nftables"),
    };
    Finding::warning(TOPIC, format!("{name} {cause}")).remedy(remedy)
}

fn encapsulation(interface: &Interface) -> Option<Finding> {
    let kind = interface.kind.as_deref()?;
    // A tap is a tun device too, but one that a bridge holds is a guest's card.
    let cause = if TUNNELS.contains(&kind) || (kind == "tun" && interface.controller.is_none()) {
        format!("is a tunnel ({kind}), and the packets inside it pass unfiltered")
    } else if WRAPPERS.contains(&kind) {
        format!("({kind}) receives frames that are not IP on the wire, and those pass unfiltered")
    } else {
        return None;
    };
    Some(unfiltered(interface, &cause))
}

/// A member of a bond, of which only other members are filtered.
fn sibling(member: &Interface, all: &[Interface], chosen: &[&Interface]) -> Option<Finding> {
    let bond = all.iter().find(|it| Some(it.index) == member.controller && it.is_a("bond"))?;
    chosen.iter().find(|it| it.controller == member.controller)?;
    let detail = format!("{} is not filtered, and {} may fail over to it", member.name, bond.name);
    let remedy = format!("filter {} instead of its members", bond.name);
    Some(Finding::warning(TOPIC, detail).remedy(remedy))
}

fn overlap(lower: &Interface, all: &[Interface], chosen: &[&Interface]) -> Option<Finding> {
    let above = host::with_upper_devices(all, BTreeSet::from([lower.index]));
    let is_distinct = |it: &Interface| {
        let kind = it.kind.as_deref().unwrap_or_default();
        it.index != lower.index && !TUNNELS.contains(&kind) && !WRAPPERS.contains(&kind)
    };
    let twice =
        listed(chosen.iter().copied().filter(|it| above.contains(&it.index) && is_distinct(it)));
    (!twice.is_empty()).then(|| {
        let name = &lower.name;
        Finding::warning(
            TOPIC,
            format!("{twice} sits on {name}, so limits charge its packets twice"),
        )
        .remedy("filter only one of the two")
    })
}

fn mpls(interface: &Interface) -> Option<Finding> {
    let name = &interface.name;
    let input = fs::read_to_string(format!("/proc/sys/net/mpls/conf/{name}/input")).ok()?;
    (input.trim() != "0").then(|| {
        Finding::warning(TOPIC, format!("{name} accepts MPLS, whose frames pass unfiltered"))
            .remedy(format!("unless you need it, `sysctl net/mpls/conf/{name}/input=0`"))
    })
}
