//! How soon the agent answers while it has much to do, and what that work takes.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::{Ipv4Addr, TcpListener, TcpStream},
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use floodwall::{bans::Ban, lists::MAX_ENTRIES, store::Store};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use procfs::process::Process;
use rig::{Family, Home, Network, Packet, address, rule, traffic::Wire};

use crate::{
    footprint::percent_of_a_core,
    report::{self, Samples, Targets},
};

const TRIAL: Duration = Duration::from_secs(2);
const SOCKETS: usize = 15_000;
const BANS: u32 = 50_000;

pub fn run(rounds: usize, targets: &mut Targets) -> Result<()> {
    report::heading("The agent under load", &["Figure", "Measured", "Target"]);
    let mut show = |name: &str, figure: f64, target: Option<f64>| {
        report::row(
            name,
            &[format!("{figure:.1}"), target.map_or(String::new(), |it| it.to_string())],
        );
        target.inspect(|&target| targets.at_most(name, figure, target));
    };
    start(rounds, &mut show);
    import(&mut show)?;
    sockets(&mut show)?;
    bans(&mut show)
}

/// Takes a figure's name, its value, and the most that it may be.
type Show<'a> = &'a mut dyn FnMut(&str, f64, Option<f64>);

fn millis<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// Distinct public addresses, scattered so that no two make one range.
fn scattered(n: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits((16 << 24) + 2 * (n.wrapping_mul(0x9e37_79b1) % (1 << 29)))
}

fn start(rounds: usize, show: Show) {
    let network = Network::default();
    let round = |_| {
        let (home, start) = (Home::new(&network.server, ""), Instant::now());
        let _agent = home.start();
        start.elapsed().as_secs_f64() * 1e3
    };
    show(
        "From `run` to the first `status`, ms",
        Samples((0..rounds).map(round).collect()).median(),
        None,
    );
}

/// Tries a policy that lists other addresses, and returns how many ms late its revert is seen.
fn revert_delay(home: &Home) -> f64 {
    home.cli("reload --revert-after 2s");
    let due = Instant::now() + TRIAL;
    thread::sleep(TRIAL / 10 * 9);
    rig::eventually("it is undone", || home.json("status")["policy"]["reverts_at"].is_null());
    due.elapsed().as_secs_f64() * 1e3
}

fn import(show: Show) -> Result<()> {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let agent = home.start();
    let lines = (0..MAX_ENTRIES as u32).map(|n| scattered(n).to_string() + "\n");
    home.write("list", &lines.collect::<String>());
    home.write_policy("block = \"198.18.0.2\"");

    // Trials follow each other without a pause, so one of them runs out in mid-import.
    let (mut statuses, mut delays, mut import) = (Samples::default(), Samples::default(), 0.0);
    let is_importing = AtomicBool::new(true);
    thread::scope(|scope| {
        let importing = scope.spawn(|| import = millis(|| home.cli("block import list")));
        let trials = scope.spawn(|| {
            while is_importing.load(Ordering::Relaxed) {
                delays.0.push(revert_delay(&home));
            }
        });
        while !trials.is_finished() {
            statuses.0.push(millis(|| home.cli("status")));
            is_importing.store(!importing.is_finished(), Ordering::Relaxed);
            thread::sleep(Duration::from_millis(20));
        }
    });
    ensure!(home.json("status")["lists"]["block"] == MAX_ENTRIES, "the import lost entries");
    show("Importing 5,000,000 entries, s", import / 1e3, None);
    show("`status` meanwhile, median ms", statuses.median(), None);
    show("`status` meanwhile, slowest ms", statuses.largest_magnitude(), Some(100.0));
    show("A timed revert meanwhile, most ms late", delays.largest_magnitude(), Some(250.0));
    home.write_policy(&rule("new", "ports = 9\naction = \"drop\""));
    show("Reloading other rules beside them, ms", millis(|| home.cli("reload")), None);

    // This sets the peak of resident memory back to what is resident now.
    fs::write(format!("/proc/{}/clear_refs", agent.pid()), "5")?;
    let peak = || anyhow::Ok(Process::new(agent.pid().cast_signed())?.status()?.vmhwm.unwrap_or(0));
    let (before, start) = (peak()?, Instant::now());
    let mut listing = network.server.spawn(home.command("block list").stdout(Stdio::piped()));
    let lines = listing.stdout.take().map_or(0, |out| BufReader::new(out).lines().count());
    ensure!(listing.wait()?.success() && lines == MAX_ENTRIES + 1, "it listed {lines} lines");
    show("`block list`, s", start.elapsed().as_secs_f64(), None);
    show("`block list --tag nothing`, ms", millis(|| home.cli("block list --tag nothing")), None);
    show("What both add to the agent, MB", (peak()? - before) as f64 * 1024.0 / 1e6, Some(50.0));
    Ok(())
}

fn sockets(show: Show) -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    // Both ends of each connection are on the server.
    let _sockets = network.server.run(|| {
        let listener = TcpListener::bind((address(Family::V4, 1), 443))?;
        let pair = |_| Ok((TcpStream::connect(listener.local_addr()?)?, listener.accept()?));
        anyhow::Ok(((0..SOCKETS / 2).map(pair).collect::<Result<Vec<_>>>()?, listener))
    })?;
    let add = |n| millis(|| home.cli(&format!("block add {}", scattered(n))));
    let times = Samples((0..200).map(add).collect()).sorted();
    show("`block add` beside 15,000 sockets, median ms", times[100], Some(25.0));
    show("The same, 95th percentile", times[190], Some(25.0));
    Ok(())
}

/// The agent starts with the bans in its database, and a new source earns one every 100 ms.
fn bans(show: Show) -> Result<()> {
    let keys = "protocol = \"udp\"\nports = 9\nper-source.packets = \"1/s\"
        ban = { after = 1, within = \"1m\", for = [\"1h\"], spoofable = true }";
    let network = Network::default();
    let home = Home::new(&network.server, &format!("tables.bans = 131072\n{}", rule("bans", keys)));
    let ban = |n| Ban {
        rule: "bans".to_owned(),
        source: std::net::IpAddr::from(scattered(n)).into(),
        until: SystemTime::now() + Duration::from_hours(1),
        offences: 1,
        syns_only: false,
    };
    // Some find their set of the kernel's table full.
    let stored: Vec<_> = (0..BANS + BANS / 25).map(ban).collect();
    Store::open(&home.path().join("floodwall.db"))?.set_bans(&stored)?;
    let (agent, wire) = (home.start(), Wire::new(&network.clients));
    let before = home.listed("ban").len();
    ensure!(before >= BANS as usize, "only {before} bans are in force");

    let busy = percent_of_a_core(agent.pid(), || {
        for n in 0..100 {
            let frame = Packet::udp(address(Family::V4, 10 + n), 1, 9).frame();
            (0..30).for_each(|_| wire.send(&frame));
            thread::sleep(Duration::from_millis(100));
        }
    })?;
    ensure!(home.listed("ban").len() > before + 50, "the new sources were not banned");
    show("50,000 bans and ten more a second, % of a core", busy, Some(3.0));
    Ok(())
}
