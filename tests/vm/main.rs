//! The package on Debian 12, in an emulated machine. `cargo xtask test-vm` builds what this needs.
//!
//! The checks share one machine, since booting it takes long, and each sets up what it relies on.

mod autopilot;
mod devices;
mod flood;
mod machine;
mod package;
mod server;
mod service;

use std::{env, panic, path::Path, process::ExitCode, time::Instant};

use crate::{machine::Machine, server::Server};

type Check = (&'static str, fn(&Server));

macro_rules! checks {
    ($($check:path),* $(,)?) => { &[$((stringify!($check), $check)),*] };
}

const CHECKS: &[Check] = checks![
    package::installing_starts_nothing,
    package::the_demo_runs,
    service::the_sandbox_is_tight,
    service::the_sandbox_lets_metrics_alerts_and_a_fleet_through,
    service::a_start_protects_and_a_stop_detaches,
    service::a_reload_leaves_no_gap,
    service::a_restart_leaves_no_gap,
    service::a_crash_leaves_no_gap,
    service::a_watchdog_kill_leaves_no_gap,
    service::a_start_that_times_out_leaves_no_gap,
    package::an_upgrade_leaves_no_gap,
    service::a_stop_after_a_crash_detaches,
    service::a_detach_is_not_undone,
    service::other_services_are_not_held_up_for_long,
    service::it_is_ready_once_a_needed_feed_has_come,
    service::the_guard_sees_ssh_sessions,
    devices::virtio,
    devices::virtio_carries_challenges,
    devices::doctor_foresees_generic_mode,
    devices::vlan,
    devices::bond_through_a_fail_over,
    devices::wireguard,
    devices::tunnels,
    autopilot::forged_syns_fill_conntrack,
    autopilot::a_flood_at_closed_ports_takes_the_cpu,
    service::a_reboot_protects_before_other_services,
    package::purging_leaves_nothing,
];

/// These run only by their whole names.
const MEASUREMENTS: &[Check] = checks![flood::highest_rates];

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [machine, package, upgrade, only @ ..] = &arguments[..] else {
        eprintln!("usage: vm MACHINE_DIR PACKAGE NEWER_PACKAGE [NAME…]; see `cargo xtask test-vm`");
        return ExitCode::from(2);
    };
    let is_wanted = |name: &str| only.is_empty() || only.iter().any(|part| name.contains(part));
    let measurements = MEASUREMENTS.iter().filter(|(name, _)| only.iter().any(|it| it == name));
    let checks: Vec<_> =
        CHECKS.iter().filter(|(name, _)| is_wanted(name)).chain(measurements).collect();
    if checks.is_empty() {
        eprintln!("no check's name holds {}", only.join(" or "));
        return ExitCode::from(2);
    }

    let server = Server::new(Machine::boot(Path::new(machine)), package.as_ref(), upgrade.as_ref());
    print!("{}", server.sh("uname -sr; systemctl --version | head -1"));
    let failed: Vec<_> = checks.iter().filter(|check| !passes(&server, check)).collect();
    println!("{} passed, {} failed", checks.len() - failed.len(), failed.len());
    failed.iter().for_each(|(name, _)| println!("failed: {name}"));
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn passes(server: &Server, (name, check): &Check) -> bool {
    println!("{name}");
    let start = Instant::now();
    let passed = panic::catch_unwind(panic::AssertUnwindSafe(|| check(server))).is_ok();
    if !passed {
        println!("{}", server.try_sh("journalctl --unit 'floodwall*' --lines 20").stdout);
    }
    println!("  {} in {} s", if passed { "ok" } else { "FAILED" }, start.elapsed().as_secs());
    passed
}
