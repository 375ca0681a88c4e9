//! Addresses that hold connections to nginx open, and never finish a request.

use std::{
    net::{IpAddr, SocketAddr},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use rig::{Family, Home, Host, address, eventually, servers::Nginx};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    task::JoinSet,
    time::{sleep, sleep_until, timeout},
};

use super::{
    clients::{self, random_times},
    comparison::Comparison,
    stage::{self, Defence, client},
};
use crate::{
    report::{self, Targets},
    workloads,
};

pub const NAME: &str = "Held connections";
const HOLDERS: u32 = 40;
const EACH: u32 = 60;
const LIMIT: u32 = 20;
const WORKER_CONNECTIONS: u32 = 1024;
const LENGTH: Duration = Duration::from_secs(8);
const PATIENCE: Duration = Duration::from_secs(2);

pub fn run(family: Family, seed: u64, is_quick: bool, targets: &mut Targets) {
    let name = workloads::name(family);
    report::heading(
        &format!(
            "{name}: {HOLDERS} addresses try to hold {EACH} connections each, at a limit of {LIMIT}. Other clients served, and the connections that nginx holds"
        ),
        &["nginx", "No filter", "nftables", "floodwall", "Served again after `--close`"],
    );
    for (place, behind_nat) in [("On the host", false), ("Behind DNAT", true)] {
        let scene = || Scene::new(family, behind_nat, seed);
        let played = Comparison::play(Defence::ALL, is_quick, |it| scene().defended(it));
        let recovery = scene().closed().as_secs_f64();
        let cells = played.cells(|(served, held)| format!("{served:.2}%, {held}"));
        report::row(place, &[cells, vec![format!("{recovery:.2} s")]].concat());
        let (what, (served, held)) = (format!("{name}, {NAME}, {place}"), played.ours);
        let error = (held as f64 / f64::from(HOLDERS * LIMIT) - 1.0).abs();
        if let Some(&(served, _)) = played.unfiltered() {
            targets.at_most(&format!("{what}: % with no filter"), served, 50.0);
        }
        targets.at_least(&format!("{what}: % served"), served, 100.0);
        targets.at_most(&format!("{what}: the count's error"), error, 0.1);
        targets.at_most(&format!("{what}: seconds after --close"), recovery, 1.0);
    }
}

struct Scene {
    _nginx: Nginx,
    network: rig::Network,
    container: Option<Host>,
    server: SocketAddr,
    holders: Vec<IpAddr>,
    random: Rng,
}

impl Scene {
    fn new(family: Family, behind_nat: bool, seed: u64) -> Self {
        let (network, mut random) = (stage::network_of_many_clients(), Rng::with_seed(seed));
        let container = behind_nat.then(|| network.add_container());
        let host = container.as_ref().unwrap_or(&network.server);
        let nginx = Nginx::start(host, WORKER_CONNECTIONS, 1);
        let first = random.u32(1..900);
        let holders = (0..HOLDERS).map(|n| client(family, first + n, random.u32(..200))).collect();
        let server = (address(family, 1), 8080).into();
        Self { _nginx: nginx, network, container, server, holders, random }
    }

    /// The percentage of other clients that is served, and the holders' connections at the server.
    fn defended(&self, defence: Defence) -> (f64, usize) {
        let limit = format!("protocol = \"tcp\"\nports = 8080\nper-source.open = {LIMIT}");
        // The autopilot would hold them below the limit, whose count is what this checks.
        let policy = format!("auto.mode = \"off\"\n{}", rig::rule("web", &limit));
        let home = Home::new(&self.network.server, &policy);
        let _agent = matches!(defence, Defence::Floodwall).then(|| home.start());
        if matches!(defence, Defence::Nftables) {
            self.network.server.sh(&format!(
                "nft 'add table inet drill; add chain inet drill in {{ type filter hook prerouting priority -150; }}
                      add rule inet drill in tcp dport 8080 ct state new meter v4 {{ ip saddr ct count over {LIMIT} }} drop
                      add rule inet drill in tcp dport 8080 ct state new meter v6 {{ ip6 saddr ct count over {LIMIT} }} drop'"
            ));
        }
        self.while_held(|| {
            let times = random_times(&mut self.random.clone(), 400, LENGTH);
            let (count, family) = (times.len(), Family::of(self.server.ip()));
            let served = self.on_clients(async {
                let (start, mut visits) = (tokio::time::Instant::now(), JoinSet::new());
                for (due, n) in times.into_iter().zip(0..) {
                    sleep_until(start + due).await;
                    let visit =
                        clients::visit(client(family, 1000 + n % 3000, 0), self.server, "/health");
                    visits.spawn(clients::timed(PATIENCE, visit));
                }
                visits.join_all().await.into_iter().flatten().count()
            });
            let host = self.container.as_ref().unwrap_or(&self.network.server);
            (
                served as f64 * 100.0 / count as f64,
                host.sh("ss -Htn state established").lines().count(),
            )
        })
    }

    /// With no limit: the time from the start of the command until a client is served.
    fn closed(&self) -> Duration {
        let home = Home::new(&self.network.server, "builtin-rules = false");
        let _agent = home.start();
        let from = client(Family::of(self.server.ip()), 1000, 0);
        let is_served = || {
            let visit = || {
                clients::timed(
                    Duration::from_millis(100),
                    clients::visit(from, self.server, "/health"),
                )
            };
            self.on_clients(async { visit().await.is_some() })
        };
        self.while_held(|| {
            assert!(!is_served(), "nginx is up before anything is closed");
            let (holders, start): (Vec<_>, _) =
                (self.holders.iter().map(IpAddr::to_string).collect(), Instant::now());
            home.cli(&format!("block add --close {}", holders.join(" ")));
            eventually("a client is served", is_served);
            start.elapsed()
        })
    }

    fn on_clients<T: Send>(&self, work: impl Future<Output = T> + Send) -> T {
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        self.network.clients.run(|| runtime().block_on(work))
    }

    fn while_held<T>(&self, work: impl FnOnce() -> T) -> T {
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(|| {
                self.on_clients(async {
                    let mut tasks = JoinSet::new();
                    for &from in self.holders.iter().cycle().take((HOLDERS * EACH) as usize) {
                        tasks.spawn(hold(from, self.server, 2000));
                    }
                    let _ = stopped.await;
                });
            });
            thread::sleep(Duration::from_secs(3));
            let (_stop, result) = (stop, work());
            result
        })
    }
}

/// Begins a request, and starts again when the connection fails.
pub async fn hold(from: IpAddr, server: SocketAddr, longest_pause_ms: u64) {
    loop {
        sleep(Duration::from_millis(fastrand::u64(..longest_pause_ms))).await;
        if let Ok(Ok(mut stream)) = timeout(PATIENCE, clients::connect(from, server)).await
            && stream.write_all(b"GET / HTTP/1.1\r\n").await.is_ok()
        {
            let _ = stream.read_u8().await;
        }
    }
}
