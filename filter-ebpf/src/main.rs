//! floodwall's kernel programs. `cargo xtask build-ebpf` compiles them; for any other target this
//! crate is empty, so that the workspace builds on stable Rust.

#![cfg_attr(
    target_arch = "bpf",
    no_std,
    no_main,
    feature(asm_experimental_arch, core_intrinsics, stmt_expr_attributes)
)]
#![cfg_attr(
    target_arch = "bpf",
    expect(internal_features, reason = "this target has no other compare-and-swap"),
    expect(unsafe_code, reason = "packets and maps are raw memory"),
    expect(clippy::inline_always, reason = "a call costs more than most steps of the packet path")
)]

#[cfg(target_arch = "bpf")]
mod answer;
#[cfg(target_arch = "bpf")]
mod buckets;
#[cfg(target_arch = "bpf")]
mod egress;
#[cfg(target_arch = "bpf")]
mod flows;
#[cfg(target_arch = "bpf")]
mod frames;
#[cfg(target_arch = "bpf")]
mod hellos;
#[cfg(target_arch = "bpf")]
mod ingress;
#[cfg(target_arch = "bpf")]
mod ledger;
#[cfg(target_arch = "bpf")]
mod maps;
#[cfg(target_arch = "bpf")]
mod meter;
#[cfg(target_arch = "bpf")]
mod parse;
#[cfg(target_arch = "bpf")]
mod programs;
#[cfg(target_arch = "bpf")]
mod proofs;
#[cfg(target_arch = "bpf")]
mod settings;
#[cfg(target_arch = "bpf")]
mod tallies;
#[cfg(target_arch = "bpf")]
mod word;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
