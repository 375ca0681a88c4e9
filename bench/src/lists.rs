//! How quickly large lists come into force, what they take, and what they cost a packet.

use std::{
    collections::BTreeSet,
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Instant,
};

use anyhow::{Result, ensure};
use floodwall::{lists::Contents, range::AddressRange};
use procfs::process::Process;
use rig::{Agent, Family, Home, Host, Network, Packet};

use crate::{
    contenders::Floodwall,
    footprint::KernelMemory,
    report::{self, Samples, Targets, alternate},
    rotor::{Kind, Rotor},
    workloads::{self, SPOOFED},
};

const SIZES: [usize; 2] = [100_000, 1_000_000];
const FEED: &str = "[[feed]]\nname = \"big\"\naction = \"block\"\nfile = \"feed.txt\"\n";
/// Loading takes seconds, so it gets fewer rounds than a packet does.
const MOST_ROUNDS: usize = 3;

/// Random prefixes that do not overlap, since nftables refuses those: /24 to /32, or /48 to /64.
fn prefixes(family: Family, count: usize, seed: u64) -> Vec<AddressRange> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut networks, mut found) = (BTreeSet::new(), Vec::new());
    while found.len() < count {
        let (network, shortest): (IpAddr, _) = match family {
            Family::V4 => {
                (Ipv4Addr::from_bits(random.u32(11 << 16..198 << 16) << 8).into(), 24..=32)
            }
            Family::V6 => {
                let provider = 0x2400_0000 + random.u128(..4096) * 0x6007;
                (Ipv6Addr::from_bits(provider << 96 | random.u128(..1 << 16) << 80).into(), 48..=64)
            }
        };
        if networks.insert(network) {
            found.extend(format!("{network}/{}", random.u8(shortest)).parse::<AddressRange>());
        }
    }
    found
}

fn lines(prefixes: &[AddressRange], before: &str, after: &str) -> String {
    prefixes.iter().map(|prefix| [before, &prefix.to_string(), after].concat()).collect()
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub fn peak_megabytes(agent: &Agent) -> Result<f64> {
    Ok(Process::new(agent.pid().cast_signed())?.status()?.vmhwm.unwrap_or(0) as f64 * 1024.0 / 1e6)
}

struct Loaded {
    seconds: f64,
    kernel: f64,
    peak: f64,
    /// The seconds that each `block add` then took, sorted.
    additions: Vec<f64>,
}

/// Each round replaces the list with another of its size, which is the harder case for memory.
fn load(family: Family, count: usize, rounds: usize, as_feed: bool) -> Result<Loaded> {
    let (kernel, network) = (KernelMemory::since_now(), Network::default());
    let mut times = Samples::default();
    let home = Home::new(&network.server, if as_feed { FEED } else { "" });
    home.write("feed.txt", "");
    let agent = home.start();
    for round in 0..if as_feed { rounds } else { 1 } {
        home.write("new.txt", &lines(&prefixes(family, count, round as u64), "", "\n"));
        let replaced = agent.log().matches("` is in force").count();
        times.0.push(seconds(|| {
            if as_feed {
                fs::rename(home.path().join("new.txt"), home.path().join("feed.txt")).unwrap();
                rig::eventually("the feed applies", || {
                    agent.log().matches("` is in force").count() > replaced
                });
            } else {
                home.cli("block import new.txt");
            }
        }));
        home.cli("status");
    }
    let add =
        |n: u32| {
            seconds(|| {
                drop(home.cli(&format!(
                    "block add {}",
                    prefixes(family, 1, u64::from(n) + 99)[0].last()
                )));
            })
        };
    let additions =
        Samples((0..if count == SIZES[1] { 1000 } else { 0 }).map(add).collect()).sorted();
    Ok(Loaded {
        seconds: times.median(),
        kernel: kernel.megabytes()?,
        peak: peak_megabytes(&agent)?,
        additions,
    })
}

/// The seconds that `ipset restore` and `nft -f` take.
fn peers(family: Family, count: usize) -> Result<[f64; 2]> {
    let (prefixes, dir) = (prefixes(family, count, 0), tempfile::tempdir()?);
    let [inet, kind] = if family == Family::V4 { ["inet", "ipv4"] } else { ["inet6", "ipv6"] };
    let ipset = format!(
        "create big hash:net family {inet} hashsize {count} maxelem {count}\n{}",
        lines(&prefixes, "add big ", "\n")
    );
    let nft = format!(
        "table inet t {{ set big {{ type {kind}_addr; flags interval; elements = {{\n{}}} }}\n}}\n",
        lines(&prefixes, "", ",\n")
    );
    fs::write(dir.path().join("ipset"), ipset)?;
    fs::write(dir.path().join("nft"), nft)?;
    Ok(["ipset restore -file ipset", "nft -f nft"].map(|command| {
        let host = Host::default();
        seconds(|| drop(host.sh(&format!("cd {}; {command}", dir.path().display()))))
    }))
}

pub fn run(rounds: usize, targets: &mut Targets) -> Result<()> {
    report::heading(
        "Putting random prefixes in force",
        &[
            "List",
            "Seconds",
            "Kernel MB",
            "Agent's peak MB",
            "`ipset restore`",
            "`nft -f`",
            "`block add`, p99 ms",
            "1,000 of them, s",
        ],
    );
    for family in Family::ALL {
        let mut smaller = [0.0; 2];
        for count in SIZES {
            let [ipset, nft] = peers(family, count)?;
            for (way, smaller) in ["feed", "import"].into_iter().zip(&mut smaller) {
                let Loaded { seconds, kernel, peak, additions } =
                    load(family, count, rounds.min(MOST_ROUNDS), way == "feed")?;
                let name = format!("{} {way}, {count}", workloads::name(family));
                let added = additions
                    .get(additions.len() * 99 / 100)
                    .map(|p99| (p99 * 1e3, additions.iter().sum::<f64>()));
                let mut cells = vec![
                    format!("{seconds:.2}"),
                    format!("{kernel:.1}"),
                    format!("{peak:.0}"),
                    format!("{ipset:.2}"),
                    format!("{nft:.2}"),
                ];
                cells.extend(added.map_or([String::new(), String::new()], |(p99, all)| {
                    [format!("{p99:.0}"), format!("{all:.1}")]
                }));
                report::row(&name, &cells);

                if let (Family::V4, Some((p99, all))) = (family, added) {
                    targets.at_most(
                        &format!("{name}: seconds"),
                        seconds,
                        if way == "feed" { 1.0 } else { 3.0 },
                    );
                    targets.at_most(
                        &format!("{name}: times the seconds of 100,000"),
                        seconds / *smaller,
                        12.0,
                    );
                    targets.at_most(&format!("{name}: kernel MB"), kernel, 40.0);
                    targets.at_most(&format!("{name}: the agent's peak MB"), peak, 200.0);
                    targets.at_most(&format!("{name}: p99 ms of an addition"), p99, 50.0);
                    targets.at_most(&format!("{name}: seconds for 1,000 additions"), all, 20.0);
                    if way == "feed" {
                        targets.at_least(
                            &format!("{name}: the faster peer ÷ floodwall"),
                            ipset.min(nft) / seconds,
                            5.0,
                        );
                    }
                }
                *smaller = seconds;
            }
        }
    }
    Ok(())
}

pub fn per_packet(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    report::heading(
        "With a feed in force, ns per packet net of the empty program",
        &["Sources", "100,000", "1,000,000", "Ratio"],
    );
    for family in Family::ALL {
        let (listed, (_, others)) = (prefixes(family, SIZES[1], 0), workloads::addresses(family));
        let mut rotor = Rotor::load(object)?;
        let with_feed = |count: usize| {
            let mut ours = Floodwall::new(
                &format!(
                    "[[rule]]\nname = \"a\"\nports = 9999\nper-source.packets = \"10/s\"\n{FEED}"
                ),
                &[],
            )?;
            ours.policy.feeds[0].contents = Arc::new(Contents::new(&listed[..count]));
            ours.filter.publish(&ours.policy, &[])?;
            anyhow::Ok((ours.ingress()?, ours))
        };
        let (empty, small, large) =
            (rotor.contender("empty", Kind::Xdp)?, with_feed(SIZES[0])?, with_feed(SIZES[1])?);
        let frame = Packet::udp(others[0], 40_000, 9999).sized(64).frame();
        let in_both: Vec<_> = listed[..65_536].iter().map(|it| it.first()).collect();
        for (workload, sources) in [
            ("1,024", &others[..1024]),
            ("1,048,576, spoofed", &others[..SPOOFED]),
            ("65,536 listed", &in_both),
        ] {
            rotor.set_addresses(sources)?;
            let [empty, rest @ ..] = alternate::<3>(rounds, |turn| {
                rotor.time([&empty, &small.0, &large.0][turn], &frame)
            })?;
            let [small, large] = rest.map(|it| it.minus(&empty).median());
            let name = format!("{}, {workload}", workloads::name(family));
            report::row(
                &name,
                &[format!("{small:.0}"), format!("{large:.0}"), format!("{:.1}×", large / small)],
            );
            if family == Family::V4 {
                targets.at_most(
                    &format!("{name}: a million prefixes ÷ 100,000"),
                    large / small,
                    1.5,
                );
            }
        }
        ensure!(
            large.1.filter.stats(&large.1.policy)?.feeds[0].tally.total.dropped.packets > 0,
            "the feed dropped nothing"
        );
    }
    Ok(())
}
