//! The peers that an operator cannot do without: resolvers and SSH clients.

use std::{collections::HashSet, fs, net::IpAddr, panic::resume_unwind, thread};

use anyhow::Result;
use procfs::{
    net::TcpState,
    process::{FDTarget, all_processes},
};

use super::{Connection, sock_diag::find_tcp};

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
    // On a busy server, reading the processes and walking the sockets each take milliseconds.
    let walk = thread::Builder::new().spawn(|| find_tcp(&TcpState::Established, Some(SSH_PORT)))?;
    let (daemons, listeners) = (ssh_daemons()?, find_tcp(&TcpState::Listen, None)?);
    let holders = |inode: u64| daemons.iter().filter(move |it| it.sockets.contains(&inode));
    let of_daemons = listeners.iter().filter(|it| holders(it.1).next().is_some());
    let mut ports: HashSet<_> = of_daemons.map(|it| it.0.local.port()).collect();
    let openssh_on_22 = ports.remove(&SSH_PORT);

    let mut open = Vec::new();
    for port in ports {
        open.extend(find_tcp(&TcpState::Established, Some(port))?);
    }
    open.extend(walk.join().unwrap_or_else(|panic| resume_unwind(panic))?);
    // With socket activation the listener is systemd's, so a session may be on any port.
    let is_found =
        |daemon: &SshDaemon| listeners.iter().chain(&open).any(|it| daemon.sockets.contains(&it.1));
    if daemons.iter().any(|it| it.is_logged_in && !is_found(it)) {
        open = find_tcp(&TcpState::Established, None)?;
    }

    let sessions = open.into_iter().filter(|&(socket, inode)| {
        let port = socket.local.port();
        if holders(inode).next().is_none() {
            return port == SSH_PORT && !openssh_on_22;
        }
        // A daemon's other connections are those of forwarded ports.
        holders(inode).any(|it| it.is_logged_in)
            && (port == SSH_PORT || listeners.iter().any(|it| it.0.local.port() == port))
    });
    Ok(sessions.map(|it| it.0).filter(|it| !it.peer.ip().is_loopback()).collect())
}

/// One process of an SSH server.
struct SshDaemon {
    is_logged_in: bool,
    /// By inode.
    sockets: HashSet<u64>,
}

fn ssh_daemons() -> Result<Vec<SshDaemon>> {
    // Processes may end while they are being read.
    let daemons = all_processes()?.flatten().filter(|process| {
        process.stat().is_ok_and(|it| it.comm.starts_with("sshd") || it.comm == "dropbear")
    });
    let daemons = daemons.map(|process| SshDaemon {
        // Until then OpenSSH's titles end in a stage, as in "sshd: root [net]".
        is_logged_in: process.cmdline().is_ok_and(|title| !title.concat().contains('[')),
        sockets: (process.fd().into_iter().flatten().flatten())
            .filter_map(
                |it| if let FDTarget::Socket(inode) = it.target { Some(inode) } else { None },
            )
            .collect(),
    });
    Ok(daemons.collect())
}
