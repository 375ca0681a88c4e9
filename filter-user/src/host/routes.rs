//! The routing table.

use std::net::IpAddr;

use anyhow::{Context, Result};
use filter_common::address::Family;
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteType, RouteVia},
};
use netlink_sys::protocols::NETLINK_ROUTE;

use super::{netlink::Netlink, route_netlink::Lenient};

#[derive(Clone, Copy, Debug)]
pub struct DefaultRoute {
    pub interface: u32,
    pub gateway: Option<IpAddr>,
    /// False for a table that only policy routing reaches.
    pub in_main_table: bool,
}

/// Every next hop of every default route, in both families.
pub fn default_routes() -> Result<Vec<DefaultRoute>> {
    let dump = Lenient(RouteNetlinkMessage::GetRoute(RouteMessage::default()));
    let keep = |answer: Lenient| match answer.0 {
        RouteNetlinkMessage::NewRoute(route)
            if route.header.destination_prefix_length == 0
                && route.header.kind == RouteType::Unicast =>
        {
            Some(route)
        }
        _ => None,
    };
    let routes =
        Netlink::open(NETLINK_ROUTE)?.dump(&dump, keep).context("cannot list the routes")?;

    let mut found = Vec::new();
    for RouteMessage { header, attributes, .. } in routes {
        let in_main_table = header.table == RouteHeader::RT_TABLE_MAIN;
        let hop = |interface, attributes: &[_]| DefaultRoute {
            interface,
            gateway: gateway(attributes),
            in_main_table,
        };
        found.extend(super::nexthops::behind(&attributes, in_main_table));
        for attribute in &attributes {
            match attribute {
                RouteAttribute::Oif(interface) => found.push(hop(*interface, &attributes)),
                RouteAttribute::MultiPath(hops) => {
                    found.extend(hops.iter().map(|it| hop(it.interface_index, &it.attributes)));
                }
                _ => {}
            }
        }
    }
    Ok(found)
}

/// The interfaces of the main table's default routes.
pub fn default_route_interfaces() -> Result<Vec<u32>> {
    Ok(default_routes()?.iter().filter(|it| it.in_main_table).map(|it| it.interface).collect())
}

fn gateway(attributes: &[RouteAttribute]) -> Option<IpAddr> {
    attributes.iter().find_map(|attribute| match *attribute {
        RouteAttribute::Gateway(RouteAddress::Inet(address))
        | RouteAttribute::Via(RouteVia::Inet(address)) => Some(address.into()),
        RouteAttribute::Gateway(RouteAddress::Inet6(address))
        | RouteAttribute::Via(RouteVia::Inet6(address)) => Some(address.into()),
        _ => None,
    })
}

/// Asks the kernel how it would reach addresses. Nothing is sent to them.
pub struct Router(Netlink);

impl Router {
    pub fn new() -> Result<Self> {
        Ok(Self(Netlink::open(NETLINK_ROUTE)?))
    }

    /// The interface towards an address, if there is a route.
    pub fn interface_for(&self, address: IpAddr) -> Option<u32> {
        let mut message = RouteMessage::default();
        message.header.address_family =
            if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        message.header.destination_prefix_length = Family::of(address).bits() as u8;
        message.attributes.push(RouteAttribute::Destination(address.into()));

        let mut interface = None;
        let visit = |answer: Lenient| {
            if let RouteNetlinkMessage::NewRoute(route) = answer.0 {
                interface = route.attributes.iter().find_map(|attribute| match *attribute {
                    RouteAttribute::Oif(interface) => Some(interface),
                    _ => None,
                });
            }
        };
        self.0.request(Lenient(RouteNetlinkMessage::GetRoute(message)), 0, visit).ok()?;
        interface
    }
}

/// Whether this host routes others' packets, in either family.
pub(crate) fn forwards() -> bool {
    let is_on = |it| std::fs::read_to_string(it).is_ok_and(|text| text.trim() != "0");
    ["/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv6/conf/all/forwarding"]
        .into_iter()
        .any(is_on)
}
