//! What else is on an interface's egress hook, and whether that keeps the egress program from
//! seeing the host's flows as their replies will come back.

use anyhow::Result;
use nix::{errno::Errno, libc};

use super::egress::{HANDLE, PRIORITY};
use crate::host::{self, Interface, KernelVersion};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EgressTrouble {
    /// The egress program cannot be attached.
    pub is_fatal: bool,
    pub cause: String,
    pub remedy: String,
}

/// False if the classic filter has been removed, perhaps with its qdisc.
pub(crate) fn has_egress_program(interface: u32) -> Result<bool> {
    Ok(KernelVersion::current()?.has_tcx()
        || host::egress_filters(interface)?.iter().any(|it| it.handle == u32::from(HANDLE)))
}

/// `is_filtered` says whether the egress program should be there already.
pub(crate) fn egress_trouble(
    interface: &Interface,
    is_filtered: bool,
) -> Result<Option<EgressTrouble>> {
    let (name, has_tcx) = (&interface.name, KernelVersion::current()?.has_tcx());
    let trouble = |is_fatal, cause, remedy| Ok(Some(EgressTrouble { is_fatal, cause, remedy }));
    let plain_ingress = host::has_plain_ingress(interface.index)?;
    if plain_ingress && !has_tcx {
        return trouble(
            true,
            "its `ingress` qdisc leaves no place for the egress program".to_owned(),
            format!(
                "run `tc qdisc del dev {name} ingress; tc qdisc add dev {name} clsact`, and add its \
                 filters again with `tc filter add dev {name} ingress`"
            ),
        );
    }
    let mut others =
        if plain_ingress { Vec::new() } else { host::egress_filters(interface.index)? };
    let own = others.iter().position(|it| it.handle == u32::from(HANDLE));
    others.retain(|it| it.handle != u32::from(HANDLE));
    let first = others.first().filter(|it| !has_tcx && it.priority == PRIORITY);
    if let Some(first) = first.filter(|it| own.map_or(it.kind != "bpf", |own| own > 0)) {
        return trouble(
            own.is_none(),
            format!(
                "a `{}` tc filter has egress priority {PRIORITY}, where it keeps the egress program \
                 from seeing the host's own flows",
                first.kind
            ),
            format!(
                "give it a priority of {} or more; `tc filter show dev {name} egress` lists it",
                PRIORITY + 1
            ),
        );
    }
    let links = if has_tcx { tcx_programs(interface.index)? } else { 0 };
    if links <= u32::from(is_filtered) && others.is_empty() {
        return Ok(None);
    }
    trouble(
        false,
        "another tc program sees outgoing packets after floodwall does. If it translates addresses, \
         as Cilium's masquerading does, the replies are not known as the host's own"
            .to_owned(),
        "if it does, add a `pass` rule for the ports that it translates to, or let netfilter do the NAT".to_owned(),
    )
}

/// The number of TCX programs on egress. aya's query also opens each, which the service may not.
#[expect(unsafe_code, reason = "no crate makes this call without opening the programs")]
fn tcx_programs(interface: u32) -> Result<u32> {
    const BPF_PROG_QUERY: libc::c_long = 16;
    const BPF_TCX_EGRESS: u32 = 47;
    /// In `bpf_attr.query`, as 32-bit words.
    const COUNT: usize = 6;
    let mut query = [0_u32; 16];
    (query[0], query[1]) = (interface, BPF_TCX_EGRESS);
    // SAFETY: the kernel reads and writes only the array, since the pointers in it are null.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, &raw mut query, size_of_val(&query))
    })?;
    Ok(query[COUNT])
}
