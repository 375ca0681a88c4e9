//! Twenty minutes of floods, reloads, feed swaps and restarts, with real clients throughout.

mod game;

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::Signal;
use procfs::{FromRead, process::Process};
use rig::{
    Agent, Family, Home, Network, Packet, address,
    hello::{TlsServer, greet, hello},
    traffic::{self, Background, Wire},
};

use crate::{
    drills::stage::{client, forged, network_of_many_clients},
    footprint::KernelMemory,
    report::{self, Targets},
};

/// Each is one agent's life.
const LIVES: u32 = 4;
const LIFE: Duration = Duration::from_mins(5);
const PATIENCE: Duration = Duration::from_secs(5);
const FILES: u16 = 7000;

/// Each version has a rule that the one before has not.
fn policy(version: u32) -> String {
    format!(
        "metrics.listen = \"127.0.0.1:9559\"
         feed = [{{ name = \"bad\", action = \"block\", file = \"feed\" }}]
         [[rule]]
         name = \"web\"
         protocol = \"tcp\"
         per-source.connections = \"100/s\"
         total = {{ connections = \"{}/s\", handshakes = \"200/s\" }}
         ban = {{ after = 100, within = \"10s\", for = \"1m\" }}
         hostname = [{{ match = \"*.example\", each.handshakes = \"50/s\" }}]
         [[rule]]
         name = \"udp {version}\"
         ports = [9, 443]
         action = \"drop\"",
        300 + version % 2
    )
}

fn swap_feed(home: &Home, version: u32) {
    let line = |n: u32| format!("{}\n", forged(Family::V4, version * 1000 + n));
    home.write("feed.new", &(0..50_000).map(line).collect::<String>());
    fs::rename(home.path().join("feed.new"), home.path().join("feed")).unwrap();
}

pub fn run(targets: &mut Targets) -> Result<()> {
    let (kernel, network) = (KernelMemory::since_now(), network_of_many_clients());
    let _tls = TlsServer::start(&network.server, "ec -pkeyopt ec_paramgen_curve:P-256");
    let _files = traffic::file_server(&network.server, FILES);
    let home = Home::new(&network.server, &policy(0));
    swap_feed(&home, 0);
    let mut agent = home.start();
    let before = totals(&network, &home);
    let (flood, is_over) = (flood(&network), AtomicBool::new(false));

    report::heading(
        "Each agent's least use in its second minute, and in its last",
        &["Agent", "Resident MB", "Descriptors", "Kernel MB", "Changes", "Rescues"],
    );
    let ((visits, lost), (inputs, unanswered)) = thread::scope(|scope| {
        let clients = scope.spawn(|| visit(&network, &is_over));
        let players = scope.spawn(|| game::play(&network, &is_over));
        let lived = (1..=LIVES).try_for_each(|number| {
            live(number, &agent, &home, &network, &kernel, targets)?;
            agent.signal(if number % 2 == 0 { Signal::SIGTERM } else { Signal::SIGKILL });
            rig::eventually("the agent ends", || !agent.is_running());
            agent = home.start();
            anyhow::Ok(())
        });
        is_over.store(true, Ordering::Relaxed);
        lived.map(|()| (clients.join().unwrap(), players.join().unwrap()))
    })?;
    let flooded = flood.finish();
    thread::sleep(Duration::from_secs(2));

    let after = totals(&network, &home);
    let [sent, counted] = [0, 1].map(|it| after[it] - before[it]);
    println!(
        "\n{sent} packets sent, {flooded} of them in the steady flood, and {counted} counted; {lost} of {visits} visits lost"
    );
    println!("{unanswered} of the game's {inputs} inputs lost");
    targets.at_most("% of inputs lost", 100.0 * unanswered as f64 / inputs as f64, 0.1);
    targets.at_most(
        "packets sent and not counted, or the reverse",
        sent.abs_diff(counted) as f64,
        0.0,
    );
    targets.at_most("visits lost", f64::from(lost), 0.0);
    Ok(())
}

/// What the clients' link has sent, and what the filter has counted, at one moment.
fn totals(network: &Network, home: &Home) -> [u64; 2] {
    let sent = || {
        network.clients.run(|| procfs::net::InterfaceDeviceStatus::from_file("/proc/thread-self/net/dev").unwrap().0["eth0"].sent_packets)
    };
    let mut totals = [0; 2];
    rig::eventually("the link is quiet", || {
        totals = [sent(), home.packets("passed") + home.packets("dropped")];
        totals[0] == sent()
    });
    totals
}

/// Forged SYNs and datagrams, and hellos out of nowhere, in both families.
fn flood(network: &Network) -> Background {
    let (wire, start) = (Wire::new(&network.clients), Instant::now());
    Background::repeat_for(LIFE * (LIVES + 1), move |n| {
        if let Some(early) = (Duration::from_micros(50) * n as u32).checked_sub(start.elapsed()) {
            thread::sleep(early.max(Duration::from_millis(1)));
        }
        let (source, port) = (forged(Family::ALL[n as usize / 5 % 2], n as u32), n as u16);
        let packet = match n % 5 {
            0 | 1 => Packet::tcp(source, port, 443, Packet::SYN),
            2 => Packet::tcp(source, port, 443, Packet::ACK)
                .carrying(rig::hello::short("shop1.example")),
            3 => Packet::udp(source, port, 9),
            _ => Packet::udp(source, port, 5000),
        };
        wire.send(&packet.frame());
    })
}

/// New TLS clients, and two connections that stay open. Returns the visits and the failures.
fn visit(network: &Network, is_over: &AtomicBool) -> (u32, u32) {
    let server = |family, port| (address(family, 1), port).into();
    let open = |family| {
        traffic::connect(&network.clients, client(family, 1, 0), server(family, FILES), PATIENCE)
            .unwrap()
    };
    let (mut streams, mut visits, mut lost) = (Family::ALL.map(open), 0, 0);
    while !is_over.load(Ordering::Relaxed) {
        let (family, name) =
            (Family::ALL[visits as usize % 2], format!("shop{}.example", visits % 20));
        let from = client(family, 2 + visits % 1000, visits / 1000);
        let greeted = greet(
            &network.clients,
            from,
            server(family, 443),
            &hello(Some(name.as_bytes()), visits.into()),
            PATIENCE,
        );
        if let Err(error) =
            greeted.and_then(|()| traffic::download(&mut streams[family as usize], 20_000))
        {
            println!("visit {visits}, from {from}: {error}");
            lost += 1;
        }
        visits += 1;
        thread::sleep(Duration::from_millis(50));
    }
    (visits, lost)
}

fn live(
    number: u32,
    agent: &Agent,
    home: &Home,
    network: &Network,
    kernel: &KernelMemory,
    targets: &mut Targets,
) -> Result<()> {
    let (process, start) = (Process::new(agent.pid().cast_signed())?, Instant::now());
    let (mut least, mut changes) = (vec![[f64::MAX; 3]; LIFE.as_secs() as usize / 60], 0);
    while let Some(minute) = least.get_mut(start.elapsed().as_secs() as usize / 60) {
        let version = number * 1000 + changes;
        match changes % 4 {
            0 => {
                home.write_policy(&policy(version / 4));
                home.cli("reload");
            }
            1 => swap_feed(home, version),
            2 => drop(home.cli(&format!("block add {} --for 10s", forged(Family::V6, version)))),
            _ => {
                home.cli("top");
                home.cli(&format!("why {}", forged(Family::V4, version)));
                network.server.sh("curl -sSf --noproxy '*' 127.0.0.1:9559/metrics");
            }
        }
        changes += 1;
        thread::sleep(Duration::from_secs(2));
        let now = [
            process.status()?.vmrss.unwrap_or(0) as f64 * 1024.0 / 1e6,
            process.fd_count()? as f64,
            kernel.megabytes()?,
        ];
        *minute = std::array::from_fn(|it| minute[it].min(now[it]));
    }

    let (early, late) = (least[1], least[least.len() - 1]);
    let rescues = agent.log().matches(&format!("udp/{} is protected", game::PORT)).count();
    targets.at_least(&format!("agent {number}: rescues of the game"), rescues as f64, 4.0);
    let cells = (0..3)
        .map(|it| format!("{:.1}, {:.1}", early[it], late[it]))
        .chain([changes.to_string(), rescues.to_string()]);
    report::row(&number.to_string(), &cells.collect::<Vec<_>>());
    for (index, (what, slack)) in
        [("resident MB", 1.0), ("descriptors", 0.0), ("kernel MB", 0.1)].into_iter().enumerate()
    {
        targets.at_most(
            &format!("agent {number}: growth in {what}"),
            late[index] - early[index],
            slack,
        );
    }
    Ok(())
}
