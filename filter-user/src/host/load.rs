//! How near the host as a whole is to its limits.

use std::fs;

use procfs::{CurrentSI, KernelStats};

/// The entries in connection tracking's table, and its size. `None` if there is no such table.
pub(crate) fn conntrack_fill() -> Option<[f64; 2]> {
    let read = |name| {
        fs::read_to_string(format!("/proc/sys/net/netfilter/nf_conntrack_{name}"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    Some([read("count")?, read("max").filter(|&it| it > 0.0)?])
}

/// Counts since boot.
pub(crate) struct CpuCounts {
    /// For each CPU: its time in interrupts, and all its time.
    times: Vec<[u64; 2]>,
    /// The packets that have entered the network stack, in all namespaces.
    packets: u32,
}

impl CpuCounts {
    pub fn read() -> Option<Self> {
        let times = KernelStats::current().ok()?.cpu_time.into_iter().map(|it| {
            let interrupts = it.softirq.unwrap_or(0) + it.irq.unwrap_or(0);
            [
                interrupts,
                interrupts + it.user + it.nice + it.system + it.idle + it.iowait.unwrap_or(0),
            ]
        });
        // Only the first namespace has this file on older kernels, and process 1 is usually in it.
        let by_cpu = fs::read_to_string("/proc/1/net/softnet_stat").ok()?;
        let packets =
            by_cpu.lines().filter_map(|it| u32::from_str_radix(it.split(' ').next()?, 16).ok());
        Some(Self { times: times.collect(), packets: packets.fold(0, u32::wrapping_add) })
    }

    /// The largest share that interrupts have had of any CPU, and the packets that were handled.
    pub fn since(&self, earlier: &Self) -> (f64, f64) {
        let share = |(now, then): (&[u64; 2], &[u64; 2])| {
            now[0].saturating_sub(then[0]) as f64 / now[1].saturating_sub(then[1]).max(1) as f64
        };
        let busiest = self.times.iter().zip(&earlier.times).map(share).fold(0.0, f64::max);
        (busiest, self.packets.wrapping_sub(earlier.packets).into())
    }
}
