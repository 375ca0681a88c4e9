//! Finds TCP sockets through `sock_diag`. The kernel does the filtering, so a busy server's other
//! sockets cost little.

use std::io;

use anyhow::Result;
use filter_common::protocol::TCP;
use netlink_packet_core::{NLM_F_DUMP, Parseable};
use netlink_packet_sock_diag::inet::InetResponseHeader;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use procfs::net::TcpState;

use super::{Connection, connections::tcp_sockets, netlink::Netlink, raw_message::RawMessage};

/// Each dump walks all of the host's sockets. This older request covers both families in one.
const TCPDIAG_GETSOCK: u16 = 18;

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
    // An `inet_diag_req`, with only `id.idiag_sport` and `idiag_states` set.
    let mut payload = vec![0; 60];
    payload[4..6].copy_from_slice(&port.unwrap_or(0).to_be_bytes());
    payload[52..56].copy_from_slice(&(1_u32 << state.to_u8()).to_ne_bytes());
    let (request, mut found) = (RawMessage { kind: TCPDIAG_GETSOCK, payload }, Vec::new());
    Netlink::open(NETLINK_SOCK_DIAG)?.request(request, NLM_F_DUMP, |answer| {
        found.push(InetResponseHeader::parse(&answer.payload[..]).map(|socket| {
            let id = &socket.socket_id;
            let local = (id.source_address, id.source_port).into();
            let peer = (id.destination_address, id.destination_port).into();
            (Connection::new(TCP, local, peer), socket.inode.into())
        }));
    })?;
    found.into_iter().collect::<Result<_, _>>().map_err(io::Error::other)
}
