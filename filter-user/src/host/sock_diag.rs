//! Finds TCP sockets through `sock_diag`. The kernel does the filtering, so a busy server's other
//! sockets cost little.

use std::io;

use anyhow::Result;
use filter_common::protocol::TCP;
use netlink_packet_core::{NLM_F_DUMP, Parseable};
use netlink_packet_sock_diag::inet::InetResponseHeader;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use procfs::net::TcpState;

use super::{
    Connection,
    connections::tcp_sockets,
    netlink::Netlink,
    raw_message::{RawMessage, attribute},
};

/// Each dump walks all of the host's sockets. This older request covers both families in one.
const TCPDIAG_GETSOCK: u16 = 18;
const INET_DIAG_INFO: u16 = 2;
/// The size of `inet_diag_msg`.
const HEADER: usize = 72;

pub struct TcpSocket {
    pub connection: Connection,
    pub inode: u64,
    /// Known only if a port was asked for, and the kernel has `tcp_diag`.
    pub received: Option<Received>,
}

#[derive(Clone, Copy)]
pub struct Received {
    /// Those with data.
    pub segments: u32,
    pub bytes_read: u64,
}

impl Received {
    /// Reads `tcpi_bytes_received` and `tcpi_data_segs_in` from an answer's `tcp_info`.
    fn parse(answer: &[u8], unread: u32) -> Option<Self> {
        let info = attribute(answer.get(HEADER..)?, INET_DIAG_INFO)?;
        let bytes = u64::from_ne_bytes(*info.get(128..)?.first_chunk()?);
        let segments = u32::from_ne_bytes(*info.get(152..)?.first_chunk()?);
        Some(Self { segments, bytes_read: bytes.saturating_sub(unread.into()) })
    }
}

/// The sockets in one state, on one local port or on any.
pub fn find_tcp(state: &TcpState, port: Option<u16>) -> Result<Vec<TcpSocket>> {
    // A kernel may lack the `tcp_diag` module.
    dump(state, port).or_else(|_| {
        let sockets = tcp_sockets()?.into_iter().filter(|it| {
            it.state == *state && port.is_none_or(|port| port == it.local_address.port())
        });
        Ok(sockets
            .map(|it| TcpSocket {
                connection: Connection::new(TCP, it.local_address, it.remote_address),
                inode: it.inode,
                received: None,
            })
            .collect())
    })
}

fn dump(state: &TcpState, port: Option<u16>) -> io::Result<Vec<TcpSocket>> {
    // An `inet_diag_req`, with only `idiag_ext`, `id.idiag_sport` and `idiag_states` set.
    let mut payload = vec![0; 60];
    payload[3] = u8::from(port.is_some()) << (INET_DIAG_INFO - 1);
    payload[4..6].copy_from_slice(&port.unwrap_or(0).to_be_bytes());
    payload[52..56].copy_from_slice(&(1_u32 << state.to_u8()).to_ne_bytes());
    let (request, mut found) = (RawMessage { kind: TCPDIAG_GETSOCK, payload }, Vec::new());
    Netlink::open(NETLINK_SOCK_DIAG)?.request(request, NLM_F_DUMP, |answer| {
        found.push(InetResponseHeader::parse(&answer.payload[..]).map(|socket| {
            let id = &socket.socket_id;
            let local = (id.source_address, id.source_port).into();
            let peer = (id.destination_address, id.destination_port).into();
            TcpSocket {
                connection: Connection::new(TCP, local, peer),
                inode: socket.inode.into(),
                received: Received::parse(&answer.payload, socket.recv_queue),
            }
        }));
    })?;
    found.into_iter().collect::<Result<_, _>>().map_err(io::Error::other)
}
