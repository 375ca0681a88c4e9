//! What the rest of the machine is doing: interfaces, routes, connections and mounts.

mod connections;
pub(crate) mod cpu_time;
mod drivers;
mod essential_peers;
mod generic_netlink;
pub(crate) mod heap;
mod interfaces;
mod load;
mod mosh;
mod mounts;
mod namespaces;
pub(crate) mod netlink;
mod nexthops;
pub(crate) mod port_forwards;
mod privileges;
mod processes;
mod qdiscs;
mod raw_message;
mod relays;
mod route_netlink;
mod routes;
mod servers;
mod session;
mod sock_diag;
mod tunnel_devices;
mod tunnels;
mod version;

pub use self::{
    connections::{
        Connection, Tracked, bound_udp_ports, connected_peers, connected_sockets, established,
        tracked_connections,
    },
    drivers::{Driver, Queues, SINGLE_BUFFER_MTU, XdpFeatures},
    essential_peers::{resolvers, ssh_sessions},
    interfaces::{
        Framing, Interface, Watcher, Xdp, XdpMode, interface, interfaces, with_upper_devices,
    },
    mounts::mount_ends_with_process,
    privileges::Privileges,
    qdiscs::remove_clsact_if_empty,
    routes::{DefaultRoute, Router, default_route_interfaces, default_routes},
    version::KernelVersion,
};
pub(crate) use self::{
    connections::{bound_udp_sockets, held_connections},
    drivers::Offloads,
    essential_peers::sessions,
    interfaces::{matching, with_bond_members},
    load::{CpuCounts, conntrack_fill},
    namespaces::Namespace,
    qdiscs::{egress_filters, has_plain_ingress},
    routes::forwards,
    servers::{Endpoint, UdpSocket, is_own_address, listeners, locate, udp_sockets},
    session::Session,
    sock_diag::{Closable, ServedSocket, closable_sockets, close_sockets, served_sockets},
    tunnel_devices::tunnel_peer,
};

/// The machine's name. It is empty if it cannot be read.
pub fn name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
