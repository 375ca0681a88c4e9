//! The peers that an operator cannot do without: resolvers and SSH clients.

use std::{
    collections::{HashMap, HashSet},
    fs,
    net::IpAddr,
};

use anyhow::Result;
use filter_common::protocol::TCP;
use procfs::{
    net::TcpState,
    process::{FDTarget, all_processes},
};

use super::{Connection, connections::tcp_sockets};

/// The second holds the real resolvers where the first names only systemd's local stub.
const RESOLVER_FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];
const SSH_PORT: u16 = 22;

pub fn resolvers() -> Vec<IpAddr> {
    let files = RESOLVER_FILES.iter().filter_map(|path| fs::read(path).ok());
    let servers =
        files.flat_map(|bytes| resolv_conf::Config::parse_with_errors(&bytes).0.nameservers);
    servers.map(IpAddr::from).filter(|address| !address.is_loopback()).collect()
}

/// The connections of users who are logged in over SSH, on any port.
///
/// A connection to OpenSSH that has not logged in is left out, or whoever is guessing passwords
/// could not be blocked. For other servers that cannot be told, so all their connections count.
pub fn ssh_sessions() -> Result<Vec<Connection>> {
    let daemons = ssh_daemon_sockets()?;
    let (listeners, others): (Vec<_>, Vec<_>) =
        tcp_sockets()?.into_iter().partition(|it| it.state == TcpState::Listen);
    let listening: HashSet<_> = listeners.iter().map(|it| it.local_address.port()).collect();
    let openssh_on_22 = listeners
        .iter()
        .any(|it| it.local_address.port() == SSH_PORT && daemons.contains_key(&it.inode));

    let sessions =
        others.iter().filter(|socket| socket.state == TcpState::Established).filter(|socket| {
            let port = socket.local_address.port();
            match daemons.get(&socket.inode) {
                // A daemon's other connections are those of forwarded ports.
                Some(&logged_in) => logged_in && (port == SSH_PORT || listening.contains(&port)),
                None => port == SSH_PORT && !openssh_on_22,
            }
        });
    let sessions = sessions.map(|it| Connection::new(TCP, it.local_address, it.remote_address));
    Ok(sessions.filter(|it| !it.peer.ip().is_loopback()).collect())
}

/// The inode of each socket that an SSH daemon holds, and whether a user is logged in there.
fn ssh_daemon_sockets() -> Result<HashMap<u64, bool>> {
    let mut sockets = HashMap::new();
    // Processes may end while they are being read.
    for process in all_processes()?.flatten() {
        if !process.stat().is_ok_and(|it| it.comm.starts_with("sshd") || it.comm == "dropbear") {
            continue;
        }
        // Until then OpenSSH's titles end in a stage, as in "sshd: root [net]".
        let logged_in = process.cmdline().is_ok_and(|title| !title.concat().contains('['));
        for file in process.fd().into_iter().flatten().flatten() {
            if let FDTarget::Socket(inode) = file.target {
                *sockets.entry(inode).or_default() |= logged_in;
            }
        }
    }
    Ok(sockets)
}
