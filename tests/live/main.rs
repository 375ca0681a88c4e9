//! The real binary, real sockets and veth links, in namespaces that each test makes.
//!
//! Tests in a module called `every_kernel` also run on the oldest supported kernel.

mod alerts;
mod autopilot;
mod bad_input;
mod bans;
mod built_in;
mod capture;
mod challenges;
mod commands;
mod crowdsec;
mod database;
mod devices;
mod docs;
mod doctor;
mod doctor_forwarding;
mod exports;
mod fail2ban;
mod feeds;
mod feeds_hosts;
mod feeds_https;
mod filtering;
mod fleet;
mod fleet_account;
mod fleet_outages;
mod geo;
mod guard;
mod guests;
mod hostnames;
mod import_slips;
mod incidents;
mod insight;
mod items;
mod leaks;
mod list_files;
mod metrics;
mod odd_hosts;
mod open;
mod own_traffic;
mod reloads;
mod replay;
mod replay_copies;
mod replay_files;
mod replay_formats;
mod replay_suggest;
mod restarts;
mod tc;
mod workers;

use std::net::SocketAddr;

use rig::{
    Family, Network, address,
    traffic::{self, PATIENCE, SILENCE},
};

const ECHO: u16 = 7;

fn server(family: Family, port: u16) -> SocketAddr {
    (address(family, 1), port).into()
}

/// Checks whether a client's datagram is echoed by the server.
#[track_caller]
fn assert_reaches(network: &Network, from: std::net::IpAddr, expected: bool) {
    let socket = traffic::udp_socket(&network.clients, from, 0);
    let echoed = traffic::echoes(
        &socket,
        server(Family::of(from), ECHO),
        8,
        if expected { PATIENCE } else { SILENCE },
    );
    assert_eq!(echoed, expected, "from {from}");
}

/// Client `n` in both families, for a command line.
fn both(n: u32) -> String {
    format!("{} {}", address(Family::V4, n), address(Family::V6, n))
}
