//! Crafted frames through the real kernel program, on a clock that the test sets.
//!
//! Tests in a module called `every_kernel` also run on the oldest supported kernel.

mod bans;
mod buffers;
mod captures;
mod challenges;
mod churn;
mod destinations;
mod dns;
mod echoes;
mod examples;
mod fair_shares;
mod feeds;
mod fragments;
mod geo;
mod guests;
mod hellos;
mod limits;
mod lists;
mod loading;
mod matches;
mod nat64;
mod open;
mod parsing;
mod proofs;
mod proxies;
mod reloads;
mod replies;
mod rules;
mod samples;
mod sessions;
mod shedding;
mod stages;
mod subnets;
mod takeover;
mod totals;
mod tunnels;
mod upkeep;
mod why;
mod workloads;

use std::time::Duration;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A filter with one rule, called `web`, for TCP port 80.
fn web(keys: &str) -> rig::Offline {
    rig::Offline::new(&web_rule(keys))
}

fn web_rule(keys: &str) -> String {
    rig::rule("web", &format!("protocol = \"tcp\"\nports = 80\n{keys}"))
}
