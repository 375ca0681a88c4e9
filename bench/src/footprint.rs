//! The real agent's memory and idle time, with the built-in policy.

use std::{
    collections::HashSet,
    fs,
    os::fd::{AsFd, AsRawFd},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use aya::{maps::loaded_maps, programs::loaded_programs};
use procfs::process::Process;
use rig::{Home, Network};

use crate::report::{self, Targets};

const IDLE: Duration = Duration::from_secs(10);

pub fn run(targets: &mut Targets) -> Result<()> {
    let kernel = KernelMemory::since_now();
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let agent = home.start();
    home.cli("stats");

    let idle_percent = percent_of_a_core(agent.pid(), || thread::sleep(IDLE))?;
    let status = Process::new(agent.pid().cast_signed())?.status()?;
    let megabytes = |kibibytes: Option<u64>| kibibytes.unwrap_or(0) as f64 * 1024.0 / 1e6;
    let (kernel, resident, peak) =
        (kernel.megabytes()?, megabytes(status.vmrss), megabytes(status.vmhwm));

    report::heading(
        "The agent with the built-in policy",
        &["Kernel memory", "Resident", "Resident at its peak", "Idle, of one core"],
    );
    report::row(
        &format!("{kernel:.1} MB"),
        &[format!("{resident:.1} MB"), format!("{peak:.1} MB"), format!("{idle_percent:.3}%")],
    );
    targets.at_most("kernel memory, MB", kernel, 64.0);
    targets.at_most("resident memory, MB", resident, 20.0);
    targets.at_most("idle time, % of a core", idle_percent, 0.5);
    Ok(())
}

/// How busy a process is while something happens.
pub fn percent_of_a_core(pid: u32, meanwhile: impl FnOnce()) -> Result<f64> {
    let process = Process::new(pid.cast_signed())?;
    let busy = || {
        let threads = process.tasks()?.flatten().flat_map(|it| it.schedstat());
        anyhow::Ok(threads.map(|it| it.sum_exec_runtime).sum::<u64>())
    };
    let (before, start) = (busy()?, Instant::now());
    meanwhile();
    Ok(busy()?.saturating_sub(before) as f64 / start.elapsed().as_nanos() as f64 * 100.0)
}

/// Counts the maps and programs that were not there when it was made.
pub struct KernelMemory {
    maps: HashSet<u32>,
    programs: HashSet<u32>,
}

impl KernelMemory {
    pub fn since_now() -> Self {
        Self {
            maps: loaded_maps().flatten().map(|map| map.id()).collect(),
            programs: loaded_programs().flatten().map(|program| program.id()).collect(),
        }
    }

    pub fn megabytes(&self) -> Result<f64> {
        // A reload may free one between its listing and its opening.
        let mut bytes = 0;
        for map in loaded_maps().flatten().filter(|it| !self.maps.contains(&it.id())) {
            bytes += map.fd().map_or(Ok(0), charged_bytes)?;
        }
        for program in loaded_programs().flatten().filter(|it| !self.programs.contains(&it.id())) {
            bytes += program.fd().map_or(Ok(0), charged_bytes)?;
        }
        Ok(bytes as f64 / 1e6)
    }
}

/// What the kernel says that a map or program takes.
fn charged_bytes(object: impl AsFd) -> Result<u64> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", object.as_fd().as_raw_fd()))?;
    Ok(info
        .lines()
        .find_map(|line| line.strip_prefix("memlock:"))
        .context("no memlock in fdinfo")?
        .trim()
        .parse()?)
}
