//! Runs the same frames through both builds at the same times, and stops where they differ.

mod addresses;
mod captures;
mod cases;
mod pair;
mod traffic;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use filter_common::verdict::Reason;

use self::{
    captures::Capture,
    cases::Case,
    pair::{Difference, Pair},
};

#[derive(clap::Args)]
pub struct Args {
    /// Use 12 generated policies and 30,000 packets, unless the next two options say otherwise
    #[arg(long)]
    quick: bool,
    /// How many policies to generate [default: 200]
    #[arg(long)]
    policies: Option<u64>,
    /// How many incoming packets to generate for each policy [default: 1000000]
    #[arg(long)]
    packets: Option<u64>,
    /// Picks the policies, the traffic and the hash secret
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run only the policy with this name, such as "dns.toml" or "generated-7"
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
    /// Set this checkout's clock a millisecond ahead now and then, which the comparison must notice
    #[arg(long)]
    skew: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (policies, packets) = if args.quick { (12, 30_000) } else { (200, 1_000_000) };
    let (policies, packets) = (args.policies.unwrap_or(policies), args.packets.unwrap_or(packets));
    let mut cases = cases::all(policies, args.seed)?;
    cases.retain(|case| args.only.as_ref().is_none_or(|name| *name == case.name));
    ensure!(!cases.is_empty(), "no policy has that name; check `--only` and `--policies`");
    let captures = captures::read_all()?;

    let (mut reached, mut differing) = (BTreeMap::<_, u64>::new(), Vec::new());
    for case in &cases {
        match compare(case, &captures, packets, args.skew) {
            Ok(pair) => {
                let reasons = pair.packets_by_reason()?;
                println!(
                    "{}: alike in {} frames, {} reasons",
                    case.name,
                    pair.frames,
                    reasons.len()
                );
                reasons.into_iter().for_each(|(name, n)| *reached.entry(name).or_default() += n);
            }
            Err(error) => {
                println!("\n{case}\n{}, seed {}: {error:#}\n", case.name, args.seed);
                differing.push(case.name.as_str());
            }
        }
    }

    println!("\nPackets by reason, under the policies where the builds agree:");
    reached.iter().for_each(|(name, packets)| println!("{packets:>12} {name}"));
    let missed = Reason::ALL.iter().map(|it| it.name()).filter(|it| !reached.contains_key(*it));
    let missed = missed.collect::<Vec<_>>().join(", ");
    println!("Never reached: {}", if missed.is_empty() { "none" } else { &missed });
    ensure!(
        differing.is_empty(),
        "the builds differ under {}; repeat one with `--only NAME`",
        differing.join(", ")
    );
    println!("The builds agree under all {} policies.", cases.len());
    Ok(())
}

/// Reading the counters is slow, so they are compared only now and then. When the builds differ, a
/// second run compares them after every frame since they last agreed, to find the first.
fn compare(case: &Case, captures: &[Capture], packets: u64, skew: bool) -> Result<Pair> {
    let play = |close_look_from| {
        let mut pair = Pair::open(case, close_look_from, skew)?;
        traffic::play(&mut pair, case.seed, packets)?;
        captures.iter().try_for_each(|capture| capture.play(&mut pair))?;
        pair.compare_counters()?;
        Ok(pair)
    };
    play(u64::MAX).or_else(|error: anyhow::Error| match error.downcast_ref::<Difference>() {
        Some(difference) => {
            play(difference.last_agreed)?;
            Err(error.context("a second run did not differ, so something is left to chance"))
        }
        None => Err(error),
    })
}
