//! What this process's capabilities allow.

use anyhow::Result;

const CAP_NET_ADMIN: u32 = 12;
const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
const CAP_BPF: u32 = 39;

#[derive(Clone, Copy, Default)]
pub struct Privileges(u64);

impl Privileges {
    pub fn current() -> Result<Self> {
        Ok(Self(procfs::process::Process::myself()?.status()?.capeff))
    }

    pub fn may_filter(self) -> bool {
        self.has(CAP_NET_ADMIN)
            && (self.has(CAP_SYS_ADMIN) || (self.has(CAP_BPF) && self.has(CAP_PERFMON)))
    }

    pub fn may_mount(self) -> bool {
        self.has(CAP_SYS_ADMIN)
    }

    pub fn may_see_others_sockets(self) -> bool {
        self.has(CAP_SYS_PTRACE)
    }

    fn has(self, capability: u32) -> bool {
        self.0 >> capability & 1 != 0
    }
}
