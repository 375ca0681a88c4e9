//! What the benchmark shares with the comparison of two builds.

pub mod policies;
pub mod report;
pub mod rotor;
pub mod workloads;
