//! A server and its clients, in namespaces with no route out.

use std::{
    net::IpAddr,
    process::{Child, Command},
};

use filter_common::address::Family;
use floodwall::demo::namespace::Namespace;

use crate::{Ran, address};

pub const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

pub struct Host(pub Namespace);

impl Default for Host {
    fn default() -> Self {
        let host = Self(Namespace::new().expect("these tests need root"));
        // Waiting for duplicate address detection would hold up every test by a second.
        host.sh("echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad");
        host
    }
}

impl Host {
    /// Runs `work` inside. Sockets that it opens stay there.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.0.run(|| Ok(work())).unwrap()
    }

    pub fn spawn(&self, command: &mut Command) -> Child {
        self.run(|| command.spawn().unwrap())
    }

    pub fn try_sh(&self, script: &str) -> Ran {
        self.run(|| Command::new("sh").args(["-ec", script]).output().unwrap().into())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).ok().stdout
    }

    /// Gives an interface the test addresses with these numbers, in both families.
    pub fn add_addresses(&self, interface: &str, numbers: &[u32]) {
        for (family, prefix) in [(Family::V4, 15), (Family::V6, 32)] {
            self.add(interface, numbers.iter().map(|&n| address(family, n)).collect(), prefix);
        }
    }

    pub fn add(&self, interface: &str, addresses: Vec<IpAddr>, prefix: u8) {
        self.0.add_addresses(interface, addresses, prefix).unwrap();
    }

    /// Adds a container behind this host's NAT, as Docker would. Its port 8080 is published.
    #[must_use]
    pub fn add_container(&self) -> Host {
        let container = Host::default();
        self.0.join("docker0", &container.0, "eth0").unwrap();
        self.sh(
            "ip addr add 172.17.0.1/16 dev docker0; ip addr add fd00::1/64 dev docker0
             echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding
             nft 'add table inet nat
                  add chain inet nat out { type nat hook postrouting priority 100; }
                  add rule inet nat out iifname docker0 masquerade
                  add chain inet nat in { type nat hook prerouting priority -100; }
                  add rule inet nat in iifname eth0 meta l4proto { tcp, udp } th dport 8080 dnat ip to 172.17.0.2
                  add rule inet nat in iifname eth0 meta l4proto { tcp, udp } th dport 8080 dnat ip6 to fd00::2'",
        );
        container.sh("ip addr add 172.17.0.2/16 dev eth0; ip addr add fd00::2/64 dev eth0
             ip route add default via 172.17.0.1; ip route add default via fd00::1");
        container
    }

    /// The id of the XDP program on an interface.
    pub fn xdp_program(&self, name: &str) -> Option<u32> {
        let all = self.run(|| floodwall::host::interfaces().unwrap());
        all.into_iter().find(|it| it.name == name)?.xdp.map(|xdp| xdp.program)
    }
}

/// A program that a test started. Dropping it ends it.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The server has address 1 on `eth0`, and the clients have 2, 3 and 4 on their own `eth0`.
pub struct Network {
    pub server: Host,
    pub clients: Host,
}

impl Default for Network {
    fn default() -> Self {
        let network = Self { server: Host::default(), clients: Host::default() };
        network.plug_in();
        network
    }
}

impl Network {
    /// Creates the link, again if it has been deleted.
    pub fn plug_in(&self) {
        self.server.0.join("eth0", &self.clients.0, "eth0").unwrap();
        self.server.sh("ip link set eth0 address 02:00:00:00:00:01");
        self.clients.sh("ip link set eth0 address 02:00:00:00:00:02");
        self.server.add_addresses("eth0", &[1]);
        self.clients.add_addresses("eth0", &[2, 3, 4]);
    }

    /// A veth loses what native XDP sends back, unless its other end polls as a card would.
    pub fn carry_challenges(&self) {
        self.clients.sh("ethtool -K eth0 gro on");
    }

    /// Drops challenges at the clients, as some NATs do. No other ACK has a window of 0 here.
    pub fn lose_challenges(&self) {
        self.clients.sh("nft 'add table inet lossy
                  add chain inet lossy in { type filter hook prerouting priority raw; }
                  add rule inet lossy in tcp flags == ack tcp window 0 drop'");
    }

    pub fn add_container(&self) -> Host {
        self.server.add_container()
    }
}
