//! What the autopilot adds to a packet in peace, and what it costs the agent.

use std::{
    collections::HashSet,
    net::{Ipv6Addr, TcpListener},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use aya::programs::loaded_programs;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rig::{
    Agent, Family, Home, Host, Network, Packet, address,
    servers::Server,
    traffic::{self, Background},
};

use super::udp;
use crate::{
    drills::{
        self,
        clients::Flooding,
        stage::{self, forged},
    },
    footprint::{KernelMemory, percent_of_a_core},
    report::{self, Targets, alternate},
    rotor::{Contender, Kind, Rotor},
    workloads,
};

const PORT: u16 = 443;
/// Datagrams a second. The busier a service is, the smaller is the share that it samples.
const USUAL_LOAD: u32 = 10_000;
const SERVICES: u16 = 1000;
const WATCHED: Duration = Duration::from_secs(15);

type FromClient = fn(std::net::IpAddr) -> Packet;

pub fn run(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    drills::allow_many_files()?;
    per_packet(object, rounds, targets)?;
    agent(targets)
}

/// Starts an agent, and finds its programs for each direction.
pub fn start_agent(home: &Home) -> Result<(Agent, [Contender; 2])> {
    let before: HashSet<_> = loaded_programs().flatten().map(|it| it.id()).collect();
    let agent = home.start();
    let find = |name, kind| {
        let mut new = loaded_programs().flatten().filter(|it| !before.contains(&it.id()));
        anyhow::Ok(Contender::new(
            kind,
            new.find(|it| it.name_as_str() == Some(name)).context("no such program")?.fd()?,
        ))
    };
    Ok((agent, [find("floodwall", Kind::Xdp)?, find("floodwall_tx", Kind::Egress)?]))
}

/// Datagrams from which an agent learns a service's usual load.
pub fn usual_load(clients: &Host, family: Family, port: u16) -> Flooding {
    Flooding::start(clients, USUAL_LOAD, move |n| {
        Packet::udp(address(family, 2), 4000 + n as u16 % 100, port)
    })
}

fn per_packet(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    let columns = ["Packet", "IPv4, 1,024 clients", "IPv4, 65,536", "IPv6, 1,024", "IPv6, 65,536"];
    report::heading(
        "The built-in policy in peace: ns for a packet + what the autopilot adds",
        &columns,
    );
    let [on, off] = [(); 2].map(|()| Network::default());
    let _servers = (traffic::Echo::new(&on.server, PORT), traffic::file_server(&on.server, PORT));
    let homes = [Home::new(&on.server, ""), Home::new(&off.server, "auto.mode = \"off\"")];
    let without = start_agent(&homes[1])?;
    let agents = [start_agent(&homes[0])?, without];
    let usual = usual_load(&on.clients, Family::V4, PORT);
    thread::sleep(Duration::from_secs(5));
    let found = homes[0].json("service show udp/443");
    let is_usual = found["usual_per_second"].as_f64() > Some(f64::from(USUAL_LOAD) / 2.0);
    ensure!(found["state"] == "calm" && is_usual, "the service is not in peace: {found}");
    // A running agent would take the millions of packets that follow for a flood.
    for (agent, _) in &agents {
        kill(Pid::from_raw(agent.pid().cast_signed()), Signal::SIGSTOP)?;
    }
    drop(usual);

    let kinds: [(&str, usize, FromClient); 5] = [
        ("A TCP segment", 0, |it| Packet::tcp(it, 40_000, PORT, Packet::ACK)),
        ("A SYN", 0, |it| Packet::tcp(it, 40_000, PORT, Packet::SYN)),
        ("A datagram", 0, |it| Packet::udp(it, 40_000, PORT)),
        ("The server's segment", 1, |it| Packet::tcp(it, 40_000, PORT, Packet::ACK).reversed()),
        ("The server's datagram", 1, |it| Packet::udp(it, 40_000, PORT).reversed()),
    ];
    on.server.run(|| {
        rig::pin_to_cpu(1);
        let mut rotor = Rotor::load(object)?;
        for (kind, direction, packet) in kinds {
            let mut cells = Vec::new();
            for (family, count) in Family::ALL.into_iter().flat_map(|it| [(it, 1024), (it, 65_536)])
            {
                // The built-in limit would refuse so many SYNs from so few.
                if kind == "A SYN" && count == 1024 {
                    cells.push("-".to_owned());
                    continue;
                }
                let clients = &workloads::addresses(family).1[..count];
                rotor.set_addresses(clients)?;
                if kind.ends_with("datagram") {
                    let datagram = Packet::udp(clients[0], 40_000, PORT).sized(64);
                    for (_, programs) in &agents {
                        rotor.make_sessions(programs.each_ref(), clients, &datagram)?;
                    }
                }
                let frame = packet(clients[0]).sized(80).frame();
                let [with, without] =
                    alternate(rounds, |which| rotor.time(&agents[which].1[direction], &frame))?;
                let added = with.minus(&without).median();
                targets.at_most(
                    &format!("ns added to {kind}, {}", columns[1 + cells.len()]),
                    added,
                    20.0,
                );
                cells.push(format!("{:.0} + {added:.0}", without.median()));
            }
            report::row(kind, &cells);
        }
        Ok(())
    })
}

fn agent(targets: &mut Targets) -> Result<()> {
    let (memory, network, ports) =
        (KernelMemory::since_now(), stage::network_of_many_clients(), 1000..1000 + SERVICES / 2);
    let listen = |port| network.server.run(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)));
    let _listeners = ports.clone().map(listen).collect::<Result<Vec<_>, _>>()?;
    let sockets: Vec<_> = ports
        .clone()
        .map(|it| traffic::udp_socket(&network.server, Ipv6Addr::UNSPECIFIED.into(), it))
        .collect();
    let _game = Server::game(&network.server, PORT, Duration::from_secs(1) / udp::CAPACITY);
    let home = Home::new(&network.server, "");
    let agent = home.start();
    // Each of the UDP services answers about twice a second.
    let client = traffic::udp_socket(&network.clients, address(Family::V4, 3), 0);
    let _clients = Background::repeat(move |_| {
        let nth = fastrand::usize(..sockets.len());
        client.send_to(b"hello", (address(Family::V4, 1), ports.start + nth as u16)).unwrap();
        let (_, peer) = sockets[nth].recv_from(&mut [0; 8]).unwrap();
        sockets[nth].send_to(b"hello", peer).unwrap();
        thread::sleep(Duration::from_millis(1));
    });
    thread::sleep(WATCHED);
    let peace = percent_of_a_core(agent.pid(), || thread::sleep(2 * WATCHED))?;
    let mut random = fastrand::Rng::new();
    let _flood = Flooding::start(&network.clients, 7 * udp::CAPACITY, move |n| {
        Packet::udp(forged(Family::V4, n), 4000, PORT).carrying(udp::junk(&mut random, None))
    });
    let began = Instant::now();
    while !agent.log().contains("is protected") {
        ensure!(began.elapsed() < WATCHED, "the game was not protected");
        thread::sleep(Duration::from_millis(10));
    }
    let acts_after = format!("{:.2} s", began.elapsed().as_secs_f64());
    let attack = percent_of_a_core(agent.pid(), || thread::sleep(WATCHED))?;
    home.cli("service show udp/443").says("is protected");
    let megabytes = memory.megabytes()?;

    report::heading(
        "The agent with 1,000 services",
        &["Kernel memory", "Of one core, in peace", "Under attack", "Acts after"],
    );
    let cells = [format!("{peace:.2}%"), format!("{attack:.2}%"), acts_after];
    report::row(&format!("{megabytes:.1} MB"), &cells);
    targets.at_most("kernel memory with the autopilot, MB", megabytes, 64.0);
    targets.at_most("% of a core in peace", peace, 0.5);
    targets.at_most("% of a core under attack", attack, 5.0);
    Ok(())
}
