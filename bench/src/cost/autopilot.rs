//! The rows for the built-in policy, under a real agent.

use std::{io::Write, net::TcpStream, thread, time::Duration};

use anyhow::Result;
use nix::sys::signal::Signal;
use rig::{
    Agent, Family, Home, Network, Packet, address,
    crowd::{Flooding, client, forged},
    eventually,
    servers::{INPUT, Server},
    traffic,
};

use super::{Row, Table};
use crate::{
    autopilot::{start_agent, usual_load},
    drills::stage::network_of_many_clients,
    rotor::{Contender, Rotor},
};

const PORT: u16 = 4000;

/// Gives an agent the table's listed addresses and known sources.
fn fill(table: &mut Table, home: &Home, egress: &Contender) -> Result<()> {
    home.write("list", &floodwall::text::joined(table.listed).replace(", ", "\n"));
    home.cli("block import list --force");
    // The host's data proves the peer that it goes to.
    let known: Vec<_> = table.known.iter().copied().cycle().take(1 << 17).collect();
    let data = Packet::tcp(known[0], 40_000, PORT + 1, Packet::ACK).reversed().sized(80);
    table.rotor.set_addresses(&known)?;
    table.rotor.send(known.len() as u32, egress, &data.frame()).map(drop)
}

/// An agent that is stopped. Running, it would share the CPU, and take the packets for a new flood.
/// A ceiling holds for minutes without it.
struct Paused<'a> {
    home: &'a Home<'a>,
    agent: Agent,
    /// The row's verdict, and its count so far.
    verdict: &'a str,
    before: u64,
}

impl<'a> Paused<'a> {
    fn new(home: &'a Home, agent: Agent, verdict: &'a str) -> Self {
        let before = home.packets(verdict);
        agent.signal(Signal::SIGSTOP);
        Self { home, agent, verdict, before }
    }

    fn measure(
        self,
        table: &mut Table,
        row: &Row,
        ingress: &Contender,
        prepare: impl FnMut(&mut Rotor) -> Result<()> + Send,
    ) -> Result<()> {
        let count = || {
            self.agent.signal(Signal::SIGCONT);
            Ok(self.home.packets(self.verdict) - self.before)
        };
        self.home.host.run(|| {
            rig::pin_to_cpu(1);
            table.measure(row, ingress, count, prepare)
        })
    }
}

pub fn protected(table: &mut Table) -> Result<()> {
    let (family, sources) = (table.family, table.forged);
    for (name, is_tcp) in
        [("UDP that the autopilot refuses", false), ("SYNs that the autopilot refuses", true)]
    {
        if !table.wants(name) {
            continue;
        }
        let network = network_of_many_clients();
        let _servers = [
            Server::game(&network.server, PORT, Duration::from_micros(250)),
            Server::application(&network.server, PORT, 1, |_| Duration::from_millis(20)),
        ];
        let home = Home::new(&network.server, "");
        let (agent, [ingress, egress]) = start_agent(&home)?;
        fill(table, &home, &egress)?;
        let players = Flooding::start(&network.clients, 200, move |_| {
            Packet::udp(address(family, 2), 1, PORT).carrying(INPUT.to_vec())
        });
        thread::sleep(Duration::from_secs(4));
        let flood = (!is_tcp).then(|| {
            Flooding::start(&network.clients, 20_000, move |n| {
                Packet::udp(forged(family, n), 40_000, PORT).sized(64)
            })
        });
        let mut bots = None;
        let service = format!("service show {}/{PORT}", if is_tcp { "tcp" } else { "udp" });
        eventually("the service is protected", || {
            bots = is_tcp.then(|| visit_as_bots(&network, family));
            let found = home.json(&service);
            found["state"] == "protected" && !found["ceiling"].is_null()
        });
        thread::sleep(Duration::from_secs(1));
        let paused = Paused::new(&home, agent, "dropped");
        drop((players, flood, bots));

        let (packet, ingress) = if is_tcp {
            (Packet::tcp(sources[0], 40_000, PORT, Packet::SYN), ingress.restoring())
        } else {
            (Packet::udp(sources[0], 40_000, PORT), ingress)
        };
        let row = Row { name, target: 15.0, sources, frame: packet.sized(64).frame() };
        paused.measure(table, &row, &ingress, |_| Ok(()))?;
    }
    Ok(())
}

/// 300 bots each ask for a page, which is far more than the application serves.
fn visit_as_bots(network: &Network, family: Family) -> Vec<TcpStream> {
    let server = (address(family, 1), PORT).into();
    let visit = |n| {
        let (from, patience) = (client(family, n, 0), Duration::from_millis(5));
        let mut stream = traffic::connect(&network.clients, from, server, patience).ok()?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").ok().map(|()| stream)
    };
    (0..300).filter_map(visit).collect()
}

pub fn in_peace(table: &mut Table) -> Result<()> {
    let rows = [
        ("In peace, segments of 1,024 clients", 1024, 3.0),
        ("In peace, segments of 65,536 clients", 65_536, 5.0),
        ("In peace, datagrams of 1,024 clients", 1024, 3.0),
        ("In peace, datagrams of 65,536 clients", 65_536, 5.0),
    ];
    for (name, count, target) in rows {
        if !table.wants(name) {
            continue;
        }
        let (network, family) = (Network::default(), table.family);
        let server = &network.server;
        let _servers = (traffic::Echo::new(server, PORT), traffic::file_server(server, PORT));
        let home = Home::new(server, "");
        let (agent, [ingress, egress]) = start_agent(&home)?;
        let usual = usual_load(&network.clients, family, PORT);
        fill(table, &home, &egress)?;
        let (sources, is_tcp) = (&table.known[..count], name.contains("segments"));
        thread::sleep(Duration::from_secs(4));
        let service = format!("service show {}/{PORT}", if is_tcp { "tcp" } else { "udp" });
        eventually("the service is calm", || home.json(&service)["state"] == "calm");
        let mut paused = Paused::new(&home, agent, "passed");
        drop(usual);

        let mut packet = Packet::tcp(sources[0], 40_000, PORT, Packet::ACK).sized(64);
        if !is_tcp {
            packet = Packet::udp(sources[0], 40_000, PORT).sized(64);
            paused.before +=
                server.run(|| table.rotor.make_sessions([&ingress, &egress], sources, &packet))?;
        }
        let (frame, answer) = (packet.frame(), packet.reversed().frame());
        let answer = |rotor: &mut Rotor| rotor.send(count as u32, &egress, &answer).map(drop);
        paused.measure(table, &Row { name, target, sources, frame }, &ingress, answer)?;
    }
    Ok(())
}
