//! The entry points of floodwall's kernel programs, whose work is in `filter-engine`.
//! `cargo xtask build-ebpf` compiles them; for any other target this crate is empty, so that the
//! workspace builds on stable Rust.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[cfg(target_arch = "bpf")]
mod programs;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
