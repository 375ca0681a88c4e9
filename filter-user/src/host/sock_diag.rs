//! Finds and closes TCP sockets through `sock_diag`. The kernel does the filtering, so a busy server's other
//! sockets cost little.

use std::{io, net::IpAddr, ops::Range, time::Duration};

use anyhow::{Context, Result, bail};
use filter_common::protocol::TCP;
use netlink_packet_core::{NLM_F_DUMP, Parseable};
use netlink_packet_sock_diag::inet::InetResponseHeader;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::errno::Errno;
use procfs::net::TcpState;

use super::{
    Connection,
    connections::tcp_sockets,
    netlink::Netlink,
    raw_message::{RawMessage, attribute},
};

/// Each dump walks all of the host's sockets. This older request covers both families in one.
const TCPDIAG_GETSOCK: u16 = 18;
const SOCK_DESTROY: u16 = 21;
const INET_DIAG_INFO: u16 = 2;
/// The size of `inet_diag_msg`.
const HEADER: usize = 72;
/// Where its `inet_diag_sockid` is.
const SOCKET_ID: Range<usize> = 4..52;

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
    fn parse(answer: &[u8], unread: u32) -> Option<Self> {
        let info = TcpInfo::of(answer)?;
        let bytes_read = info.bytes_received()?.saturating_sub(unread.into());
        Some(Self { segments: info.word(TcpInfo::DATA_SEGMENTS_IN)?, bytes_read })
    }
}

/// An answer's `tcp_info`.
struct TcpInfo<'a>(&'a [u8]);

impl<'a> TcpInfo<'a> {
    const LAST_DATA_SENT: usize = 44;
    const LAST_DATA_RECEIVED: usize = 52;
    const BYTES_RECEIVED: usize = 128;
    const DATA_SEGMENTS_IN: usize = 152;
    const DATA_SEGMENTS_OUT: usize = 156;

    fn of(answer: &'a [u8]) -> Option<Self> {
        attribute(answer.get(HEADER..)?, INET_DIAG_INFO).map(Self)
    }

    fn word(&self, offset: usize) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.0.get(offset..)?.first_chunk()?))
    }

    fn bytes_received(&self) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.0.get(Self::BYTES_RECEIVED..)?.first_chunk()?))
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
    dump_as(1 << state.to_u8(), port, |socket, answer| TcpSocket {
        connection: connection_of(socket),
        inode: socket.inode.into(),
        received: Received::parse(answer, socket.recv_queue),
    })
}

/// `states` has a bit for each.
fn dump_as<T>(
    states: u32,
    port: Option<u16>,
    read: impl Fn(&InetResponseHeader, &[u8]) -> T,
) -> io::Result<Vec<T>> {
    // An `inet_diag_req`, with only `idiag_ext`, `id.idiag_sport` and `idiag_states` set.
    let mut payload = vec![0; 60];
    payload[3] = u8::from(port.is_some()) << (INET_DIAG_INFO - 1);
    payload[4..6].copy_from_slice(&port.unwrap_or(0).to_be_bytes());
    payload[52..56].copy_from_slice(&states.to_ne_bytes());
    let (request, mut found) = (RawMessage { kind: TCPDIAG_GETSOCK, payload }, Vec::new());
    Netlink::open(NETLINK_SOCK_DIAG)?.request(
        request,
        NLM_F_DUMP,
        |RawMessage { payload, .. }| {
            found.push(
                InetResponseHeader::parse(&payload[..]).map(|socket| read(&socket, &payload)),
            );
        },
    )?;
    found.into_iter().collect::<Result<_, _>>().map_err(io::Error::other)
}

fn connection_of(socket: &InetResponseHeader) -> Connection {
    let id = &socket.socket_id;
    let local = (id.source_address, id.source_port).into();
    Connection::new(TCP, local, (id.destination_address, id.destination_port).into())
}

/// A connected socket, and the `inet_diag_req_v2` that names it.
pub(crate) struct Closable(IpAddr, Vec<u8>);

impl Closable {
    fn new(socket: &InetResponseHeader, answer: &[u8]) -> Self {
        let request = [&[socket.family, TCP, 0, 0], &[0xff; 4], &answer[SOCKET_ID]].concat();
        Self(connection_of(socket).peer.ip(), request)
    }

    pub fn peer(&self) -> IpAddr {
        self.0
    }
}

const NO_MODULE: &str = "cannot list the sockets; the kernel needs the tcp_diag module";

pub(crate) fn closable_sockets() -> Result<Vec<Closable>> {
    let idle = [TcpState::Listen, TcpState::TimeWait, TcpState::Close];
    let states = idle.iter().fold(0xffe, |all, it| all & !(1 << it.to_u8()));
    dump_as(states, None, Closable::new).context(NO_MODULE)
}

/// A connection to a server, and how it has been used.
pub(crate) struct ServedSocket {
    pub closable: Closable,
    /// False while it waits in the accept queue.
    pub is_accepted: bool,
    pub has_sent: bool,
    pub bytes_received: u64,
    /// Both count from the handshake until there is data.
    pub since_sent: Duration,
    pub since_received: Duration,
}

/// The open connections to a port, at one address or at any.
pub(crate) fn served_sockets(address: Option<IpAddr>, port: u16) -> Result<Vec<ServedSocket>> {
    let read = |socket: &InetResponseHeader, answer: &[u8]| {
        address.is_none_or(|it| it == connection_of(socket).local.ip()).then_some(())?;
        let info = TcpInfo::of(answer)?;
        Some(ServedSocket {
            closable: Closable::new(socket, answer),
            is_accepted: socket.inode != 0,
            has_sent: info.word(TcpInfo::DATA_SEGMENTS_OUT)? > 0,
            bytes_received: info.bytes_received()?,
            since_sent: Duration::from_millis(info.word(TcpInfo::LAST_DATA_SENT)?.into()),
            since_received: Duration::from_millis(info.word(TcpInfo::LAST_DATA_RECEIVED)?.into()),
        })
    };
    let states = 1 << TcpState::Established.to_u8();
    Ok(dump_as(states, Some(port), read).context(NO_MODULE)?.into_iter().flatten().collect())
}

/// Resets each connection, and fails it for its program. Returns how many were still there.
pub(crate) fn close_sockets(sockets: &[Closable]) -> Result<usize> {
    let (netlink, mut closed) = (Netlink::open(NETLINK_SOCK_DIAG)?, 0);
    for Closable(_, request) in sockets {
        let request = RawMessage { kind: SOCK_DESTROY, payload: request.clone() };
        match netlink.request(request, 0, drop).map_err(|it| it.raw_os_error().map(Errno::from_raw))
        {
            Ok(()) => closed += 1,
            Err(Some(Errno::ENOENT | Errno::ESTALE)) => {}
            Err(Some(Errno::EOPNOTSUPP)) => bail!(
                "this kernel was built without CONFIG_INET_DIAG_DESTROY; restart the service to free them"
            ),
            Err(Some(Errno::EPERM)) => {
                bail!("closing a socket needs CAP_NET_ADMIN; run this with sudo")
            }
            Err(other) => bail!("cannot close a socket: {}", other.unwrap_or(Errno::EPROTO).desc()),
        }
    }
    Ok(closed)
}
