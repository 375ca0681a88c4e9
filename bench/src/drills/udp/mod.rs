//! Real UDP servers and their clients, under a forged flood at ten times the total.

mod dns;
mod game;
mod http3;
mod tunnel;

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use fastrand::Rng;
use rig::{Daemon, Family, Home, Host, Network, Packet, address, eventually};
use tempfile::TempDir;

use super::{
    clients::Flooding,
    comparison::Comparison,
    stage::{self, Defence, forged},
};
use crate::{
    report::{self, Targets},
    workloads,
};

/// Packets a second.
const TOTAL: u32 = 2000;
/// What the server bears.
const CAPACITY: u32 = TOTAL * 5 / 4;
const FLOOD: u32 = 10 * TOTAL;
/// How long the clients are there before the flood.
const PEACE: Duration = Duration::from_secs(5);
const FORGED: u32 = 1 << 20;

struct Drill {
    name: &'static str,
    /// Each group of clients, and the percentage of it that floodwall must serve.
    groups: &'static [(&'static str, Option<f64>)],
    behind_nat: bool,
    /// Returns how many of each group were served, and how many there were.
    play: fn(&mut Scene) -> Vec<[usize; 2]>,
}

pub fn run(only: &str, family: Family, seed: u64, is_quick: bool, targets: &mut Targets) {
    let drills = [&game::DRILLS[..], &tunnel::DRILLS, &http3::DRILLS, &dns::DRILLS];
    let drills: Vec<_> = drills.into_iter().flatten().filter(|it| it.name.contains(only)).collect();
    let name = workloads::name(family);
    if !drills.is_empty() {
        let columns = ["Drill", "Clients", "Count", "No filter", "nftables", "floodwall"];
        report::heading(&format!("{name}: the share served over UDP"), &columns);
    }
    for drill in drills {
        let played = Comparison::play(Defence::ALL, is_quick, |it| play(drill, family, it, seed));
        let percent = |[served, all]: [usize; 2]| served as f64 * 100.0 / all as f64;
        let (ours, pace) = &played.ours;
        for (index, &(group, goal)) in drill.groups.iter().enumerate() {
            let shares = played.cells(|it| format!("{:.2}%", percent(it.0[index])));
            let cells = [group.to_owned(), ours[index][1].to_string()].into_iter().chain(shares);
            report::row(if index == 0 { drill.name } else { "" }, &cells.collect::<Vec<_>>());
            if let Some(goal) = goal {
                let what = format!("{name}, {}, {group}", drill.name);
                targets.at_least(&format!("{what}: % served"), percent(ours[index]), goal);
            }
        }
        if let Some((groups, _)) = played.unfiltered() {
            let what = format!("{name}, {}: % served with no filter", drill.name);
            targets.at_most(&what, percent(groups[0]), 99.0);
        }
        targets.at_least(&format!("{name}, {}: the flood's pace", drill.name), *pace, 0.98);
    }
}

fn play(drill: &Drill, family: Family, defence: Defence, seed: u64) -> (Vec<[usize; 2]>, f64) {
    let (network, mut random) = (stage::network_of_many_clients(), Rng::with_seed(seed));
    let container = drill.behind_nat.then(|| network.add_container());
    let port = if drill.behind_nat { 8080 } else { random.u16(1024..30_000) };
    let host = container.as_ref().unwrap_or(&network.server);
    host.sh(&format!("nft -f - <<'END'\n{}\nEND", capacity(port)));
    let limits = format!("protocol = \"udp\"\nports = {port}\ntotal.packets = \"{TOTAL}/s\"");
    let home = Home::new(&network.server, &rig::rule("service", &limits));
    let _agent = matches!(defence, Defence::Floodwall).then(|| home.start());
    if matches!(defence, Defence::Nftables) {
        network.server.sh(&format!("nft -f - <<'END'\n{}\nEND", nftables(port)));
    }
    let (server, files) = ((address(family, 1), port).into(), TempDir::new().unwrap());
    let mut scene =
        Scene { network: &network, host, family, server, defence, random, files, flood: None };
    let served = (drill.play)(&mut scene);
    (served, scene.flood.take().map_or(0.0, Flooding::finish))
}

/// Stands for the server's limit. Beyond it every packet has the same chance, as in a full queue. A
/// plain policer would favour the clients, since the flood is sent in bursts.
fn capacity(port: u16) -> String {
    format!(
        "table inet server {{
             set overloaded {{ type inet_service; flags dynamic; timeout 1s; }}
             chain in {{
                 type filter hook input priority 1000
                 udp dport {port} limit rate over {CAPACITY}/second burst {CAPACITY} packets update @overloaded {{ udp dport }}
                 udp dport @overloaded numgen random mod {FLOOD} >= {CAPACITY} drop
             }}
         }}"
    )
}

/// The sources that were heard before the flood pass, and then answered flows have a share. Nothing
/// in nftables tells when a flood begins, so the drill stops the learning at that very moment.
fn nftables(port: u16) -> String {
    let limit = |rate: u32| format!("limit rate over {rate}/second burst {rate} packets drop");
    let (answered, rest) = (limit(TOTAL / 5), limit(TOTAL / 5));
    format!(
        "table inet drill {{
             set known4 {{ type ipv4_addr; flags dynamic; size 65536; }}
             set known6 {{ type ipv6_addr; flags dynamic; size 65536; }}
             chain learn {{ add @known4 {{ ip saddr }}; add @known6 {{ ip6 saddr }}; }}
             chain answered {{ {answered}; }}
             chain service {{
                 jump learn
                 ip saddr @known4 accept
                 ip6 saddr @known6 accept
                 ct state established goto answered
                 {rest}
             }}
             chain early {{
                 type filter hook prerouting priority -150
                 iifname eth0 udp dport {port} goto service
             }}
         }}"
    )
}

pub fn await_socket(host: &Host, port: u16) {
    eventually("the server listens", || !host.sh(&format!("ss -Hlun sport = {port}")).is_empty());
}

struct Scene<'a> {
    network: &'a Network,
    /// Where the server runs.
    host: &'a Host,
    family: Family,
    server: SocketAddr,
    defence: Defence,
    random: Rng,
    files: TempDir,
    flood: Option<Flooding>,
}

impl Scene<'_> {
    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.files.path().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    /// `words` are split at spaces. It runs among the files, and keeps what it stores there.
    fn command(&self, words: &str) -> Command {
        let mut words = words.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.files.path()).env("HOME", self.files.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn start_server(&self, words: &str) -> Daemon {
        let server = Daemon(self.host.spawn(&mut self.command(words)));
        await_socket(self.host, self.server.port());
        server
    }

    fn spread_clients(&mut self, from: Option<u32>, count: u32) {
        stage::spread_clients(self.network, self.family, &mut self.random, from, count);
    }

    /// Sends the payloads in turn, from this many forged addresses. Each keeps to one port.
    fn start_flood(&mut self, sources: u32, payloads: Vec<Vec<u8>>) {
        if matches!(self.defence, Defence::Nftables) {
            self.network.server.sh("nft flush chain inet drill learn");
        }
        let (family, port, mut random) = (self.family, self.server.port(), self.random.fork());
        let first = random.u32(..FORGED);
        self.flood = Some(Flooding::start(&self.network.clients, FLOOD, move |n| {
            let source = first + random.u32(..sources);
            Packet::udp(forged(family, source), source as u16 | 1024, port)
                .carrying(payloads[n as usize % payloads.len()].clone())
        }));
    }

    /// Calls `send` with 0, 1 and so on, at random gaps.
    fn at_random(random: &mut Rng, per_second: u32, length: Duration, mut send: impl FnMut(usize)) {
        let start = std::time::Instant::now();
        for (n, due) in
            super::clients::random_times(random, per_second, length).into_iter().enumerate()
        {
            thread::sleep(due.saturating_sub(start.elapsed()));
            send(n);
        }
    }

    /// Sends numbered datagrams to an address, and counts those that are answered within 2 s. An
    /// answer begins with its datagram's first two bytes, and `is_good` checks the rest.
    fn ask(
        &self,
        (from, to): (IpAddr, SocketAddr),
        (per_second, length): (u32, Duration),
        body: impl Fn(u32) -> Vec<u8> + Sync,
        is_good: fn(&[u8]) -> bool,
    ) -> [usize; 2] {
        const PATIENCE: Duration = Duration::from_secs(2);
        let socket = rig::traffic::udp_socket(&self.network.clients, from, 0);
        socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        let (start, mut random) = (std::time::Instant::now(), self.random.clone());
        let (mut sent, mut answered) = (Vec::new(), Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| {
                Self::at_random(&mut random, per_second, length, |n| {
                    sent.push(start.elapsed());
                    let datagram =
                        [&(n as u16).to_be_bytes()[..], &body(fastrand::u32(..))].concat();
                    let _ = socket.send_to(&datagram, to);
                });
            });
            let mut answer = [0; 1500];
            while start.elapsed() < length + PATIENCE {
                if socket.recv(&mut answer).is_ok_and(|length| is_good(&answer[..length])) {
                    answered.push((
                        usize::from(u16::from_be_bytes([answer[0], answer[1]])),
                        start.elapsed(),
                    ));
                }
            }
        });
        answered.retain(|&(n, at)| at <= sent[n] + PATIENCE);
        answered.sort_unstable();
        answered.dedup_by_key(|it| it.0);
        [answered.len(), sent.len()]
    }
}
