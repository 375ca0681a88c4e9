//! Measures floodwall, and prints Markdown tables. See docs/performance.md for the method.

mod autopilot;
mod contenders;
mod cost;
mod defences;
mod drills;
mod egress;
mod feeds;
mod fleet;
mod footprint;
mod geo;
mod gigabit;
mod hostnames;
mod incidents;
mod ingress;
mod latency;
mod lists;
mod matches;
mod sampling;
mod scaling;
mod soak;
mod throughput;

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use floodwall_bench::{policies, report, rotor, workloads};
use rig::Family;

use crate::report::Targets;

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask bench",
    after_help = "The part `virtio`, which is named alone, floods an emulated machine, with no filter, nftables and floodwall."
)]
struct Args {
    /// The benchmark's own kernel programs
    #[arg(long, hide = true)]
    object: PathBuf,
    /// [default: the headline figures, in under ten minutes]
    parts: Vec<Part>,
    /// Run every part, which takes about three hours
    #[arg(long, conflicts_with = "parts")]
    all: bool,
    /// How often each figure is measured; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Run only the drills, and the rows of `cost`, whose names hold this
    #[arg(long, default_value = "", value_name = "TEXT")]
    drill: String,
    /// Picks the drills' addresses and ports [default: at random]
    #[arg(long)]
    seed: Option<u64>,
    /// Run the drills with floodwall alone, in about a third of the time
    #[arg(long)]
    quick: bool,
    /// How long the autopilot sees varied traffic
    #[arg(long, default_value_t = 60)]
    minutes: u32,
    /// A database of countries, without which the part `geo` is skipped
    #[arg(long, value_name = "FILE.mmdb")]
    countries: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// What a packet costs beside the baseline
    Cost,
    /// Nanoseconds per incoming packet, under more policies and beside xdp-filter
    Ingress,
    /// The same for spoofed packets, with every limit and a ban
    Defences,
    /// Real clients beside a full gigabit of forged packets, on a set clock
    Gigabit,
    /// What hostname sections add
    Hostnames,
    /// Rules on lengths, flags and payloads
    Matches,
    /// The time and memory that a database of countries takes
    Geo,
    /// What sampling adds, and how well `top` sees
    Sampling,
    /// Nanoseconds per outgoing packet
    Egress,
    /// TCP over veth in each attach mode
    Throughput,
    /// The agent's memory and idle time
    Footprint,
    /// How soon the agent answers beside a large import, many sockets or many bans
    Latency,
    /// The time and memory that large lists take to load
    Loading,
    /// Endless feeds, and many decisions of CrowdSec
    Feeds,
    /// Nanoseconds per packet with a large list
    Lists,
    /// Real clients served under attack, beside nftables
    Drills,
    /// Real clients served under attack, with no policy
    Autopilot,
    /// Loads and troubles for which the autopilot must do nothing
    Harmless,
    /// What the autopilot adds to a packet and to the agent
    AutopilotCost,
    /// How well incidents describe five kinds of flood
    Incidents,
    /// Two CPUs beside one
    Scaling,
    /// Twenty minutes of floods and changes
    Soak,
    /// How soon changes reach a fleet, and what it costs each host
    Fleet,
}

const HEADLINE: [Part; 3] = [Part::Autopilot, Part::Cost, Part::Footprint];
const HEADLINE_DRILLS: [&str; 2] = ["Junk at a game", "300 bots that"];

fn main() -> Result<ExitCode> {
    let Args { object, parts, all, rounds, drill, seed, quick, minutes, countries } = Args::parse();
    let (object, rounds) = (fs::read(object)?, usize::from(rounds));
    let cpus = <procfs::CpuInfo as procfs::Current>::current()?;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    println!(
        "{} × {}, Linux {}",
        cpus.num_cores(),
        cpus.model_name(0).unwrap_or("CPU"),
        kernel.trim()
    );

    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let mut targets = Targets::default();
    let is_headline = parts.is_empty() && !all;
    let chosen = match () {
        () if all => Part::value_variants(),
        () if is_headline => &HEADLINE,
        () => &parts,
    };
    for part in chosen {
        match part {
            Part::Ingress => on_one_cpu(|| ingress::run(&object, rounds, &mut targets)),
            Part::Defences => on_one_cpu(|| defences::run(&object, rounds, &mut targets)),
            Part::Cost => cost::run(&object, rounds, &drill, &mut targets),
            Part::Gigabit => on_one_cpu(|| gigabit::run(&object, seed, &mut targets)),
            Part::Hostnames => on_one_cpu(|| hostnames::run(&object, rounds, &mut targets)),
            Part::Matches => on_one_cpu(|| matches::run(&object, rounds, &mut targets)),
            Part::Geo => {
                let Some(file) = &countries else {
                    println!("\nThe part `geo` is skipped, since --countries names no database");
                    continue;
                };
                on_one_cpu(|| geo::run(file, seed, &mut targets))
            }
            Part::Sampling => on_one_cpu(|| sampling::cost(&object, rounds, &mut targets))
                .and_then(|()| sampling::top(&mut targets)),
            Part::Scaling => {
                rig::Host::default().run(|| scaling::run(&object, rounds, &mut targets))
            }
            Part::Soak => soak::run(&mut targets),
            Part::Loading => lists::run(rounds, &mut targets),
            Part::Feeds => feeds::run(&mut targets),
            Part::Lists => on_one_cpu(|| lists::per_packet(&object, rounds, &mut targets)),
            Part::Drills => drills::run(&drill, seed, quick, &mut targets),
            Part::Autopilot if is_headline => HEADLINE_DRILLS.iter().try_for_each(|drill| {
                autopilot::run(drill, &[Family::V4], seed, true, &mut targets)
            }),
            Part::Autopilot => autopilot::run(&drill, &Family::ALL, seed, quick, &mut targets),
            Part::Harmless => autopilot::harmless(&drill, seed, minutes, &mut targets),
            Part::AutopilotCost => autopilot::cost(&object, rounds, &mut targets),
            Part::Incidents => incidents::run(seed, &mut targets),
            Part::Egress => on_one_cpu(|| egress::run(&object, rounds, &mut targets)),
            Part::Throughput => throughput::run(&object, rounds, &mut targets),
            Part::Fleet => fleet::run(&mut targets),
            Part::Latency => latency::run(rounds, &mut targets),
            Part::Footprint => footprint::run(&mut targets),
        }?;
    }
    Ok(if targets.print() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// In a namespace of its own, so that no socket of this machine is found by chance.
fn on_one_cpu(measure: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    rig::Host::default().run(|| {
        rig::pin_to_cpu(1);
        measure()
    })
}
