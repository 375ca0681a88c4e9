//! How much more two CPUs filter than one.

use std::{sync::Barrier, thread};

use anyhow::Result;
use rig::{Family, Packet, rule};

use crate::{
    contenders::Floodwall,
    report::{self, Targets, alternate},
    rotor::{Contender, Kind, Rotor},
    workloads::{self, SPOOFED},
};

pub fn run(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    let (listed, others) = workloads::addresses(Family::V4);
    let limited = |limit: &str| {
        Floodwall::new(
            &rule("all", &format!("ports = 9\nper-source.packets = \"{limit}\"")),
            &listed,
        )?
        .into_ingress()
    };
    let mut rotors = [Rotor::load(object)?, Rotor::load(object)?];
    let (empty, tight, loose) =
        (rotors[0].contender("empty", Kind::Xdp)?, limited("10/s")?, limited("100000000/s")?);
    let shared = Floodwall::new(&rule("all", "ports = 9\ntotal.packets = \"20000/s\""), &listed)?
        .into_ingress()?;
    let frame = Packet::udp(others[0], 40_000, 9).sized(64).frame();

    report::heading(
        "IPv4, millions of packets a second, with the test run's own cost",
        &["Sources of each CPU", "One CPU", "Two", "Ratio"],
    );
    for (name, contender, count, are_disjoint, target) in [
        ("The empty program", &empty, 1, true, None),
        ("Its own flooder", &tight, 1, true, Some(1.6)),
        ("Its own 1,024", &tight, 1024, true, Some(1.6)),
        ("Its own 524,288, spoofed", &tight, SPOOFED / 2, true, Some(1.6)),
        ("Its own 524,288, refused by one total", &shared, SPOOFED / 2, true, Some(1.7)),
        ("The same flooder", &tight, 1, false, None),
        ("The same source, always admitted", &loose, 1, false, None),
    ] {
        for (rotor, start) in rotors.iter_mut().zip([0, if are_disjoint { count } else { 0 }]) {
            rotor.set_addresses(&others[start..][..count])?;
        }
        let [one, two] = alternate(rounds, |which| rate(&mut rotors[..=which], contender, &frame))?;
        let ratio = two.over(&one).median();
        report::row(
            name,
            &[
                format!("{:.1}", one.median()),
                format!("{:.1}", two.median()),
                format!("{ratio:.2}×"),
            ],
        );
        if let Some(target) = target {
            targets.at_least(&format!("{name}: two CPUs ÷ one"), ratio, target);
        }
    }
    Ok(())
}

/// Runs each rotor on a CPU of its own, all at once. The slowest sets the time.
fn rate(rotors: &mut [Rotor], contender: &Contender, frame: &[u8]) -> Result<f64> {
    let (cpus, start) = (rotors.len(), &Barrier::new(rotors.len()));
    let times: Result<Vec<_>> = thread::scope(|scope| {
        let run = |(cpu, rotor): (usize, &'_ mut Rotor)| {
            rig::pin_to_cpu(cpu);
            start.wait();
            rotor.time(contender, frame)
        };
        let threads: Vec<_> =
            rotors.iter_mut().enumerate().map(|it| scope.spawn(move || run(it))).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    });
    Ok(cpus as f64 * 1000.0 / times?.into_iter().fold(0.0, f64::max))
}
