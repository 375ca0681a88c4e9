//! Whether this process and this kernel can run the filter at all.

use anyhow::{Result, ensure};

use crate::host::{KernelVersion, Privileges};

pub fn preflight() -> Result<()> {
    let version = KernelVersion::current()?;
    ensure!(
        version.is_supported(),
        "this is Linux {version}, and floodwall needs 6.1 or later; upgrade the kernel"
    );
    ensure!(
        Privileges::current()?.may_filter(),
        "this needs root (or CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN); run it with sudo"
    );
    Ok(())
}
