//! What the rest of the machine is doing: interfaces, routes, connections and mounts.

mod connections;
mod interfaces;
mod lifelines;
mod mounts;
pub(crate) mod netlink;
mod routes;

pub use self::{
    connections::{
        Connection, Tracked, bound_udp_ports, connected_peers, connected_sockets, established,
        tracked_connections,
    },
    interfaces::{Framing, Interface, Watcher, XdpMode, interface, interfaces, with_upper_devices},
    lifelines::{resolvers, ssh_sessions},
    mounts::mount_ends_with_process,
    routes::{DefaultRoute, Router, default_routes},
};
