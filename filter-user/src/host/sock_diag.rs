//! Finds TCP sockets through `sock_diag`. The kernel does the filtering, so a busy server's other
//! sockets cost little.

use std::io;

use anyhow::Result;
use filter_common::protocol::TCP;
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, SockDiagMessage,
    inet::{ExtensionFlags, InetRequest, SocketId, StateFlags},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use procfs::net::TcpState;

use super::{Connection, connections::tcp_sockets, netlink::Netlink};

/// The sockets in one state, on one local port or on any, each with its inode.
pub fn find_tcp(state: &TcpState, port: Option<u16>) -> Result<Vec<(Connection, u64)>> {
    // A kernel may lack the `tcp_diag` module.
    dump(state, port).or_else(|_| {
        let sockets = tcp_sockets()?.into_iter().filter(|it| {
            it.state == *state && port.is_none_or(|port| port == it.local_address.port())
        });
        Ok(sockets
            .map(|it| (Connection::new(TCP, it.local_address, it.remote_address), it.inode))
            .collect())
    })
}

fn dump(state: &TcpState, port: Option<u16>) -> io::Result<Vec<(Connection, u64)>> {
    let (netlink, mut found) = (Netlink::open(NETLINK_SOCK_DIAG)?, Vec::new());
    for (family, any) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
        let request = InetRequest {
            family,
            protocol: TCP,
            extensions: ExtensionFlags::empty(),
            states: StateFlags::from_bits_retain(1 << state.to_u8()),
            socket_id: SocketId { source_port: port.unwrap_or(0), ..any },
        };
        netlink.request(SockDiagMessage::InetRequest(request), NLM_F_DUMP, |answer| {
            let SockDiagMessage::InetResponse(socket) = answer else { return };
            let id = &socket.header.socket_id;
            let local = (id.source_address, id.source_port).into();
            let peer = (id.destination_address, id.destination_port).into();
            found.push((Connection::new(TCP, local, peer), socket.header.inode.into()));
        })?;
    }
    Ok(found)
}
