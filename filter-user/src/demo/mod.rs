//! `floodwall demo`: real clients and a flood meet a small server, without and with the filter.
//!
//! Everything lives in this process and in two namespaces that only it holds, so however the
//! process ends, nothing is left behind.

mod crowd;
pub mod namespace;
mod server;

use std::{fmt, net::SocketAddr, sync::atomic::AtomicBool, thread, time::Duration};

use anyhow::{Context, Result};
use serde::Serialize;

use self::{crowd::Visits, namespace::Namespace};
use crate::{
    host,
    kernel::{self, Filter},
    policy::{Attach, Policy, Source},
    text,
};

const POLICY: &str = r#"
[[rule]]
name = "web"
protocol = "tcp"
ports = [80]
per-source = { connections = "10/s burst 20" }
"#;

const SERVER: &str = "198.18.0.1";
const FLOODER: &str = "198.18.0.66";
const CLIENTS: std::ops::Range<u8> = 100..120;
const ROUND: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
pub struct Report {
    pub calm: Round,
    pub unprotected: Round,
    pub protected: Round,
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
    progress("1/3 No flood ...");
    let calm = round(false, false)?;
    progress("2/3 A flood, and no filter ...");
    let unprotected = round(true, false)?;
    progress("3/3 The same flood, and floodwall allowing each address 10 connections a second ...");
    let protected = round(true, true)?;
    Ok(Report { calm, unprotected, protected })
}

/// Each round has its own network, so that none inherits another's queues.
fn round(flood: bool, protect: bool) -> Result<Round> {
    let server_address = SocketAddr::new(SERVER.parse()?, 80);
    let flooder = FLOODER.parse()?;
    let clients: Vec<_> = CLIENTS.map(|host| [198, 18, 0, host].into()).collect();

    let (inside, outside) = (Namespace::new()?, Namespace::new()?);
    inside.join("server", &outside, "world")?;
    inside.add_addresses("server", [server_address.ip()], 24)?;
    outside.add_addresses("world", clients.iter().copied().chain([flooder]), 24)?;

    let source = Source { name: "demo".to_owned(), text: POLICY.to_owned() };
    let policy = Policy::parse(&source, kernel::tick()?)?.policy;
    let filter = protect.then(|| inside.run(|| attach(&policy))).transpose()?;
    let listener = inside.run(|| server::listen(server_address))?;

    let stop = AtomicBool::new(false);
    let (served, flood_attempts) = thread::scope(|scope| {
        scope.spawn(|| server::serve(&listener, &stop));
        let flood = flood
            .then(|| scope.spawn(|| outside.run(|| crowd::flood(flooder, server_address, &stop))));
        let served = outside.run(|| Ok(crowd::visit(&clients, server_address, ROUND)));
        stop.store(true, std::sync::atomic::Ordering::Relaxed);
        (served, flood.map_or(Ok(0), namespace::join))
    });
    let dropped = filter
        .map_or(Ok(0), |filter| filter.stats(&policy).map(|it| it.all.total.dropped.packets))?;
    Ok(Round { clients: served?, flood_attempts: flood_attempts?, dropped })
}

fn attach(policy: &Policy) -> Result<Filter> {
    let interface = host::interfaces()?.into_iter().find(|it| it.name == "server");
    let mut filter = Filter::open(policy.tables, kernel::Options::default())?;
    filter.publish(policy, &[])?;
    filter.attach(&interface.context("the demo's interface is gone")?, Attach::Auto, |_| Ok(()))?;
    Ok(filter)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounds = [
            ("no flood", &self.calm),
            ("flood, without floodwall", &self.unprotected),
            ("flood, with floodwall", &self.protected),
        ];
        let rows = rounds.map(|(name, Round { clients, flood_attempts, dropped })| {
            let time = |ms: Option<f64>| ms.map_or("-".to_owned(), |ms| format!("{ms:.0} ms"));
            [
                name.to_owned(),
                format!("{} of {}", clients.served, clients.requests),
                time(clients.median_ms),
                time(clients.p99_ms),
                flood_attempts.to_string(),
                dropped.to_string(),
            ]
        });
        let heading = ["", ">CLIENTS SERVED", ">MEDIAN", ">P99", ">FLOOD", ">DROPPED"];
        write!(
            f,
            "\n{}\nA client gives up after {} s. The times are those of the clients served.\n",
            text::table(heading, &rows),
            crowd::PATIENCE.as_secs()
        )
    }
}
