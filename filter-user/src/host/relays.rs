//! The connections of programs that carry other connections, such as `ssh -R` and `openvpn`.

use std::collections::HashSet;

use filter_common::protocol::UDP;
use procfs::{
    net::{TcpState, UdpState},
    process::{Process, all_processes},
};

use super::{
    Connection,
    connections::udp_sockets,
    processes::{serves_device, sockets_of},
    session::{Session, SessionKind},
    sock_diag::find_tcp,
    tracked_connections,
};

/// Which of a program's peers carries a session cannot be told, so all count. With more than this
/// many it serves the public, and none does.
const MOST_PEERS: usize = 16;
/// Reading a busy server's descriptors would take long, and it has too many peers anyway.
const MOST_FILES: usize = 256;

/// Those of the program that opened a connection from this host to itself.
pub fn beside(inner: Connection) -> Vec<Session> {
    let sockets = find_tcp(&TcpState::Established, Some(inner.peer.port())).unwrap_or_default();
    let other_end = sockets
        .iter()
        .find(|it| (it.connection.local, it.connection.peer) == (inner.peer, inner.local));
    other_end.map_or_else(Vec::new, |end| of_programs(|it| sockets_of(it).contains(&end.inode)))
}

/// Those of the program that serves a tun or tap device.
pub fn behind_device(name: &str) -> Vec<Session> {
    of_programs(|process| serves_device(process, name))
}

fn of_programs(is_relay: impl Fn(&Process) -> bool) -> Vec<Session> {
    let processes = all_processes().into_iter().flatten().flatten();
    let relays =
        processes.filter(|it| it.fd_count().is_ok_and(|count| count <= MOST_FILES) && is_relay(it));
    let inodes: HashSet<_> = relays.flat_map(|it| sockets_of(&it)).collect();
    if inodes.is_empty() {
        return Vec::new();
    }
    let found = [over_tcp(&inodes), over_udp(&inodes)].concat();
    let peers: HashSet<_> = found.iter().map(Session::peer).collect();
    if peers.len() <= MOST_PEERS { found } else { Vec::new() }
}

fn tunnel(connection: Connection, is_outgoing: bool) -> Session {
    Session { connection, kind: SessionKind::Tunnel, is_outgoing }
}

fn over_tcp(inodes: &HashSet<u64>) -> Vec<Session> {
    let [listeners, open] = [TcpState::Listen, TcpState::Established]
        .map(|state| find_tcp(&state, None).unwrap_or_default());
    let is_outgoing =
        |own: Connection| listeners.iter().all(|it| it.connection.local.port() != own.local.port());
    let own = open.iter().filter(|it| inodes.contains(&it.inode));
    own.map(|it| tunnel(it.connection, is_outgoing(it.connection))).collect()
}

fn over_udp(inodes: &HashSet<u64>) -> Vec<Session> {
    let (mut found, mut ports) = (Vec::new(), Vec::new());
    for socket in udp_sockets().unwrap_or_default().iter().filter(|it| inodes.contains(&it.inode)) {
        if socket.state == UdpState::Established {
            found.push(tunnel(
                Connection::new(UDP, socket.local_address, socket.remote_address),
                true,
            ));
        } else {
            ports.push(socket.local_address.port());
        }
    }
    if !ports.is_empty() {
        // Only connection tracking knows the peers of a socket that is not connected.
        let _ = tracked_connections(|flow| {
            let Connection { protocol, local: opener, peer: answerer } = flow.connection;
            if protocol == UDP && ports.contains(&answerer.port()) {
                found.push(tunnel(Connection::new(UDP, answerer, opener), false));
            }
            if protocol == UDP && ports.contains(&opener.port()) {
                found.push(tunnel(flow.connection, true));
            }
        });
    }
    found
}
