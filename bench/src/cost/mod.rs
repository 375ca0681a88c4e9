//! The headline table: what a packet costs beside the baseline, with 100,000 addresses listed and
//! 100,000 sources known.

mod autopilot;
mod rules;

use std::net::IpAddr;

use anyhow::{Result, ensure};
use rig::Family;

use crate::{
    contenders,
    report::{self, Targets, alternate},
    rotor::{Contender, PACKETS, Rotor},
    workloads::{self, SPOOFED},
};

/// One family's table.
struct Table<'a> {
    family: Family,
    listed: &'a [IpAddr],
    forged: &'a [IpAddr],
    known: &'a [IpAddr],
    rotor: Rotor,
    baseline: Contender,
    rounds: usize,
    /// Only the rows whose names hold this are measured.
    only: &'a str,
    targets: &'a mut Targets,
}

struct Row<'a> {
    name: &'a str,
    /// Times cheaper than the baseline.
    target: f64,
    sources: &'a [IpAddr],
    frame: Vec<u8>,
}

pub fn run(object: &[u8], rounds: usize, only: &str, targets: &mut Targets) -> Result<()> {
    for family in Family::ALL {
        let (listed, others) = &workloads::addresses(family);
        let (forged, known) = others.split_at(SPOOFED);
        let mut rotor = Rotor::load(object)?;
        let baseline = contenders::baseline(&mut rotor, listed)?;
        let table =
            &mut Table { family, listed, forged, known, rotor, baseline, rounds, only, targets };
        report::heading(
            &format!("{}, ns per packet net of the empty program", workloads::name(family)),
            &["Workload", "Baseline", "floodwall", "Times cheaper", "Target"],
        );
        crate::on_one_cpu(|| {
            rules::one_limit(table)?;
            rules::forged_at_total(table)?;
            rules::sessions_under_attack(table)
        })?;
        autopilot::protected(table)?;
        autopilot::in_peace(table)?;
    }
    Ok(())
}

impl Table<'_> {
    fn wants(&self, name: &str) -> bool {
        name.contains(self.only)
    }

    /// `count` gives how many of its packets had the verdict that the row is about. `prepare` runs
    /// before each of floodwall's turns.
    fn measure(
        &mut self,
        Row { name, target, sources, frame }: &Row,
        ours: &Contender,
        count: impl FnOnce() -> Result<u64>,
        mut prepare: impl FnMut(&mut Rotor) -> Result<()>,
    ) -> Result<()> {
        let empty = self.rotor.contender("empty", ours.kind)?;
        let baseline = Contender::new(ours.kind, self.baseline.program.try_clone()?);
        let rotor = &mut self.rotor;
        rotor.set_addresses(sources)?;
        let [empty, baseline, own] = alternate(self.rounds, |turn| {
            if turn == 2 {
                prepare(rotor)?;
            }
            rotor.time([&empty, &baseline, ours][turn], frame)
        })?;
        let sent = self.rounds as f64 * 1.5 * f64::from(PACKETS);
        let share = count()? as f64 / sent;
        ensure!(share > 0.9, "{name}: only {share:.2} of the packets had the verdict");

        let [baseline, own] = [baseline, own].map(|it| it.minus(&empty).median());
        let ratio = baseline / own;
        report::row(
            name,
            &[
                format!("{baseline:.0}"),
                format!("{own:.0}"),
                format!("{ratio:.1}×"),
                format!("{target}×"),
            ],
        );
        let what = format!("{}, {name}: times cheaper", workloads::name(self.family));
        self.targets.at_least(&what, ratio, *target);
        Ok(())
    }
}
