//! The kernel's platform: BPF maps and helpers.

mod frames;
mod maps;
mod settings;
mod sockets;
mod subprogram;
mod word;

use aya_ebpf::helpers::generated::{
    bpf_get_prandom_u32, bpf_get_smp_processor_id, bpf_ktime_get_ns,
};

pub use self::{
    frames::{Tc, Xdp},
    maps::Tables,
    settings::now_ns,
    word::{HalfWord, Word, keep},
};
pub(crate) use self::{
    settings::{logs_drops, takes_samples},
    subprogram::{Argument, Number, subprogram},
    word::unoptimised,
};

pub(crate) fn cpu() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_smp_processor_id() }
}

pub(crate) fn random() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_prandom_u32() }
}

pub(crate) fn monotonic_ns() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}
