//! Crafted frames through the real kernel program, on a clock that the test sets.
//!
//! Tests in a module called `every_kernel` also run on the oldest supported kernel.

mod captures;
mod fragments;
mod limits;
mod lists;
mod loading;
mod parsing;
mod reloads;
mod replies;
mod rules;
mod upkeep;

use std::time::Duration;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
