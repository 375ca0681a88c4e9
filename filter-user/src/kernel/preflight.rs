//! Whether this process and this kernel can run the filter at all.

use anyhow::{Result, bail, ensure};
use aya::{
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported},
};

use crate::host::{KernelVersion, Privileges};

/// The newest of what the programs call. These came with XDP for frames in several buffers.
const HELPERS: [(BpfHelper, &str); 3] = [
    (BpfHelper::BPF_FUNC_xdp_get_buff_len, "bpf_xdp_get_buff_len"),
    (BpfHelper::BPF_FUNC_xdp_load_bytes, "bpf_xdp_load_bytes"),
    (BpfHelper::BPF_FUNC_xdp_store_bytes, "bpf_xdp_store_bytes"),
];

/// It asks the kernel for features, since distributions add them to kernels with old numbers.
pub fn preflight() -> Result<()> {
    ensure!(
        Privileges::current()?.may_filter(),
        "this needs root (or CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN); run it with sudo"
    );
    // A probe that is refused says nothing of the kernel. Loading the programs then gives the cause.
    let is_missing = |helper| is_helper_supported(ProgramType::Xdp, helper).is_ok_and(|has| !has);
    if let Some((_, name)) = HELPERS.iter().find(|it| is_missing(it.0)) {
        bail!(
            "this is Linux {}, whose XDP has no {name}; upgrade to Linux 6.1 or later",
            KernelVersion::current()?
        );
    }
    Ok(())
}
