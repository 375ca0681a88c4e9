//! The clients of mosh. Its server's socket is not connected, so the kernel does not know them.

use std::{
    ffi::OsStr,
    fs,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
};

use filter_common::{address::Family, protocol::UDP};
use procfs::process::Process;

use super::{Connection, connections::udp_sockets, processes::sockets_of};
use crate::range::AddressRange;

const DEFAULT_PORTS: RangeInclusive<u16> = 60000..=61000;

pub fn connections(servers: &[Process]) -> Vec<Connection> {
    if servers.is_empty() {
        return Vec::new();
    }
    let (sockets, logins) =
        (udp_sockets().unwrap_or_default(), fs::read("/run/utmp").unwrap_or_default());
    let mut found = Vec::new();
    // A server's child keeps its name until a client has come.
    let is_child =
        |it: &Process| it.stat().is_ok_and(|own| servers.iter().any(|it| it.pid == own.ppid));
    for server in servers.iter().filter(|it| !is_child(it)) {
        let Some(peer) = current_client(&logins, server.pid).or_else(|| first_client(server))
        else {
            continue;
        };
        let (inodes, user) = (sockets_of(server), server.uid().ok());
        let own = sockets.iter().filter(|it| {
            // The service may not read another user's descriptors.
            let is_likely =
                Some(it.uid) == user && DEFAULT_PORTS.contains(&it.local_address.port());
            if inodes.is_empty() { is_likely } else { inodes.contains(&it.inode) }
        });
        found.extend(own.map(|socket| {
            // The client's port is not known.
            let mut it =
                Connection::new(UDP, socket.local_address, SocketAddr::new(peer, u16::MAX));
            let family = Family::of(it.peer.ip());
            if Family::of(it.local.ip()) != family {
                it.local.set_ip(AddressRange::all(family).first());
            }
            it
        }));
    }
    found
}

/// As its client moves, a server keeps "ADDRESS via mosh [PID]" in the record of logins.
fn current_client(logins: &[u8], pid: i32) -> Option<IpAddr> {
    let end = format!(" via mosh [{pid}]");
    let mut fields = logins.split(|&byte| byte == 0).filter_map(|it| str::from_utf8(it).ok());
    fields.find_map(|field| address(field.strip_suffix(&end)?))
}

/// The peer of the SSH session that started the server.
fn first_client(server: &Process) -> Option<IpAddr> {
    let environment = server.environ().ok()?;
    address(environment.get(OsStr::new("SSH_CONNECTION"))?.to_str()?.split(' ').next()?)
}

/// A link-local one is followed by its interface.
fn address(text: &str) -> Option<IpAddr> {
    text.split('%').next()?.parse().ok()
}
