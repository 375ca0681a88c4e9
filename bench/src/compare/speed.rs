//! Times both builds in alternating rounds, on the benchmark's workloads.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use floodwall_bench::{
    policies::{HIGH, LOW, NO_CAP, PORT, SECTIONS, WEB, everything, one_each, rules},
    report::{self, Targets, alternate},
    rotor::{Contender, Kind, Rotor},
    workloads::{self, SPOOFED},
};
use rig::{Family, Home, Network, Packet, hello::hello, rule};

use crate::{
    agent::Agent,
    build::{Build, Filter, Setup},
};

const MOST_PERCENT_MORE_FOR_PLAIN: f64 = 5.0;
const MOST_NS_MORE_FOR_DEFENCE: f64 = 15.0;
const MOST_SHARE_OF_TIME_TO_READY: f64 = 0.5;

/// Many short turns follow the machine's changes of speed more closely than a few long ones.
const PACKETS_PER_TURN: u32 = 1 << 17;
const STARTS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// The benchmark's own kernel programs
    #[arg(long, hide = true)]
    object: PathBuf,
    /// Measure only the rows whose names hold all of these, such as "IPv4 plain" or "ready"
    words: Vec<String>,
    /// How often each cost per packet is measured
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

impl Args {
    fn selects(&self, name: &str) -> bool {
        self.words.iter().all(|word| name.contains(word))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    Plain,
    Defence,
    Hostnames,
}

#[derive(Clone, Copy)]
enum Sources {
    Unlisted(usize),
    Listed(usize),
}

struct Workload {
    group: Group,
    name: String,
    policy: String,
    sources: Sources,
    packet: Packet,
}

pub fn run(args: &Args) -> Result<()> {
    let mut targets = Targets::default();
    let rows = time_to_ready(args, &mut targets)? + per_packet(args, &mut targets)?;
    ensure!(rows > 0, "no row's name holds all of {:?}; give fewer words", args.words);
    ensure!(targets.print(), "this checkout is slower than its targets allow");
    Ok(())
}

/// Returns how many rows it measured.
fn time_to_ready(args: &Args, targets: &mut Targets) -> Result<usize> {
    let mut rows = vec![
        ("ready, built-in policy", String::new()),
        ("ready, web-server.toml", fs::read_to_string("examples/web-server.toml")?),
    ];
    rows.retain(|(name, _)| args.selects(name));
    if !rows.is_empty() {
        let columns = ["Policy", "Release", "This checkout", "Ratio"];
        report::heading("Milliseconds from the agent's start until it is ready", &columns);
    }
    for (name, policy) in &rows {
        let [released, current] = alternate(STARTS, |which| {
            let network = Network::default();
            let home = Home::new(&network.server, policy);
            let agent = Agent::start(Build::BOTH[which], &network.server, &home)?;
            Ok(agent.ready_after.as_secs_f64() * 1000.0)
        })?;
        let ratio = current.over(&released).median();
        let [released, current] = [released, current].map(|it| format!("{:.0}", it.median()));
        report::row(name, &[released, current, format!("{ratio:.2}")]);
        targets.at_most(&format!("{name}: ratio"), ratio, MOST_SHARE_OF_TIME_TO_READY);
    }
    Ok(rows.len())
}

/// Returns how many rows it measured.
fn per_packet(args: &Args, targets: &mut Targets) -> Result<usize> {
    rig::pin_to_cpu(1);
    let names: Vec<_> = (0..1000).map(|n| format!("*.shop{n}.example")).collect();
    let mut rows = 0;
    for family in Family::ALL {
        let mut selected = workloads(family);
        selected.retain(|it| args.selects(&it.name));
        if selected.is_empty() {
            continue;
        }
        rows += selected.len();
        let (listed, others) = workloads::addresses(family);
        let mut rotor = Rotor::load(&fs::read(&args.object)?)?;
        report::heading(
            "Nanoseconds per packet, net of the empty program",
            &["Workload", "Release", "This checkout", "More", "Spread", "More, %"],
        );
        for alike in selected.chunk_by(|a, b| a.policy == b.policy) {
            let policy = &alike[0].policy;
            let setup = Setup { policy, blocked: &listed, names: &names, ..Setup::default() };
            // They must outlive the measurement, since a filter's tail calls end with it.
            let filters = [Build::Released.open(&setup)?, Build::Current.open(&setup)?];
            for workload in alike {
                rotor.set_addresses(match workload.sources {
                    Sources::Unlisted(count) => &others[..count],
                    Sources::Listed(count) => &listed[..count],
                })?;
                measure(&mut rotor, &filters, workload, args.rounds.into(), targets)?;
            }
        }
    }
    Ok(rows)
}

fn measure(
    rotor: &mut Rotor,
    [released, current]: &[Box<dyn Filter>; 2],
    Workload { group, name, packet, .. }: &Workload,
    rounds: usize,
    targets: &mut Targets,
) -> Result<()> {
    let kind = if *group == Group::Defence { Kind::RestoringXdp } else { Kind::Xdp };
    let contenders = [
        rotor.contender("empty", kind)?,
        Contender::new(kind, released.ingress()?),
        Contender::new(kind, current.ingress()?),
    ];
    let frame = packet.frame();
    let [empty, released, current] =
        alternate(rounds, |which| rotor.time_over(PACKETS_PER_TURN, &contenders[which], &frame))?;

    // The kernel reports whole nanoseconds, so a median would be too coarse for the cheapest rows.
    let mean = |samples: &[f64]| samples.iter().sum::<f64>() / samples.len() as f64;
    let differences = current.minus(&released).middle_half();
    let (more, spread) = (mean(&differences), differences[differences.len() - 1] - differences[0]);
    let [released, current] = [released, current].map(|it| mean(&it.minus(&empty).middle_half()));
    let percent = more / released * 100.0;
    report::row(name, &[released, current, more, spread, percent].map(|it| format!("{it:.1}")));
    if *group == Group::Plain {
        targets.at_most(&format!("{name}: % more"), percent, MOST_PERCENT_MORE_FOR_PLAIN);
    } else {
        targets.at_most(&format!("{name}: ns more"), more, MOST_NS_MORE_FOR_DEFENCE);
    }
    Ok(())
}

fn workloads(family: Family) -> Vec<Workload> {
    use Sources::{Listed, Unlisted};

    let mut all = Vec::new();
    let mut add = |group, name: &str, policy: &str, sources, packet: &Packet| {
        let label = match group {
            Group::Plain => "plain",
            Group::Defence => "defence",
            Group::Hostnames => "hostnames",
        };
        let name = format!("{} {label}: {name}", workloads::name(family));
        let policy = format!("builtin-rules = {}\n{policy}", policy.is_empty());
        all.push(Workload { group, name, policy, sources, packet: packet.clone() });
    };
    let source = rig::address(family, 2);
    let udp = |port| Packet::udp(source, 40_000, port).sized(64);
    let tcp = |port, flags| Packet::tcp(source, 40_000, port, flags);
    let [syn, ack] = [Packet::SYN, Packet::ACK].map(|flags| tcp(PORT, flags).sized(64));
    let (udp, other_udp, spoofed) = (udp(PORT), udp(PORT - 1), Unlisted(SPOOFED));

    let (one_limit, built_in) = (rules(1), "");
    for (name, policy, sources, packet) in [
        ("1 source", &*one_limit, Unlisted(1), &udp),
        ("1,024 sources", &one_limit, Unlisted(1024), &udp),
        ("65,536 sources", &one_limit, Unlisted(65_536), &udp),
        ("spoofed UDP", &one_limit, spoofed, &udp),
        ("spoofed SYNs", &one_limit, spoofed, &syn),
        ("65,536 listed", &one_limit, Listed(65_536), &udp),
        ("built-in, 1,024 sources of ACKs", built_in, Unlisted(1024), &ack),
        ("built-in, spoofed SYNs", built_in, spoofed, &syn),
        ("beside a defence, spoofed UDP", &everything(LOW), spoofed, &other_udp),
    ] {
        add(Group::Plain, name, policy, sources, packet);
    }

    for (name, packet, measure, total, cap) in [
        ("UDP over the total", &udp, "packets", LOW, ""),
        ("ACKs over the total", &ack, "packets", LOW, ""),
        ("SYNs over the total", &syn, "connections", LOW, ""),
        ("SYNs challenged", &syn, "connections", LOW, NO_CAP),
        ("UDP admitted", &udp, "packets", HIGH, ""),
        ("SYNs admitted", &syn, "connections", HIGH, ""),
    ] {
        for (limits, rules) in [("three", one_each(measure, total)), ("nine", everything(total))] {
            let name = format!("{name}, {limits} limits");
            add(Group::Defence, &name, &format!("{cap}{rules}"), spoofed, packet);
        }
    }

    let web = rule("web", &format!("{WEB}\n{SECTIONS}"));
    let greeting = tcp(443, Packet::SYN).carrying(hello(Some(b"www.shop7.example"), 1));
    for (name, sources, packet) in [
        ("data, 1 source", Unlisted(1), &tcp(443, Packet::ACK).sized(1400)),
        ("data", Unlisted(65_536), &tcp(443, Packet::ACK).sized(1400)),
        ("bare ACKs", Unlisted(65_536), &tcp(443, Packet::ACK)),
        ("SYNs", Unlisted(65_536), &tcp(443, Packet::SYN)),
        ("SYNs with a hello", spoofed, &greeting),
    ] {
        add(Group::Hostnames, name, &web, sources, packet);
    }
    all
}
