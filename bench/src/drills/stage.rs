//! The network, the server and the defence of one drill.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    process::{Child, Command},
};

use rig::{Agent, Daemon, Family, Home, Host, Network, address, eventually, traffic};
use tempfile::TempDir;

use super::scenarios::{CAPACITY, Drill};

/// Client `n` of a subnet. The clients' side owns all of these. IPv4 subnets are /20s.
pub fn client(family: Family, subnet: u32, n: u32) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::from_bits((10 << 24) + (subnet << 12) + n + 1).into(),
        Family::V6 => ipv6(0, subnet, n),
    }
}

/// One of a million addresses that nobody owns, each in a subnet that few others share.
pub fn forged(family: Family, n: u32) -> IpAddr {
    let scattered = n.wrapping_mul(0x9e37_79b1) % (1 << 20);
    match family {
        Family::V4 => Ipv4Addr::from_bits((32 << 24) + (scattered << 9) + 1).into(),
        Family::V6 => ipv6(1 + (scattered >> 16), scattered & 0xffff, 0),
    }
}

fn ipv6(provider: u32, subnet: u32, n: u32) -> IpAddr {
    Ipv6Addr::new(0x3fff, provider as u16, subnet as u16, n as u16, 0, 0, 0, 1).into()
}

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
    _nginx: Daemon,
    _files: TempDir,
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

        let files = TempDir::new().unwrap();
        let nginx = start_nginx(host, &files, 8192);
        let server = (address(family, 1), 8080).into();
        let stage =
            Self { network, family, server, container, _nginx: Daemon(nginx), _files: files };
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

/// `limit_req` stands for an application: beyond its capacity, requests get an error.
pub fn start_nginx(host: &Host, files: &TempDir, connections: u32) -> Child {
    let configuration = format!(
        "daemon off; master_process off; pid pid; error_log /dev/null crit;
         events {{ worker_connections {connections}; }}
         http {{
             access_log off; keepalive_requests 100000;
             limit_req_zone $server_port zone=application:1m rate={CAPACITY}r/s;
             server {{
                 listen [::]:8080 ipv6only=off backlog=4096;
                 location = /health {{ empty_gif; }}
                 location / {{ limit_req zone=application burst={CAPACITY} nodelay; empty_gif; }}
             }}
         }}"
    );
    fs::write(files.path().join("nginx.conf"), configuration).unwrap();
    let mut nginx = Command::new("nginx");
    host.spawn(nginx.arg("-p").arg(files.path()).args(["-c", "nginx.conf", "-e", "/dev/null"]))
}

/// A network whose clients' side owns every [`client`] address.
pub fn network_of_many_clients() -> Network {
    let network = Network::default();
    let [v4, v6] = Family::ALL.map(|family| address(family, 2));
    network.server.sh(&format!("ip route add default via {v4}; ip route add default via {v6}"));
    network.clients.sh("ip route add local 10.0.0.0/8 dev lo; ip route add local 3fff::/32 dev lo
             echo 1 > /proc/sys/net/ipv6/ip_nonlocal_bind");
    network.carry_challenges();
    network
}
