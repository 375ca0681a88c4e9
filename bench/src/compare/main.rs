//! Compares this checkout with a released commit. `cargo xtask compare` builds and runs it.

#![expect(clippy::duplicate_mod, reason = "`filter.rs` is compiled once for each library")]

mod agent;
mod build;
mod counters;
mod speed;
mod upgrade;

#[path = "."]
mod current {
    use floodwall as library;
    pub mod filter;
}

#[path = "."]
mod released {
    #[cfg(feature = "released")]
    use ::released as library;
    // An ordinary build has only one library, and still checks this program with it.
    #[cfg(not(feature = "released"))]
    use floodwall as library;
    pub mod filter;
}

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask compare")]
enum Part {
    /// Both builds give every frame the same fate, and count it alike
    Counters(counters::Args),
    /// This checkout takes over from a running release under traffic, and outlives its agent
    Upgrade(upgrade::Args),
    /// Nanoseconds per packet, and the time until the agent is ready
    Speed(speed::Args),
}

fn main() -> ExitCode {
    match run(Part::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(part: Part) -> Result<()> {
    ensure!(cfg!(feature = "released"), "there is no release in here; run `cargo xtask compare`");
    // The programs look for sockets, and must find none of this machine's.
    rig::Host::default().run(|| match part {
        Part::Counters(args) => counters::run(&args),
        Part::Upgrade(args) => upgrade::run(&args),
        Part::Speed(args) => speed::run(&args),
    })
}
