//! The connections that are open now, from the socket tables and from connection tracking.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use anyhow::Result;
use filter_common::protocol::{SCTP, TCP, UDP};
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{
        ConntrackAttribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple, Status,
        Tuple,
    },
};
use netlink_sys::protocols::NETLINK_NETFILTER;
use procfs::{
    ProcError, ProcResult,
    net::{self, TcpNetEntry, TcpState, UdpNetEntry, UdpState},
};

use super::{Router, netlink::Netlink, sock_diag::find_tcp};

/// In connection tracking's own numbering of TCP's states.
const ESTABLISHED: u8 = 3;

/// A flow with the addresses that it has on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub protocol: u8,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl Connection {
    /// A dual-stack socket shows IPv4 addresses in IPv6 form.
    pub(super) fn new(protocol: u8, local: SocketAddr, peer: SocketAddr) -> Self {
        let plain = |end: SocketAddr| SocketAddr::new(end.ip().to_canonical(), end.port());
        Self { protocol, local: plain(local), peer: plain(peer) }
    }
}

fn both_families<T>(v4: ProcResult<Vec<T>>, v6: ProcResult<Vec<T>>) -> Result<Vec<T>> {
    let mut all = v4?;
    match v6 {
        // IPv6 is switched off.
        Err(ProcError::NotFound(_)) => {}
        v6 => all.extend(v6?),
    }
    Ok(all)
}

pub(super) fn tcp_sockets() -> Result<Vec<TcpNetEntry>> {
    both_families(net::tcp(), net::tcp6())
}

pub(super) fn udp_sockets() -> Result<Vec<UdpNetEntry>> {
    both_families(net::udp(), net::udp6())
}

/// The ports of UDP sockets that take datagrams from anyone.
pub fn bound_udp_ports() -> Result<Vec<u16>> {
    Ok(bound_udp_sockets()?.iter().map(SocketAddr::port).collect())
}

pub(crate) fn bound_udp_sockets() -> Result<Vec<SocketAddr>> {
    let unconnected =
        udp_sockets()?.into_iter().filter(|socket| socket.state != UdpState::Established);
    Ok(unconnected
        .map(|it| Connection::new(UDP, it.local_address, it.remote_address).local)
        .collect())
}

/// This host's connected sockets, less those that share their address with a server's.
pub fn connected_sockets() -> Result<Vec<Connection>> {
    let tcp = tcp_sockets()?.into_iter().map(|it| {
        (Connection::new(TCP, it.local_address, it.remote_address), it.state == TcpState::Listen)
    });
    let udp = udp_sockets()?.into_iter().map(|it| {
        (
            Connection::new(UDP, it.local_address, it.remote_address),
            it.state != UdpState::Established,
        )
    });
    let (servers, connected): (Vec<_>, Vec<_>) = tcp.chain(udp).partition(|socket| socket.1);

    let specific = |ip: IpAddr| (!ip.is_unspecified()).then_some(ip);
    let servers: HashSet<_> = servers
        .iter()
        .map(|(it, _)| (it.protocol, specific(it.local.ip()), it.local.port()))
        .collect();
    let was_accepted = |it: &Connection| {
        [None, Some(it.local.ip())]
            .iter()
            .any(|&ip| servers.contains(&(it.protocol, ip, it.local.port())))
    };
    Ok(connected.into_iter().map(|socket| socket.0).filter(|it| !was_accepted(it)).collect())
}

/// The TCP connections of this host's own sockets that are open, whoever began them.
pub fn established() -> Result<Vec<Connection>> {
    Ok(find_tcp(&TcpState::Established, None)?.into_iter().map(|it| it.connection).collect())
}

/// The peers of the TCP connections that are open, containers' included.
pub fn connected_peers() -> Result<Vec<IpAddr>> {
    let mut peers: Vec<_> = established()?.iter().map(|it| it.peer.ip()).collect();
    // A kernel without connection tracking has no NAT either.
    let _ = tracked_connections(|flow| {
        peers.extend((flow.is_assured && flow.connection.protocol == TCP).then_some(flow.opener));
    });
    Ok(peers)
}

/// The TCP connections that this host or a machine behind it still holds, as their opener's packets
/// look on arrival. Of this host's own sockets, those that it connected are among them.
pub(crate) fn held_connections() -> Result<Vec<Connection>> {
    let half_closed = find_tcp(&TcpState::CloseWait, None)?.into_iter().map(|it| it.connection);
    let mut held: Vec<_> = established()?.into_iter().chain(half_closed).collect();
    let router = Router::new()?;
    let (loopback, mut own) = (router.interface_for(Ipv4Addr::LOCALHOST.into()), HashMap::new());
    // The sockets know better than connection tracking, which a kernel may lack.
    let _ = tracked_connections(|Tracked { original, connection, is_established, .. }| {
        let to = original.local.ip();
        let is_own = || router.interface_for(to) == loopback;
        let is_translated = original.local != connection.peer;
        if is_established && (is_translated || !*own.entry(to).or_insert_with(is_own)) {
            held.push(original);
        }
    });
    Ok(held)
}

/// A flow in connection tracking.
pub struct Tracked {
    pub opener: IpAddr,
    /// As the opener's packets look after NAT.
    pub connection: Connection,
    /// For TCP, whether the handshake is over.
    pub is_assured: bool,
    /// As the opener's packets look before NAT.
    pub original: Connection,
    /// Whether it is TCP, and neither end has begun to close it.
    pub is_established: bool,
}

/// Calls `visit` with each TCP or UDP flow that has been answered.
pub fn tracked_connections(mut visit: impl FnMut(Tracked)) -> Result<()> {
    let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0);
    let dump = NetfilterMessage::new(header, ConntrackMessage::Get(Vec::new()));
    Netlink::open(NETLINK_NETFILTER)?.request(dump, NLM_F_DUMP, |answer| {
        let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = answer.inner
        else {
            return;
        };
        let (mut original, mut reply, mut status) = (None, None, Status::empty());
        let mut is_established = false;
        for attribute in &attributes {
            match attribute {
                ConntrackAttribute::CtaTupleOrig(tuple) => original = as_received(tuple),
                ConntrackAttribute::CtaTupleReply(tuple) => reply = as_received(tuple),
                ConntrackAttribute::CtaStatus(own) => status = *own,
                ConntrackAttribute::CtaProtoInfo(all) => {
                    is_established = all.iter().any(|it| {
                        matches!(it, ProtoInfo::TCP(own) if own.contains(&ProtoInfoTCP::State(ESTABLISHED)))
                    });
                }
                _ => {}
            }
        }
        if let (Some(original), Some(connection)) = (original, reply)
            && status.contains(Status::SeenReply)
        {
            let is_assured = status.contains(Status::Assured);
            visit(Tracked { opener: original.peer.ip(), connection, is_assured, original, is_established });
        }
    })?;
    Ok(())
}

/// One direction of a tracked flow, as its receiver sees it.
fn as_received(tuple: &[Tuple]) -> Option<Connection> {
    let (mut ips, mut ports, mut protocol) = ([None; 2], [None; 2], None);
    for part in tuple {
        match part {
            Tuple::Ip(fields) => fields.iter().for_each(|field| match *field {
                IPTuple::SourceAddress(ip) => ips[0] = Some(ip),
                IPTuple::DestinationAddress(ip) => ips[1] = Some(ip),
                _ => {}
            }),
            Tuple::Proto(fields) => fields.iter().for_each(|field| match *field {
                ProtoTuple::Protocol(number) => protocol = Some(u8::from(number)),
                ProtoTuple::SourcePort(port) => ports[0] = Some(port),
                ProtoTuple::DestinationPort(port) => ports[1] = Some(port),
                _ => {}
            }),
            _ => {}
        }
    }
    let end = |side: usize| Some(SocketAddr::new(ips[side]?, ports[side]?));
    Some(Connection::new(protocol.filter(|it| matches!(*it, TCP | UDP | SCTP))?, end(1)?, end(0)?))
}
