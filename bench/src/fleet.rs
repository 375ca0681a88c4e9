//! A fleet on three NATS servers with TLS: how soon a block holds everywhere, how soon a new host
//! is ready, and what it all costs a host.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, UdpSocket},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use procfs::process::Process;
use rig::{Agent, Cluster, Family, Home, Host, address, eventually, traffic};

use crate::report::{self, Samples, Targets};

const HOSTS: usize = 10;
const BLOCKS: u32 = 300;
const ENTRIES: u32 = 100_000;
const JOINS: usize = 3;
const IDLE: Duration = Duration::from_secs(20);
const PORT: u16 = 7;
/// The first of the clients' numbers, clear of the cluster's own.
const FIRST_CLIENT: u32 = 1000;
const PROBE_INTERVAL: Duration = Duration::from_millis(2);

/// What has been used so far.
#[derive(Clone, Copy)]
struct Usage {
    agent_cpu_ms: f64,
    nats_cpu_ms: f64,
    /// Both ways on the host's link, to and from the servers.
    kilobytes: f64,
}

fn cpu_ms(pid: u32) -> Result<f64> {
    let threads = Process::new(pid.cast_signed())?.tasks()?.flatten();
    Ok(threads
        .filter_map(|it| it.schedstat().ok())
        .map(|it| it.sum_exec_runtime as f64 / 1e6)
        .sum())
}

fn megabytes(pid: u32) -> Result<f64> {
    Ok(Process::new(pid.cast_signed())?.status()?.vmrss.unwrap_or(0) as f64 * 1024.0 / 1e6)
}

impl Usage {
    fn of(cluster: &Cluster, member: usize, agent: &Agent) -> Result<Self> {
        let counter = cluster.members[member].sh("nft list counter inet tally nats");
        let bytes = counter.split_whitespace().skip_while(|&word| word != "bytes").nth(1);
        Ok(Self {
            agent_cpu_ms: cpu_ms(agent.pid())?,
            nats_cpu_ms: cluster
                .nodes
                .iter()
                .filter_map(rig::Node::pid)
                .map(cpu_ms)
                .sum::<Result<_>>()?,
            kilobytes: bytes.unwrap_or_default().parse::<f64>()? / 1e3,
        })
    }

    /// The servers' time is split among the `hosts` that they served.
    fn row(self, name: &str, before: Self, per: f64, hosts: usize) {
        let cells = [
            self.agent_cpu_ms - before.agent_cpu_ms,
            self.kilobytes - before.kilobytes,
            (self.nats_cpu_ms - before.nats_cpu_ms) / hosts as f64,
        ];
        report::row(name, &cells.map(|it| format!("{:.2}", it / per)));
    }
}

fn meter(host: &Host) {
    host.sh("nft 'add table inet tally; add counter inet tally nats
             add chain inet tally in { type filter hook input priority 0; }
             add chain inet tally out { type filter hook output priority 0; }
             add rule inet tally in tcp sport 4222 counter name nats
             add rule inet tally out tcp dport 4222 counter name nats'");
}

fn is_in_step(home: &Home) -> bool {
    sleep(Duration::from_millis(50));
    let fleet = &home.try_cli("--json status").json()["fleet"];
    fleet["connected"] == true && fleet["unshared_changes"] == 0
}

/// A socket on each member, and whether datagrams still reach it.
struct Listeners(Vec<UdpSocket>);

impl Listeners {
    fn new(members: &[Host]) -> Result<Self> {
        let sockets =
            members.iter().map(|it| traffic::udp_socket(it, traffic::any(Family::V4), PORT));
        let sockets: Vec<_> = sockets.collect();
        sockets.iter().try_for_each(|socket| socket.set_nonblocking(true))?;
        Ok(Self(sockets))
    }

    /// How many of these members a datagram from the client reaches.
    fn reached(&self, client: &UdpSocket, members: std::ops::Range<usize>) -> Result<usize> {
        for member in members.clone() {
            client.send_to(b"probe", (Cluster::member_address(member), PORT))?;
        }
        sleep(PROBE_INTERVAL);
        let drain =
            |socket: &&UdpSocket| std::iter::from_fn(|| socket.recv(&mut [0; 8]).ok()).count() > 0;
        Ok(self.0[members].iter().filter(drain).count())
    }
}

/// The milliseconds from starting the command until no host passes the client's packets.
fn spread(cluster: &Cluster, home: &Home, listeners: &Listeners, client: IpAddr) -> Result<f64> {
    let socket = traffic::udp_socket(&cluster.clients, client, 0);
    eventually("all hosts hear the client", || {
        listeners.reached(&socket, 0..HOSTS).is_ok_and(|it| it == HOSTS)
    });
    let start = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| home.cli(&format!("block add {client} --fleet")));
        let (mut end, mut silent_rounds) = (start, 0);
        // A datagram that is only late starts the count again.
        while silent_rounds < 10 {
            ensure!(start.elapsed() < Duration::from_secs(30), "a block never reached every host");
            silent_rounds =
                if listeners.reached(&socket, 0..HOSTS)? == 0 { silent_rounds + 1 } else { 0 };
            if silent_rounds == 1 {
                end = Instant::now();
            }
        }
        Ok((end - start).as_secs_f64() * 1e3)
    })
}

/// Distinct addresses in no order. The last is a client's, and sorts last as well.
fn entries(last: IpAddr) -> String {
    let scatter =
        |n: u32| Ipv4Addr::from_bits((11 << 24) + n.wrapping_mul(0x9e37_79b1) % (1 << 30));
    (1..ENTRIES)
        .map(|n| scatter(n).to_string())
        .chain([last.to_string()])
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn run(targets: &mut Targets) -> Result<()> {
    let cluster = Cluster::new((HOSTS + JOINS) as u32);
    cluster.start();
    cluster.members.iter().for_each(meter);
    cluster
        .clients
        .add_addresses("eth0", &(FIRST_CLIENT..FIRST_CLIENT + BLOCKS).collect::<Vec<_>>());
    let listeners = Listeners::new(&cluster.members)?;
    let policy = cluster.section(&[0, 1, 2]) + "join-timeout = \"2m\"";
    let homes: Vec<_> = (0..HOSTS + JOINS).map(|n| cluster.home(n, &policy)).collect();
    let mut agents: Vec<_> = homes[..HOSTS].iter().map(Home::start).collect();
    homes[..HOSTS].iter().for_each(|home| eventually("it joins", || is_in_step(home)));

    report::heading(
        "What a fleet costs each host",
        &["", "Agent's CPU ms", "kB to and from NATS", "The three servers' CPU ms"],
    );
    let usage = || Usage::of(&cluster, 0, &agents[0]);
    let start = usage()?;
    sleep(IDLE);
    let rested = usage()?;
    rested.row("An idle second", start, IDLE.as_secs_f64(), HOSTS);
    // The host that is measured makes none of them.
    let block = |n| {
        let client = address(Family::V4, FIRST_CLIENT + n);
        spread(&cluster, &homes[1 + n as usize % (HOSTS - 1)], &listeners, client)
    };
    let delays = Samples((0..BLOCKS).map(block).collect::<Result<_>>()?).sorted();
    usage()?.row("Another host's change", rested, BLOCKS.into(), HOSTS);
    let small = megabytes(agents[0].pid())?;

    agents.truncate(1);
    let blocked = address(Family::V4, 2);
    fs::write(homes[0].path().join("list"), entries(blocked))?;
    let start = Instant::now();
    homes[0].cli("block import list --fleet");
    eventually("the list is shared", || is_in_step(&homes[0]));
    let import = start.elapsed().as_secs_f64();

    let clients =
        [blocked, address(Family::V4, 3)].map(|it| traffic::udp_socket(&cluster.clients, it, 0));
    let (mut joins, mut leaked, mut large) = (Samples::default(), 0, 0.0);
    for (member, home) in homes.iter().enumerate().skip(HOSTS) {
        let before =
            Usage { agent_cpu_ms: 0.0, kilobytes: 0.0, ..Usage::of(&cluster, 0, &agents[0])? };
        let start = Instant::now();
        let agent = home.start();
        eventually("the new host is ready", || home.try_cli("status").code == Some(0));
        joins.0.push(start.elapsed().as_secs_f64());
        for _ in 0..100 {
            leaked += listeners.reached(&clients[0], member..member + 1)?;
        }
        eventually("others are heard", || {
            listeners.reached(&clients[1], member..member + 1).is_ok_and(|it| it == 1)
        });
        ensure!(home.json("status")["lists"]["block"] == ENTRIES + BLOCKS, "entries are missing");
        if member == HOSTS {
            Usage::of(&cluster, member, &agent)?.row(
                "Starting, and joining 100,000 entries",
                before,
                1.0,
                1,
            );
            large = megabytes(agent.pid())?;
        }
    }

    let (p99, slowest_join) = (delays[delays.len() * 99 / 100], joins.largest_magnitude());
    let servers = cluster.nodes.iter().filter_map(rig::Node::pid).map(megabytes);
    report::heading("Speed and size", &["", "Figure"]);
    for (name, figure) in [
        ("A block holds on 10 hosts, median ms", delays[delays.len() / 2]),
        ("The same, p99 ms", p99),
        ("Sharing an import of 100,000, s", import),
        ("A new host is ready, median s", joins.median()),
        ("The same, slowest s", slowest_join),
        ("Agent's MB with 300 entries", small),
        ("Agent's MB with 100,000", large),
        ("A NATS server's MB with 100,000", servers.sum::<Result<f64>>()? / 3.0),
        (
            "The database's MB with 100,000",
            fs::metadata(homes[HOSTS].path().join("floodwall.db"))?.len() as f64 / 1e6,
        ),
    ] {
        report::row(name, &[format!("{figure:.1}")]);
    }
    targets.at_most("fleet: p99 ms until a block holds on 10 hosts", p99, 250.0);
    targets.at_most("fleet: seconds until a new host is ready", slowest_join, 5.0);
    targets.at_most("fleet: blocked packets that a ready host passed", leaked as f64, 0.0);
    Ok(())
}
