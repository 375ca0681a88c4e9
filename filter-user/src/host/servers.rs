//! The sockets that serve a port, on this host or in its containers.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

use anyhow::Result;
use filter_common::protocol::{TCP, UDP};
use procfs::net::TcpState;

use super::{Namespace, sock_diag::find_tcp, tracked_connections};

/// A protocol, and an address and port.
pub(crate) type Endpoint = (u8, SocketAddr);

pub(crate) struct UdpSocket {
    pub local: SocketAddr,
    pub is_connected: bool,
    /// In bytes.
    pub queued: u32,
    pub drops: u32,
}

/// `sock_diag` answers only for the caller's own namespace, and `procfs` leaves the drops out.
pub(crate) fn udp_sockets(namespace: &Namespace) -> Result<Vec<UdpSocket>> {
    // IPv6 may be switched off.
    let tables = [namespace.read_table("udp")?, namespace.read_table("udp6").unwrap_or_default()];
    Ok(tables.iter().flat_map(|it| it.lines()).filter_map(parse_udp_socket).collect())
}

fn parse_udp_socket(line: &str) -> Option<UdpSocket> {
    let mut columns = line.split_ascii_whitespace();
    let (address, port) = columns.nth(1)?.split_once(':')?;
    let (state, queues) = (columns.nth(1)?, columns.next()?);
    // Each word of the address is printed as a number of this machine's byte order.
    let word = |index: usize| {
        Some(u32::from_str_radix(address.get(8 * index..8 * index + 8)?, 16).ok()?.to_ne_bytes())
    };
    let address = match address.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(bytemuck::must_cast::<_, [u8; 16]>([
            word(0)?,
            word(1)?,
            word(2)?,
            word(3)?,
        ])),
    };
    Some(UdpSocket {
        local: (address.to_canonical(), u16::from_str_radix(port, 16).ok()?).into(),
        is_connected: state == "01",
        queued: u32::from_str_radix(queues.split_once(':')?.1, 16).ok()?,
        drops: columns.last()?.parse().ok()?,
    })
}

/// Those that other hosts can reach.
pub(crate) fn listeners() -> Result<Vec<Endpoint>> {
    let tcp = find_tcp(&TcpState::Listen, None)?.into_iter().map(|it| (TCP, it.connection.local));
    let udp = udp_sockets(&Namespace::own()?)?.into_iter().filter(|it| !it.is_connected);
    let all = tcp.chain(udp.map(|it| (UDP, it.local)));
    Ok(all.filter(|it| !it.1.ip().is_loopback() && !it.1.ip().is_multicast()).collect())
}

pub(crate) fn is_own_address(address: IpAddr) -> bool {
    std::net::UdpSocket::bind((address, 0)).is_ok()
}

/// For each endpoint whose traffic this host forwards: the container that has it, and its address
/// there. A guest or another machine has none.
pub(crate) fn locate(endpoints: &[Endpoint]) -> Result<Vec<Option<(Namespace, SocketAddr)>>> {
    let mut inner: HashMap<_, _> = endpoints.iter().map(|&it| (it, it.1)).collect();
    // A kernel without connection tracking has no NAT either.
    let _ = tracked_connections(|flow| {
        inner
            .entry((flow.original.protocol, flow.original.local))
            .and_modify(|it| *it = flow.connection.peer);
    });
    let containers = Namespace::with_containers(Namespace::own_inode()?)?.into_iter().skip(1);
    let by_address: HashMap<_, _> = containers
        .flat_map(|it| addresses(&it).into_iter().map(move |own| (own, it.clone())))
        .collect();
    Ok(endpoints
        .iter()
        .map(|it| Some((by_address.get(&inner[it].ip())?.clone(), inner[it])))
        .collect())
}

fn addresses(namespace: &Namespace) -> Vec<IpAddr> {
    let [routes, ipv6] =
        ["fib_trie", "if_inet6"].map(|it| namespace.read_table(it).unwrap_or_default());
    // A local route stands on the line after its address.
    let local =
        routes.lines().zip(routes.lines().skip(1)).filter(|it| it.1.ends_with("/32 host LOCAL"));
    let ipv4 = local.filter_map(|it| it.0.rsplit(' ').next()?.parse().ok());
    let ipv6 = ipv6.lines().filter_map(|it| u128::from_str_radix(it.get(..32)?, 16).ok());
    ipv4.chain(ipv6.map(|it| IpAddr::from(it.to_be_bytes()))).collect()
}
