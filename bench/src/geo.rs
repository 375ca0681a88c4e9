//! Compiles a real database of countries, and checks the kernel against the reader's own lookup.

use std::{collections::BTreeMap, fs, net::IpAddr, path::Path, time::Instant};

use anyhow::{Context, Result};
use filter_common::address::Address;
use floodwall::{host::Framing, offline::load_policy};
use maxminddb::{Reader, WithinOptions, path};
use rig::{Family, Packet, address, rule};

use crate::{
    contenders::Floodwall,
    footprint::KernelMemory,
    report::{self, Targets},
};

const SAMPLES: usize = 1_000_000;

pub fn run(file: &Path, seed: u64, targets: &mut Targets) -> Result<()> {
    let reader = Reader::open_readfile(file).with_context(|| file.display().to_string())?;
    let country = |address: IpAddr| {
        let found = reader.lookup(address).ok()?;
        let text = |path: &[_]| found.decode_path::<String>(path).ok().flatten();
        text(&path!["country_code"]).or_else(|| text(&path!["country", "iso_code"]))
    };
    let networks = reader.networks(WithinOptions::default())?.map(|it| it?.network());
    let networks: Vec<_> = networks.collect::<Result<_, _>>()?;
    let mut codes: Vec<_> = networks.iter().filter_map(|it| country(it.ip())).collect();
    codes.sort();
    codes.dedup();

    // The hardest case: each country has a rule of its own.
    let one = |code: &String| rule(code, &format!("from = \"country:{code}\"\naction = \"drop\""));
    let (dir, rules) = (tempfile::tempdir()?, codes.iter().map(one).collect::<String>());
    let (policy, file) = (dir.path().join("policy.toml"), fs::canonicalize(file)?);
    fs::write(
        &policy,
        format!("builtin-rules = false\ngeo.files = {:?}\n{rules}", file.display().to_string()),
    )?;
    let memory = KernelMemory::since_now();
    let mut ours = Floodwall::new("", &[])?;
    let (before, start) = (memory.megabytes()?, Instant::now());
    ours.policy = load_policy(Some(&policy))?.1.policy;
    ours.filter.publish(&ours.policy, &[])?;
    let seconds = start.elapsed().as_secs_f64();
    std::thread::sleep(std::time::Duration::from_secs(1));
    let megabytes = memory.megabytes()?;

    // An edge of a network, the address beyond it, or one within.
    let (mut random, mut expected, mut wrong) =
        (fastrand::Rng::with_seed(seed), BTreeMap::new(), 0);
    for _ in 0..SAMPLES {
        let network = networks[random.usize(..networks.len())];
        let (family, first) = (Family::of(network.ip()), Address::from(network.ip()).to_bits());
        let last = first | !Address::mask(network.prefix().into()).to_bits();
        let choices =
            [first, last, first.wrapping_sub(1), last.wrapping_add(1), random.u128(first..=last)];
        let source = Address::from_bits(choices[random.usize(..5)]).to_ip(family);
        let frame = Packet::udp(source, 1, 2).to(address(family, 1)).frame();
        let code = country(source);
        if ours.filter.passes(Framing::Ethernet, &frame)? == code.is_some() {
            println!("The kernel disagrees on {source}, for which the reader has {code:?}");
            wrong += 1;
        }
        *expected.entry(code).or_insert(0_u64) += 1;
    }
    for rule in ours.filter.stats(&ours.policy)?.rules {
        let counted = rule.tally.total.dropped.packets;
        wrong += counted.abs_diff(expected.get(&Some(rule.name)).copied().unwrap_or(0));
    }

    report::heading(
        "A rule for each country",
        &[
            "Networks",
            "Countries",
            "Seconds",
            "Kernel MB",
            "Of them for the countries",
            "Disagreements in a million",
        ],
    );
    report::row(
        &networks.len().to_string(),
        &[
            codes.len().to_string(),
            format!("{seconds:.2}"),
            format!("{megabytes:.1}"),
            format!("{:.1}", megabytes - before),
            wrong.to_string(),
        ],
    );
    targets.at_most("seconds to compile the countries", seconds, 2.0);
    targets.at_most("kernel memory for the countries, MB", megabytes - before, 40.0);
    targets.at_most("addresses on which the kernel and the reader disagree", wrong as f64, 0.0);
    Ok(())
}
