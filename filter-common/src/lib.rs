//! What the kernel programs and the agent agree on: map layouts, verdict reasons, and
//! arithmetic that takes the time as an argument.
//!
//! Every map type derives [`bytemuck::Pod`], which rules out hidden padding.

#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]
#![expect(
    clippy::inline_always,
    reason = "a call on the packet path costs more than most of these functions"
)]

pub mod address;
pub mod ban;
pub mod branchless;
pub mod bucket;
pub mod caller;
pub mod challenge;
pub mod defence;
pub mod flow;
pub mod fragment;
pub mod generation;
pub mod hash;
pub mod hello;
pub mod ledger;
pub mod limit;
pub mod lists;
pub mod proof;
pub mod protocol;
pub mod rank;
pub mod sample;
pub mod verdict;

/// The version of everything that is pinned. Raise it when a map's layout or meaning changes:
/// an agent then builds new maps beside the old ones instead of misreading them.
pub const LAYOUT_VERSION: u32 = 4;

/// Starts an array's values on a page, so that a 64-byte value fills exactly one cache line,
/// and lets the agent write them through `mmap`.
pub const BPF_F_MMAPABLE: usize = 1 << 10;
/// Lets the arrays in a map of maps differ in length.
pub const BPF_F_INNER_MAP: usize = 1 << 12;

/// The most interfaces that one agent filters, counting the VLANs and bonds above them.
pub const MAX_INTERFACES: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    /// Catches most changes to a pinned layout. If it fails, raise the version with the sizes.
    #[test]
    fn the_layout_version_goes_with_these_sizes() {
        let sizes = [
            size_of::<generation::Generation>(),
            size_of::<generation::Rule>(),
            size_of::<lists::Class>(),
            size_of::<bucket::Set>(),
            size_of::<flow::Set>(),
            size_of::<flow::Port>(),
            size_of::<hello::Progress>(),
            size_of::<sample::Counter>(),
            fragment::NOTES,
            verdict::COUNTERS,
        ];
        assert_eq!(
            (LAYOUT_VERSION, sizes),
            (4, [12_963_136, 160, 32, 64, 64, 16, 64, 24, 65_536, 16_384])
        );
    }
}
