//! This checkout's agent takes over from the release's while traffic flows, and is then killed.

use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rig::{
    Family, Home, Host, Network, Packet, address, eventually,
    hello::hello,
    traffic::{self, Background, Echo, PATIENCE, SILENCE, Wire},
};
use serde_json::Value;

use crate::{
    agent::{self, Agent},
    build::Build,
};

#[derive(clap::Args)]
pub struct Args {
    /// Take the filter off between the two agents, which the check must notice
    #[arg(long)]
    leave_gap: bool,
}

/// The numbers of the clients' test addresses.
const WELCOME: u32 = 2;
const NEWCOMER: u32 = 3;
const BLOCKED_BY_POLICY: u32 = 10;
const BLOCKED_BY_COMMAND: u32 = 11;
const BLOCKED_FOR_A_TIME: u32 = 12;
const BANNED: u32 = 13;

const ECHO: u16 = 7;
const DEFENDED: u16 = 8080;
const TLS: u16 = 443;

/// The flood's rate for each source is within the limit, so that only a ban refuses it.
const RULES: &str = r#"
    [[rule]]
    name = "echo"
    protocol = "udp"
    ports = 7
    per-source.packets = "5000/s"
    ban = { after = 100, within = "1m", for = "1h", spoofable = true }

    [[rule]]
    name = "defended"
    protocol = "tcp"
    ports = 8080
    total.connections = "1/s burst 16"

    [[rule]]
    name = "tls"
    protocol = "tcp"
    ports = 443
    hostname = [{ match = "good.example", action = "pass" }, { match = "*", action = "drop" }]
"#;

pub fn run(args: &Args) -> Result<()> {
    for attach in ["native", "generic"] {
        let network = Network::default();
        network.carry_challenges();
        let block = both(BLOCKED_BY_POLICY).map(|it| it.to_string());
        let home =
            Home::new(&network.server, &format!("attach = {attach:?}\nblock = {block:?}\n{RULES}"));
        println!("In {attach} mode:");
        drop(take_over(&network, &home, args)?);
        check_challenge(&network)?;
        check_hostnames(&network)?;
        println!("- With the agent killed, the challenge and the hostname rule still work.");
    }
    Ok(())
}

fn take_over(network: &Network, home: &Home, args: &Args) -> Result<Agent> {
    let cli = |build, arguments: &str| {
        home.output(&mut agent::command(build, home, &format!("--json {arguments}"))).ok().json()
    };
    let entries = |build, list: &str| {
        let listing = cli(build, &format!("{list} list"));
        let entries = listing["entries"].as_array().into_iter().flatten();
        let mut entries: Vec<_> = entries.map(|it| it["address"].to_string()).collect();
        entries.sort();
        entries
    };
    let dropped = |build, reason: &str| {
        let count =
            cli(build, "stats").pointer(&format!("/reasons/{reason}/dropped/packets")).cloned();
        count.as_ref().and_then(Value::as_u64).unwrap_or(0)
    };
    let await_drops = |build| {
        for reason in ["block-list", "banned"] {
            let before = dropped(build, reason);
            eventually("the flood is dropped", || dropped(build, reason) > before + 1000);
        }
    };

    let released = Agent::start(Build::Released, &network.server, home)?;
    for (number, options) in [(BLOCKED_BY_COMMAND, ""), (BLOCKED_FOR_A_TIME, "--for 1h")] {
        let [v4, v6] = both(number);
        cli(Build::Released, &format!("block add {v4} {v6} {options}"));
    }
    let wire = Wire::new(&network.clients);
    eventually("two sources are banned", || {
        for frame in both(BANNED).map(|source| Packet::udp(source, 1, ECHO).frame()) {
            (0..10_000).for_each(|_| wire.send(&frame));
        }
        entries(Build::Released, "ban").len() == 2
    });
    let listed = ["block", "ban"].map(|list| entries(Build::Released, list));
    ensure!(listed[0].len() >= 4, "the release lists only the blocks {:?}", listed[0]);

    // The server opens only now, so all that it gets from these sources has leaked.
    let echo = Echo::new(&network.server, ECHO);
    let unwelcome = [BLOCKED_BY_POLICY, BLOCKED_BY_COMMAND, BLOCKED_FOR_A_TIME, BANNED].map(both);
    let frames = unwelcome.as_flattened().iter().map(|&it| Packet::udp(it, 1, ECHO).frame());
    let frames: Vec<_> = frames.collect();
    let flood = Background::repeat(move |_| {
        frames.iter().for_each(|frame| wire.send(frame));
        thread::sleep(Duration::from_micros(250));
    });
    let lost = Arc::new(AtomicU64::new(0));
    let welcome = welcome_client(&network.clients, lost.clone());

    await_drops(Build::Released);
    let old_program = network.server.xdp_program("eth0");
    released.stop()?;
    if args.leave_gap {
        cli(Build::Released, "detach");
    }
    let current = Agent::start(Build::Current, &network.server, home)?;
    ensure!(network.server.xdp_program("eth0") != old_program, "the old program is still attached");
    await_drops(Build::Current);

    let (rounds, echoed) = (flood.finish(), welcome.finish());
    let leaked = unwelcome.map(|sources| sources.map(|source| echo.received(source)));
    let lost = lost.load(Ordering::Relaxed);
    ensure!(
        leaked == [[0; 2]; 4] && lost == 0,
        "{lost} of {echoed} welcome packets were lost, and of {rounds} from each of {unwelcome:?}, \
         {leaked:?} reached the server"
    );
    ensure!(echoed >= 100, "the welcome client sent only {echoed} packets; use a quieter machine");
    let still_listed = ["block", "ban"].map(|list| entries(Build::Current, list));
    ensure!(
        still_listed == listed,
        "the blocks and bans were {listed:?}, and are {still_listed:?}"
    );
    println!(
        "- None of {rounds} packets from each of 6 blocked and 2 banned sources leaked, and all \
         {echoed} welcome ones came back.\n- The blocks and bans are still listed and in force."
    );
    Ok(current)
}

/// Sends each datagram once, and counts those that do not come back.
fn welcome_client(clients: &Host, lost: Arc<AtomicU64>) -> Background {
    let sockets = both(WELCOME).map(|source| (source, traffic::udp_socket(clients, source, 0)));
    Background::repeat(move |n| {
        let (source, socket) = &sockets[n as usize % 2];
        let came_back = traffic::echoes(socket, server(*source, ECHO), 8, PATIENCE);
        lost.fetch_add((!came_back).into(), Ordering::Relaxed);
        thread::sleep(Duration::from_micros(250));
    })
}

/// Under a forged flood, the server sees few SYNs and a new client gets in by answering.
fn check_challenge(network: &Network) -> Result<()> {
    const FORGED: u32 = 2000;
    let _server = traffic::file_server(&network.server, DEFENDED);
    let segments_before = tcp_counter(&network.server, "InSegs")?;
    // The server has no route to these, so it does not wait for their neighbours.
    let forged = |n: u32| {
        let source = IpAddr::from((0x0a00_0000 | (n & 0xf_ffff)).to_be_bytes());
        Packet::tcp(source, n as u16, DEFENDED, Packet::SYN).numbered(n, 0).frame()
    };
    let wire = Wire::new(&network.clients);
    (0..FORGED).for_each(|n| wire.send(&forged(n)));
    let seen = tcp_counter(&network.server, "InSegs")? - segments_before;
    ensure!((1..100).contains(&seen), "with no agent, the server saw {seen} of {FORGED} SYNs");

    let _flood = wire.flood(move |n| forged(FORGED + n as u32));
    for source in both(NEWCOMER) {
        let resets_before = tcp_counter(&network.clients, "OutRsts")?;
        traffic::connect(&network.clients, source, server(source, DEFENDED), 6 * PATIENCE)
            .with_context(|| format!("with no agent, {source} did not get past the flood"))?;
        let has_answered = tcp_counter(&network.clients, "OutRsts")? > resets_before;
        ensure!(has_answered, "with no agent, {source} was not challenged");
    }
    Ok(())
}

/// The server gets the whole hello for the permitted name, and not for another.
fn check_hostnames(network: &Network) -> Result<()> {
    let listener = network.server.run(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, TLS)))?;
    for source in both(WELCOME) {
        for (name, is_permitted) in [("good.example", true), ("evil.example", false)] {
            let mut client =
                traffic::connect(&network.clients, source, server(source, TLS), PATIENCE)?;
            let (mut accepted, _) = listener.accept()?;
            accepted.set_read_timeout(Some(if is_permitted { PATIENCE } else { SILENCE }))?;
            let mut hello = hello(Some(name.as_bytes()), 1);
            client.write_all(&hello)?;
            let arrived = accepted.read_exact(&mut hello).is_ok();
            let fate = if arrived { "arrived" } else { "was refused" };
            ensure!(arrived == is_permitted, "with no agent, {source}'s hello for {name} {fate}");
        }
    }
    Ok(())
}

/// One of a host's TCP counters, which cover both families.
fn tcp_counter(host: &Host, name: &str) -> Result<u64> {
    let table = host.sh("grep ^Tcp: /proc/net/snmp");
    let (names, values) = table.split_once('\n').unwrap_or_default();
    let column = names.split(' ').zip(values.split_whitespace()).find(|it| it.0 == name);
    Ok(column.with_context(|| format!("/proc/net/snmp has no {name}"))?.1.parse()?)
}

fn both(number: u32) -> [IpAddr; 2] {
    Family::ALL.map(|family| address(family, number))
}

/// The server's address in the family of a source.
fn server(source: IpAddr, port: u16) -> SocketAddr {
    (address(Family::of(source), 1), port).into()
}
