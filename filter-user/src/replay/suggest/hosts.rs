//! Works out which addresses are the server's.

use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr};

use anyhow::{Result, bail, ensure};
use filter_common::address::Family;

use super::Seen;
use crate::{
    range::AddressRange,
    replay::headers::{Headers, SYN},
};

/// In each family, the address at one end of most packets.
pub fn find(packets: &[Seen]) -> Result<Vec<AddressRange>> {
    let mut hosts = Vec::new();
    for family in Family::ALL {
        let of_family = packets.iter().map(|it| &it.headers);
        let of_family = of_family.filter(|it| Family::of(it.source) == family && is_routed(it));
        hosts.extend(busiest(&of_family.collect::<Vec<_>>())?.map(AddressRange::from));
    }
    ensure!(
        !hosts.is_empty(),
        "no address takes part in most of its packets, so the server's is not known; name it with \
         --host"
    );
    Ok(hosts)
}

/// Neighbours' chatter reaches every host of a link, so it says nothing of who recorded it.
fn is_routed(headers: &Headers) -> bool {
    [headers.source, headers.destination].iter().all(|address| match address {
        IpAddr::V4(it) => !(it.is_multicast() || it.is_broadcast() || it.is_unspecified()),
        IpAddr::V6(it) => !(it.is_multicast() || it.is_unicast_link_local() || it.is_unspecified()),
    })
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    packets: usize,
    /// These tell the two ends of a lone conversation apart.
    accepted: usize,
    at_the_lower_port: usize,
    received: usize,
}

fn busiest(packets: &[&Headers]) -> Result<Option<IpAddr>> {
    let mut shares = BTreeMap::<IpAddr, Share>::new();
    for headers in packets {
        let [from, to] = headers.ports.unwrap_or_default();
        let sender = shares.entry(headers.source).or_default();
        sender.packets += 1;
        sender.accepted += usize::from(headers.flags & SYN != 0 && !headers.is_syn());
        sender.at_the_lower_port += usize::from(from < to);
        let receiver = shares.entry(headers.destination).or_default();
        receiver.packets += 1;
        receiver.accepted += usize::from(headers.is_syn());
        receiver.at_the_lower_port += usize::from(to < from);
        receiver.received += 1;
    }
    let mut ranked: Vec<_> = shares.into_iter().collect();
    ranked.retain(|it| it.1.packets > packets.len() / 2);
    ranked.sort_by_key(|it| Reverse(it.1));
    match ranked[..] {
        [(one, first), (other, second), ..] if first == second => {
            bail!("either {one} or {other} could be the server; name it with --host")
        }
        _ => Ok(ranked.first().map(|it| it.0)),
    }
}
