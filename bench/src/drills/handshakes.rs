//! A flood of TLS handshakes from real addresses, at a server with many customers.

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use anyhow::Result;
use rig::{
    Family, Home, Network, address,
    hello::{TlsServer, greet, hello},
    traffic::PATIENCE,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
    task::JoinSet,
    time::{sleep_until, timeout},
};

use super::{
    clients::random_times,
    comparison::Comparison,
    stage::{self, Defence, client},
};
use crate::{
    report::{self, Targets},
    workloads,
};

pub const NAME: &str = "TLS handshakes";
const SECONDS: u32 = 8;
const CUSTOMERS: u32 = 50;
const PATIENCE_OF_CLIENTS: Duration = Duration::from_secs(2);
/// A large key keeps nginx's limit low enough for one machine to exceed tenfold.
pub const KEY: &str = "rsa:4096";

#[derive(Clone, Copy)]
struct Attack {
    name: &'static str,
    /// The name in its nth hello.
    asks_for: fn(u32) -> String,
    /// Whether the policy lists the customers, rather than have one wildcard.
    lists_names: bool,
}

const ATTACKS: [Attack; 3] = [
    Attack { name: "One name", asks_for: |_| "victim.example".to_owned(), lists_names: false },
    Attack { name: "Random names", asks_for: random_name, lists_names: true },
    Attack {
        name: "Random names that the wildcard matches",
        asks_for: random_name,
        lists_names: false,
    },
];

fn random_name(n: u32) -> String {
    format!("r{n}.example")
}

pub fn customer(n: u32) -> String {
    format!("shop{}.example", n % CUSTOMERS)
}

pub fn run(family: Family, is_quick: bool, targets: &mut Targets) -> Result<()> {
    let (name, capacity) = (workloads::name(family), capacity(family)?);
    let ceiling = capacity * 3 / 4;
    report::heading(
        &format!(
            "{name}: nginx bears {capacity} handshakes a second, and the ceiling is {ceiling}. Other names' clients served, and the attacker's handshakes a second"
        ),
        &["Flood", "No filter", "nftables", "floodwall"],
    );
    for attack in ATTACKS {
        let played =
            Comparison::play(Defence::ALL, is_quick, |it| play(attack, family, ceiling, it));
        report::row(
            attack.name,
            &played.cells(|it| format!("{:.1}%, {:.0}/s", it.percent_served, it.attackers_rate)),
        );
        let (what, ours) = (format!("{name}, {}", attack.name), played.ours);
        targets.at_least(&format!("{what}: the flood's pace"), ours.pace, 0.98);
        targets.at_most(
            &format!("{what}: the attacker's handshakes a second"),
            ours.attackers_rate,
            f64::from(ceiling) * 1.15,
        );
        targets.at_least(&format!("{what}: % served"), ours.percent_served, 99.0);
    }
    Ok(())
}

/// Handshakes a second, one after another.
fn capacity(family: Family) -> Result<u32> {
    let network = Network::default();
    let _server = TlsServer::start(&network.server, KEY);
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(2) {
        greet(
            &network.clients,
            address(family, 2),
            (address(family, 1), 443).into(),
            &hello(None, 0),
            PATIENCE,
        )?;
        count += 1;
    }
    Ok(count / 2)
}

#[derive(Clone, Copy)]
struct Played {
    percent_served: f64,
    attackers_rate: f64,
    pace: f64,
}

fn play(attack: Attack, family: Family, ceiling: u32, defence: Defence) -> Played {
    let network = stage::network_of_many_clients();
    let _server = TlsServer::start(&network.server, KEY);
    let each = format!("each.handshakes = \"{}/s\"", ceiling / 4);
    let sections = if attack.lists_names {
        format!(
            "{{ match-file = \"names\", {each} }}, {{ match = \"*\", total.handshakes = \"{}/s\" }}",
            ceiling / 4
        )
    } else {
        format!("{{ match = \"*.example\", {each} }}")
    };
    let keys = format!(
        "ports = 443\nper-source.connections = \"20/s\"\ntotal.handshakes = \"{ceiling}/s\"\nhostname = [{sections}]"
    );
    let home = Home::new(&network.server, &rig::rule("web", &keys));
    home.write("names", &(0..CUSTOMERS).map(|n| customer(n) + "\n").collect::<String>());
    let _agent = matches!(defence, Defence::Floodwall).then(|| home.start());
    if matches!(defence, Defence::Nftables) {
        network.server.sh(&format!(
            "nft 'add table inet drill; add chain inet drill in {{ type filter hook input priority 0; }}
                  add rule inet drill in tcp dport 443 tcp flags syn meter v4 {{ ip saddr limit rate over 20/second }} drop
                  add rule inet drill in tcp dport 443 tcp flags syn meter v6 {{ ip6 saddr limit rate over 20/second }} drop
                  add rule inet drill in tcp dport 443 tcp flags syn limit rate over {ceiling}/second burst {ceiling} packets drop'"
        ));
    }

    let server = SocketAddr::from((address(family, 1), 443));
    network.clients.run(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // Each name has had one visitor before the attack.
        for n in 0..CUSTOMERS {
            runtime.block_on(fetch(client(family, 200 + n, 0), server, customer(n))).unwrap();
            std::thread::sleep(Duration::from_millis(20));
        }
        std::thread::sleep(Duration::from_secs(3));
        let attackers = at_rate(ceiling * 10, move |n| {
            open(client(family, 1 + n % 8, n / 8 % 500), server, (attack.asks_for)(n), n)
        });
        let clients = at_rate(ceiling / 3, move |n| {
            fetch(client(family, 20 + n % 100, n / 100), server, customer(n))
        });
        let ((answered, pace), (served, _)) =
            runtime.block_on(async { tokio::join!(attackers, clients) });
        Played {
            percent_served: f64::from(served) * 100.0 / f64::from(ceiling / 3 * SECONDS),
            attackers_rate: f64::from(answered) / f64::from(SECONDS),
            pace,
        }
    })
}

/// Returns how many visits succeeded in time, and the share of the rate at which they began.
async fn at_rate<F: Future<Output = Result<()>> + Send + 'static>(
    rate: u32,
    visit: impl Fn(u32) -> F,
) -> (u32, f64) {
    let (start, mut visits) = (tokio::time::Instant::now(), JoinSet::new());
    let times = random_times(&mut fastrand::Rng::new(), rate, Duration::from_secs(SECONDS.into()));
    for (due, n) in times.into_iter().zip(0..) {
        sleep_until(start + due).await;
        visits.spawn(timeout(PATIENCE_OF_CLIENTS, visit(n)));
    }
    let pace = f64::from(SECONDS) / start.elapsed().as_secs_f64();
    (visits.join_all().await.iter().filter(|it| matches!(it, Ok(Ok(())))).count() as u32, pace)
}

/// Has the server sign a handshake, and leaves.
pub async fn open(from: IpAddr, server: SocketAddr, name: String, seed: u32) -> Result<()> {
    let socket = if from.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind((from, 0).into())?;
    let mut stream = socket.connect(server).await?;
    stream.write_all(&hello(Some(name.as_bytes()), seed.into())).await?;
    Ok(stream.read_u8().await.map(drop)?)
}

pub async fn fetch(from: IpAddr, server: SocketAddr, name: String) -> Result<()> {
    let client = floodwall::web::client().no_proxy().tls_danger_accept_invalid_certs(true);
    let client = client.local_address(from).resolve(&name, server).build()?;
    let page = client.get(format!("https://{name}/")).send().await?.text().await?;
    anyhow::ensure!(page == format!("served {name}"), "the page is {page:?}");
    Ok(())
}
