//! `floodwall demo`: real clients and a flood meet a small server, without and with the filter.
//!
//! Everything lives in this process and in two namespaces that only it holds, so however the
//! process ends, nothing is left behind.

mod crowd;
pub mod namespace;
mod server;

use std::{
    fs,
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::Serialize;

pub use self::crowd::{PATIENCE, Visits};
use self::namespace::Namespace;
use crate::{
    host,
    kernel::{self, Filter},
    policy::{Attach, Policy, Source},
};

const POLICY: &str = r#"
[[rule]]
name = "web"
protocol = "tcp"
ports = [80]
per-source = { connections = "10/s burst 20" }
total = { connections = "100/s" }
"#;

const SERVER: [u8; 4] = [198, 18, 0, 1];
const FLOODER: [u8; 4] = [198, 18, 0, 66];
const CLIENTS: std::ops::Range<u8> = 100..120;
const ROUND: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flood {
    None,
    Connections,
    ForgedSyns,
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
    /// Connections that the flooder began.
    pub flood_attempts: u64,
    /// Packets that the filter dropped.
    pub dropped: u64,
}

pub fn run(progress: impl Fn(&str)) -> Result<Report> {
    kernel::preflight()?;
    progress(&format!(
        "A server that can answer {} requests a second, {} real clients, and one flooder.",
        server::CAPACITY,
        CLIENTS.len()
    ));
    let round = |step: &str, flood, protect| {
        progress(step);
        play(flood, protect)
    };
    Ok(Report {
        calm: round("1/5 No flood ...", Flood::None, false)?,
        unprotected: round(
            "2/5 A flood of connections, and no filter ...",
            Flood::Connections,
            false,
        )?,
        protected: round(
            "3/5 The same, and floodwall allowing each address 10 connections a second ...",
            Flood::Connections,
            true,
        )?,
        spoofed_unprotected: round(
            "4/5 SYNs from forged addresses fill the queue of a server without SYN cookies ...",
            Flood::ForgedSyns,
            false,
        )?,
        spoofed_protected: round(
            "5/5 The same, and floodwall challenging unknown addresses ...",
            Flood::ForgedSyns,
            true,
        )?,
    })
}

/// Each round has its own network, so that none inherits another's queues.
fn play(flood: Flood, protect: bool) -> Result<Round> {
    let (server_address, flooder) = (SocketAddr::from((SERVER, 80)), FLOODER.into());
    let clients: Vec<_> = CLIENTS.map(|host| [198, 18, 0, host].into()).collect();

    let (inside, outside) = (Namespace::new()?, Namespace::new()?);
    inside.join("server", &outside, "world")?;
    inside.add_addresses("server", [server_address.ip()], 24)?;
    outside.add_addresses("world", clients.iter().copied().chain([flooder]), 24)?;

    if flood == Flood::ForgedSyns {
        // The server's answers to forged addresses must have somewhere to go.
        inside.route_all_through(FLOODER.into())?;
        inside.run(|| Ok(fs::write("/proc/sys/net/ipv4/tcp_syncookies", "0")?))?;
    }

    let source = Source { name: "demo".to_owned(), text: POLICY.to_owned() };
    let policy = Policy::parse(&source, kernel::tick()?)?.policy;
    let filter = protect.then(|| inside.run(|| attach(&policy))).transpose()?;
    let listener = inside.run(|| server::listen(server_address))?;

    let stop = AtomicBool::new(false);
    let (served, flood_attempts) = thread::scope(|scope| {
        scope.spawn(|| server::serve(&listener, &stop));
        let flood = scope.spawn(|| {
            outside.run(|| match flood {
                Flood::None => Ok(0),
                Flood::Connections => crowd::flood(flooder, server_address, &stop),
                Flood::ForgedSyns => crowd::forge(server_address, &stop),
            })
        });
        let served = outside.run(|| Ok(crowd::visit(&clients, server_address, ROUND)));
        stop.store(true, Ordering::Relaxed);
        (served, namespace::join(flood))
    });
    let dropped = filter
        .map_or(Ok(0), |filter| filter.stats(&policy).map(|it| it.all.total.dropped.packets))?;
    Ok(Round { clients: served?, flood_attempts: flood_attempts?, dropped })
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
