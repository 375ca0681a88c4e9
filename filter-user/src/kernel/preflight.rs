//! Whether this process and this kernel can run the filter at all.

use anyhow::{Result, ensure};
use aya::util::KernelVersion;

const CAP_NET_ADMIN: u32 = 12;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
const CAP_BPF: u32 = 39;

pub fn preflight() -> Result<()> {
    let version = KernelVersion::current()?;
    ensure!(
        version >= KernelVersion::new(6, 1, 0),
        "this is Linux {version}, and floodwall needs 6.1 or later; upgrade the kernel"
    );
    let effective = procfs::process::Process::myself()?.status()?.capeff;
    let has = |capability: u32| effective >> capability & 1 != 0;
    ensure!(
        has(CAP_NET_ADMIN) && (has(CAP_SYS_ADMIN) || (has(CAP_BPF) && has(CAP_PERFMON))),
        "this needs root (or CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN); run it with sudo"
    );
    Ok(())
}
