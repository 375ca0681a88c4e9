//! The peers that an operator cannot do without: resolvers, and the clients of SSH and mosh.

use std::{collections::HashSet, fs, net::IpAddr, panic::resume_unwind, thread};

use anyhow::Result;
use procfs::{
    net::TcpState,
    process::{Process, all_processes},
};

use super::{
    Connection, mosh,
    processes::sockets_of,
    session::{Session, SessionKind},
    sock_diag::{Received, TcpSocket, find_tcp},
    tunnels,
};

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
/// could not be blocked. For other servers that cannot be told, so each connection counts that has
/// carried enough for a login.
pub fn ssh_sessions() -> Result<Vec<Connection>> {
    let mut connections = logins()?.0;
    connections.retain(|it| !it.peer.ip().is_loopback());
    Ok(connections)
}

/// The connections of SSH and mosh users, and those of the tunnels that they arrive through.
pub(crate) fn sessions() -> Result<Vec<Session>> {
    let (ssh, mosh_servers) = logins()?;
    let incoming = |kind| move |connection| Session { connection, kind, is_outgoing: false };
    let mosh = mosh::connections(&mosh_servers).into_iter().map(incoming(SessionKind::Mosh));
    let mut sessions: Vec<_> =
        ssh.into_iter().map(incoming(SessionKind::Ssh)).chain(mosh).collect();
    tunnels::add_outer(&mut sessions);
    sessions.retain(|it| !it.peer().is_loopback());
    Ok(sessions)
}

/// The SSH sessions, those from this host included, and the processes of mosh.
fn logins() -> Result<(Vec<Connection>, Vec<Process>)> {
    // On a busy server, reading the processes and walking the sockets each take milliseconds.
    let walk = thread::Builder::new().spawn(|| find_tcp(&TcpState::Established, Some(SSH_PORT)))?;
    let ((daemons, mosh), listeners) = (login_servers()?, find_tcp(&TcpState::Listen, None)?);
    let holders = |inode: u64| daemons.iter().filter(move |it| it.sockets.contains(&inode));
    let of_daemons = listeners.iter().filter(|it| holders(it.inode).next().is_some());
    let mut ports: HashSet<_> = of_daemons.map(|it| it.connection.local.port()).collect();
    let openssh_on_22 = ports.remove(&SSH_PORT);

    let mut open = Vec::new();
    for &port in &ports {
        open.extend(find_tcp(&TcpState::Established, Some(port))?);
    }
    ports.insert(SSH_PORT);
    open.extend(walk.join().unwrap_or_else(|panic| resume_unwind(panic))?);
    // With socket activation the listener is systemd's, so a session may be on any port.
    let is_found = |daemon: &SshDaemon| {
        listeners.iter().chain(&open).any(|it| daemon.sockets.contains(&it.inode))
    };
    if daemons.iter().any(|it| it.is_logged_in && !is_found(it)) {
        let others = find_tcp(&TcpState::Established, None)?.into_iter();
        open.extend(others.filter(|it| !ports.contains(&it.connection.local.port())));
    }

    let sessions = open.into_iter().filter(|&TcpSocket { connection, inode, received }| {
        let port = connection.local.port();
        if holders(inode).next().is_none() {
            return port == SSH_PORT && !openssh_on_22 && received.is_none_or(may_be_a_login);
        }
        // A daemon's other connections are those of forwarded ports.
        holders(inode).any(|it| it.is_logged_in)
            && (port == SSH_PORT || listeners.iter().any(|it| it.connection.local.port() == port))
    });
    Ok((sessions.map(|it| it.connection).collect(), mosh))
}

/// A tarpit's victim sends a greeting of at most 255 bytes and perhaps its ciphers, and then waits.
/// A login takes several turns.
fn may_be_a_login(Received { segments, bytes_read }: Received) -> bool {
    segments > 2 && bytes_read > 255
}

/// One process of an SSH server.
struct SshDaemon {
    is_logged_in: bool,
    /// By inode.
    sockets: HashSet<u64>,
}

/// The processes of SSH servers, and those of mosh.
fn login_servers() -> Result<(Vec<SshDaemon>, Vec<Process>)> {
    let (mut daemons, mut mosh) = (Vec::new(), Vec::new());
    // Processes may end while they are being read.
    for process in all_processes()?.flatten() {
        let name = process.stat().map(|it| it.comm).unwrap_or_default();
        if name.starts_with("sshd") || name == "dropbear" {
            daemons.push(SshDaemon {
                // Until then OpenSSH's titles end in a stage, as in "sshd: root [net]".
                is_logged_in: process.cmdline().is_ok_and(|title| !title.concat().contains('[')),
                sockets: sockets_of(&process),
            });
        } else if name == "mosh-server" {
            mosh.push(process);
        }
    }
    Ok((daemons, mosh))
}
