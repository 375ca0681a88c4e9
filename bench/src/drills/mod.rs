//! Drills: real clients and an attack meet a real server, behind no filter, nftables and floodwall.

pub mod clients;
pub mod comparison;
pub mod handshakes;
pub mod held;
pub mod quic;
mod scenarios;
pub mod stage;
pub mod udp;

use std::thread;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rig::Family;

use self::{
    clients::{Flooding, Outcome},
    comparison::Comparison,
    scenarios::{Drill, Goal},
    stage::{Defence, Stage},
};
use crate::{
    report::{self, Targets},
    workloads,
};

/// What one defence made of one drill.
struct Played {
    /// By group.
    outcomes: Vec<Outcome>,
    syns_seen: u64,
    seconds: f64,
    bans: usize,
    /// The share of its rate that the flood kept up.
    flood_pace: f64,
}

pub fn allow_many_files() -> Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?)
}

pub fn prepare(seed: u64) -> Result<()> {
    allow_many_files()?;
    println!("\nThe drills' seed is {seed}");
    Ok(())
}

/// Runs the drills whose names hold `only`.
pub fn run(only: &str, seed: u64, is_quick: bool, targets: &mut Targets) -> Result<()> {
    prepare(seed)?;
    for family in Family::ALL {
        let name = workloads::name(family);
        let drills: Vec<_> =
            scenarios::all().into_iter().filter(|it| it.name.contains(only)).collect();
        if !drills.is_empty() {
            report::heading(
                &format!("{name}: the share served, and its p99 in ms"),
                &["Drill", "Clients", "No filter", "nftables", "floodwall"],
            );
        }
        for drill in &drills {
            let played = Comparison::play(Defence::ALL, is_quick, |it| play(drill, family, it));
            print(drill, &played);
            judge(&format!("{name}, {}", drill.name), drill, &played.ours, targets);
        }
        if handshakes::NAME.contains(only) {
            handshakes::run(family, is_quick, targets)?;
        }
        if held::NAME.contains(only) {
            held::run(family, seed, is_quick, targets);
        }
        udp::run(only, family, seed, is_quick, targets);
    }
    Ok(())
}

fn play(drill: &Drill, family: Family, defence: Defence) -> Played {
    let stage = Stage::new(drill, family);
    let running = stage.defend(drill, defence);
    let prepared: Vec<_> = drill.groups.iter().map(|group| group.prepare(&stage)).collect();

    let (before, start) = (stage.syns_seen(), std::time::Instant::now());
    let flood = drill.flood.map(|flood| flood.start(&stage));
    let outcomes = thread::scope(|scope| {
        let stage = &stage;
        let groups: Vec<_> =
            prepared.into_iter().map(|it| scope.spawn(move || it.run(stage))).collect();
        groups.into_iter().map(|group| group.join().unwrap()).collect()
    });
    let flood_pace = flood.map_or(1.0, Flooding::finish);
    let (syns_seen, seconds) = (stage.syns_seen() - before, start.elapsed().as_secs_f64());
    Played { outcomes, syns_seen, seconds, bans: running.bans(), flood_pace }
}

fn print(drill: &Drill, played: &Comparison<Played>) {
    let mut title = drill.name;
    let mut row = |clients: &str, cell: &dyn Fn(&Played) -> String| {
        let cells = [clients.to_owned()].into_iter().chain(played.cells(cell));
        report::row(std::mem::take(&mut title), &cells.collect::<Vec<_>>());
    };
    for (index, group) in drill.groups.iter().enumerate() {
        row(group.name, &|it| match group.goal {
            Goal::Rate(..) => format!("{:.0}/s", it.outcomes[index].per_second()),
            _ => it.outcomes[index].to_string(),
        });
    }
    if drill.ceiling.is_some() {
        row("SYNs that reach the server", &|it| {
            format!("{:.0}/s", it.syns_seen as f64 / it.seconds)
        });
    }
}

fn judge(name: &str, drill: &Drill, played: &Played, targets: &mut Targets) {
    for (group, outcome) in drill.groups.iter().zip(&played.outcomes) {
        let what = format!("{name}, {}", group.name);
        match group.goal {
            Goal::Share(share) => {
                targets.at_least(&format!("{what}: % served"), outcome.percent(), share);
            }
            Goal::Rate(least, most) => {
                targets.at_least(&format!("{what}: served a second"), outcome.per_second(), least);
                targets.at_most(&format!("{what}: served a second"), outcome.per_second(), most);
            }
            Goal::Report => {}
        }
    }
    if let Some(ceiling) = drill.ceiling {
        // The bucket starts with one second's worth.
        let most = f64::from(ceiling) * (played.seconds + 1.0);
        targets.at_most(&format!("{name}: SYNs seen"), played.syns_seen as f64, most);
    }
    targets.at_least(&format!("{name}: the flood's pace"), played.flood_pace, 0.98);
    targets.at_most(&format!("{name}: bans"), played.bans as f64, 0.0);
}
