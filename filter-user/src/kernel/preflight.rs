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
    require_helpers(|helper| is_helper_supported(ProgramType::Xdp, helper).ok())
}

/// `probe` gives `None` if it is refused. That says nothing of the kernel, and loading the programs
/// then gives the cause.
fn require_helpers(probe: impl Fn(BpfHelper) -> Option<bool>) -> Result<()> {
    if let Some((_, name)) = HELPERS.iter().find(|it| probe(it.0) == Some(false)) {
        bail!(
            "this is Linux {}, whose XDP has no {name}; upgrade to Linux 6.1 or later",
            KernelVersion::current()?
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_helper_that_is_known_to_be_missing_is_an_error() {
        let lacks_one = |helper| Some(helper != BpfHelper::BPF_FUNC_xdp_load_bytes);
        let error = require_helpers(lacks_one).unwrap_err().to_string();
        assert!(error.contains("no bpf_xdp_load_bytes; upgrade to Linux 6.1"), "{error}");
        assert!(require_helpers(|_| Some(true)).is_ok() && require_helpers(|_| None).is_ok());
    }
}
