//! Every decision on a packet. The kernel programs run this code over BPF maps; `floodwall why` and
//! the tests of races run it over memory.
//!
//! Imports point down this list:
//!
//! - `dry_run`: runs the stages on the host, over a copy of the tables.
//! - [`stages`], [`egress`]: one module for each kernel program.
//! - `steps`: the parts that stages are made of, such as the lists, the rules and counting.
//! - [`tables`]: one module for each kind of state that packets share.
//! - [`platform`]: frames, tables and atomics, as the kernel or the host provides them.
//! - [`parse`]: from a frame to a packet's fields.
//!
//! In the kernel everything is inlined, except what `subprogram!` defines.

#![cfg_attr(
    target_arch = "bpf",
    no_std,
    feature(asm_experimental_arch, core_intrinsics),
    expect(internal_features, reason = "this target has no other compare-and-swap")
)]

#[cfg(not(target_arch = "bpf"))]
pub mod dry_run;
pub mod egress;
pub mod parse;
pub mod platform;
#[cfg(test)]
mod races;
pub mod stages;
mod steps;
pub mod tables;
