//! The network, the server and the defence of one drill.

use std::{fs, net::SocketAddr};

use fastrand::Rng;
pub use rig::crowd::{client, forged};
use rig::{Agent, Family, Home, Host, Network, address, eventually, servers::Nginx, traffic};

use super::scenarios::{CAPACITY, Drill};

#[derive(Clone, Copy)]
pub enum Defence {
    None,
    Nftables,
    Floodwall,
}

impl Defence {
    pub const ALL: [Self; 3] = [Self::None, Self::Nftables, Self::Floodwall];
}

pub(super) struct Stage {
    pub network: Network,
    pub family: Family,
    pub server: SocketAddr,
    container: Option<Host>,
    _nginx: Nginx,
}

impl Stage {
    pub fn new(drill: &Drill, family: Family) -> Self {
        let network = network_of_many_clients();
        if drill.loses_challenges {
            network.lose_challenges();
        }
        if drill.random_ports {
            network.clients.sh("nft 'add table inet nat
                  add chain inet nat out { type nat hook postrouting priority 100; }
                  add rule inet nat out tcp dport 8080 snat ip to ip saddr fully-random
                  add rule inet nat out tcp dport 8080 snat ip6 to ip6 saddr fully-random'");
        }
        let container = drill.behind_nat.then(|| network.add_container());
        let host = container.as_ref().unwrap_or(&network.server);

        let nginx = Nginx::start(host, 8192, CAPACITY);
        let server = (address(family, 1), 8080).into();
        let stage = Self { network, family, server, container, _nginx: nginx };
        eventually("nginx answers", || {
            let from = address(family, 3);
            traffic::connect(&stage.network.clients, from, stage.server, traffic::SILENCE).is_ok()
        });
        // This comes after any other chain, so it counts what the server's TCP is handed.
        stage.host().sh("nft 'add table inet seen; add counter inet seen syns
                  add chain inet seen in { type filter hook input priority 1000; }
                  add rule inet seen in tcp flags & (syn | ack) == syn counter name syns'");
        stage
    }

    fn host(&self) -> &Host {
        self.container.as_ref().unwrap_or(&self.network.server)
    }

    pub fn syns_seen(&self) -> u64 {
        let listing: serde_json::Value =
            serde_json::from_str(&self.host().sh("nft --json list counter inet seen syns"))
                .unwrap();
        listing["nftables"][1]["counter"]["packets"].as_u64().unwrap()
    }

    pub fn defend(&self, drill: &Drill, defence: Defence) -> Running<'_> {
        let server = &self.network.server;
        match defence {
            Defence::None => Running(None),
            Defence::Nftables => {
                server.sh(&format!(
                    "nft -f - <<'END'\ntable inet drill {{\n{}\n}}\nEND\n\
                     echo 0 > /proc/sys/net/netfilter/nf_conntrack_tcp_loose",
                    drill.nftables
                ));
                Running(None)
            }
            Defence::Floodwall => {
                let home = Home::new(server, &drill.policy);
                Running(Some((home.start(), home)))
            }
        }
    }
}

pub struct Running<'a>(Option<(Agent, Home<'a>)>);

impl Running<'_> {
    pub fn bans(&self) -> usize {
        self.0.as_ref().map_or(0, |(_, home)| home.listed("ban").len())
    }
}

/// A network whose clients' side owns every [`client`] address.
pub fn network_of_many_clients() -> Network {
    let network = Network::default();
    let [v4, v6] = Family::ALL.map(|family| address(family, 2));
    network.server.sh(&format!("ip route add default via {v4}; ip route add default via {v6}"));
    rig::crowd::own_client_addresses(&network.clients);
    network.carry_challenges();
    network
}

/// Gives each new flow to the server one of `count` addresses, at random. It takes the place of
/// those of the test address `from`, or of any.
pub fn spread_clients(
    network: &Network,
    family: Family,
    random: &mut Rng,
    from: Option<u32>,
    count: u32,
) {
    let (first, ip) = (random.u32(..1000), if family == Family::V4 { "ip" } else { "ip6" });
    let offset = from.map_or(0, |it| it % 2 * 1000);
    let pool = (0..count)
        .map(|n| format!("{n} : {}", client(family, (offset + first + n) % 4096, first + offset)));
    let source = from.map(|it| format!("{ip} saddr {}", address(family, it))).unwrap_or_default();
    let rules = format!(
        "table inet spread {{ chain out {{
             type nat hook postrouting priority 100
             {source} {ip} daddr {} snat {ip} to numgen random mod {count} map {{ {} }}
         }}; }}",
        address(family, 1),
        pool.collect::<Vec<_>>().join(", ")
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, rules).unwrap();
    network.clients.sh(&format!("nft -f {}", file.path().display()));
}
