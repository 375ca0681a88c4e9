//! What the kernel programs and the agent agree on: map layouts, verdict reasons, and
//! arithmetic that takes the time as an argument.
//!
//! Every map type derives [`bytemuck::Pod`], which rules out hidden padding.

#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

pub mod address;
pub mod application;
pub mod ban;
pub mod branchless;
pub mod bucket;
pub mod capture;
pub mod challenge;
pub mod churn;
pub mod defence;
pub mod destination;
pub mod dns;
pub mod flow;
pub mod fragment;
pub mod generation;
pub mod hash;
pub mod hello;
pub mod invalid;
pub mod limit;
pub mod lists;
pub mod nat64;
pub mod open;
pub mod payload;
pub mod proof;
pub mod protocol;
pub mod rank;
pub mod resemblance;
pub mod sample;
pub mod service;
pub mod session;
pub mod summary;
pub mod table;
pub mod timing;
pub mod usage;
pub mod verdict;

/// Starts an array's values on a page, so that a 64-byte value fills exactly one cache line,
/// and lets the agent write them through `mmap`.
pub const BPF_F_MMAPABLE: usize = 1 << 10;
/// Lets the arrays in a map of maps differ in length.
pub const BPF_F_INNER_MAP: usize = 1 << 12;

/// The most interfaces that one agent filters, counting the VLANs and bonds above them.
pub const MAX_INTERFACES: usize = 4096;
