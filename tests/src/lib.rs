//! The rig that the tests and the benchmark share. It panics where the product would return an
//! error, and it needs root.

mod agent;
mod caller;
pub mod captures;
mod cluster;
pub mod crowd;
mod crowdsec;
pub mod datagrams;
pub mod geo;
pub mod hello;
mod network;
mod offline;
mod packet;
pub mod servers;
pub mod traffic;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use filter_common::address::Family;
pub use floodwall::demo::namespace::Namespace;

pub use self::{
    agent::{Agent, Home, Ran, binary},
    caller::Caller,
    cluster::{Cluster, Node},
    crowdsec::CrowdSec,
    network::{Daemon, Host, Network},
    offline::{Offline, policy},
    packet::{Packet, Tunnel, address, in_subnet, tagged},
};

/// Waits for something that should happen soon. The limit is generous, for emulated machines.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_mins(2);
    while !happened() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Keeps the calling thread on one of the CPUs that it may use, counted from 0.
pub fn pin_to_cpu(nth: usize) {
    use nix::{
        sched::{CpuSet, sched_getaffinity, sched_setaffinity},
        unistd::Pid,
    };
    let allowed = sched_getaffinity(Pid::this()).unwrap();
    let cpus: Vec<_> = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).collect();
    let mut one = CpuSet::new();
    one.set(cpus[nth % cpus.len()]).unwrap();
    sched_setaffinity(Pid::from_raw(0), &one).unwrap();
}

/// A file in the folder of real lists and captures, which is `shared/data` beside the checkout.
pub fn real_data(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data").join(name)
}

/// A `[[rule]]` section.
pub fn rule(name: &str, keys: &str) -> String {
    format!("[[rule]]\nname = \"{name}\"\n{keys}\n")
}
