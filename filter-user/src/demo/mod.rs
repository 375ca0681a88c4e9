//! `floodwall demo`: real clients and a flood meet a small server, without and with the autopilot.
//!
//! Everything lives in this process and in two namespaces that only it holds, so however the
//! process ends, nothing is left behind.

mod crowd;
pub mod namespace;
mod server;

use std::{
    net::{IpAddr, SocketAddr},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::Serialize;

pub use self::crowd::{PATIENCE, Visits};
use self::namespace::Namespace;
use crate::{
    autopilot::Autopilot,
    host,
    kernel::{self, Filter},
    policy::{Attach, Policy, Source},
};

const SERVER: [u8; 4] = [198, 18, 0, 1];
const GATEWAY: [u8; 4] = [198, 18, 0, 2];
const CLIENTS: u8 = 20;
const BOTS: u8 = 200;
/// How long the clients come before the flood does, where there is an autopilot to learn from that.
const PEACE: Duration = Duration::from_secs(4);
/// They count from this long into the flood, and for this long.
const ONSET: Duration = Duration::from_secs(1);
const ROUND: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flood {
    None,
    Bots,
    ForgedDatagrams,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub calm: Round,
    pub unprotected: Round,
    pub protected: Round,
    pub spoofed_unprotected: Round,
    pub spoofed_protected: Round,
}

#[derive(Debug, Serialize)]
pub struct Round {
    #[serde(flatten)]
    pub clients: Visits,
    /// The flood's connections or datagrams.
    pub flood_attempts: u64,
    /// Packets that the filter dropped.
    pub dropped: u64,
    /// What the autopilot said.
    pub autopilot: Vec<String>,
}

pub fn run(progress: impl Fn(&str)) -> Result<Report> {
    kernel::preflight()?;
    progress(&format!(
        "A server that can answer {} requests a second, and {CLIENTS} real clients. floodwall gets no policy.",
        server::CAPACITY
    ));
    let round = |step: &str, flood, protect| {
        progress(step);
        play(flood, protect)
            .inspect(|it| it.autopilot.iter().for_each(|it| progress(&format!("    {it}"))))
    };
    Ok(Report {
        calm: round("1/5 No flood ...", Flood::None, false)?,
        unprotected: round(
            &format!("2/5 {BOTS} bots make real connections, with no filter ..."),
            Flood::Bots,
            false,
        )?,
        protected: round("3/5 The same, with floodwall ...", Flood::Bots, true)?,
        spoofed_unprotected: round(
            "4/5 Junk from forged addresses floods a UDP service, with no filter ...",
            Flood::ForgedDatagrams,
            false,
        )?,
        spoofed_protected: round("5/5 The same, with floodwall ...", Flood::ForgedDatagrams, true)?,
    })
}

/// Each round has its own network, so that none inherits another's queues.
fn play(flood: Flood, protect: bool) -> Result<Round> {
    let server_address = SocketAddr::from((SERVER, 80));
    let [clients, bots] = [(1, CLIENTS), (2, BOTS)].map(|(subnet, count)| {
        (1..=count).map(|it| IpAddr::from([198, 18, subnet, it])).collect::<Vec<_>>()
    });

    let (inside, outside) = (Namespace::new()?, Namespace::new()?);
    inside.join("server", &outside, "world")?;
    inside.add_addresses("server", [server_address.ip()], 24)?;
    outside.add_addresses("world", [GATEWAY.into()], 24)?;
    outside.add_addresses("world", clients.iter().chain(&bots).copied(), 32)?;
    inside.route_all_through(GATEWAY.into())?;

    let policy = Policy::parse(&Source::built_in(), kernel::tick()?)?.policy;
    let is_udp = flood == Flood::ForgedDatagrams;
    let socket = inside.run(|| server::listen(server_address, is_udp))?;
    let filter = protect.then(|| inside.run(|| attach(&policy))).transpose()?;

    let (stop, peace) = (AtomicBool::new(false), if protect { PEACE } else { Duration::ZERO });
    let (served, flood_attempts, said) = thread::scope(|scope| {
        scope.spawn(|| {
            if is_udp { server::echo(&socket, &stop) } else { server::serve(&socket, &stop) }
        });
        let autopilot =
            filter.as_ref().map(|it| inside.run(|| Autopilot::start(it, &policy, None)));
        let said = scope.spawn(|| {
            autopilot.map_or(Ok(Vec::new()), |it| inside.run(|| Ok(steer(it?, &policy, &stop))))
        });
        let flood = scope.spawn(|| {
            thread::sleep(peace);
            outside.run(|| match flood {
                Flood::None => Ok(0),
                Flood::Bots => crowd::flood(&bots, server_address, &stop),
                Flood::ForgedDatagrams => crowd::forge(server_address, &stop),
            })
        });
        let served = outside
            .run(|| Ok(crowd::visit(&clients, server_address, is_udp, peace + ONSET, ROUND)));
        stop.store(true, Ordering::Relaxed);
        (served, namespace::join(flood), namespace::join(said))
    });
    let dropped = filter
        .map_or(Ok(0), |filter| filter.stats(&policy).map(|it| it.all.total.dropped.packets))?;
    Ok(Round { clients: served?, flood_attempts: flood_attempts?, dropped, autopilot: said? })
}

fn attach(policy: &Policy) -> Result<Filter> {
    let interface = host::interfaces()?.into_iter().find(|it| it.name == "server");
    let mut filter = Filter::open(policy.tables, kernel::Options::default())?;
    filter.publish(policy, &[])?;
    // A veth would lose the challenges that native mode sends back.
    filter
        .attach(&interface.context("the demo's interface is gone")?, Attach::Generic, |_| Ok(()))?;
    Ok(filter)
}

/// Runs the autopilot as the agent would, and returns what it has said.
fn steer(mut autopilot: Autopilot, policy: &Policy, stop: &AtomicBool) -> Vec<String> {
    let mut said = Vec::new();
    while !stop.load(Ordering::Relaxed) {
        let (events, pause) = autopilot.tick(policy, &|_, _| Vec::new());
        said.extend(events.into_iter().map(|it| it.text));
        thread::sleep(pause);
    }
    said
}
