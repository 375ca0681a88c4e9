//! The machine as a server with floodwall on it, and a measure of who gets through to it.

use std::{
    fmt,
    io::{Read, Write},
    net::IpAddr,
    ops::Deref,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rig::{
    Family, Packet, address, crowd, eventually,
    traffic::{self, Background, Wire},
};
use serde_json::Value;

use crate::machine::Machine;

pub const PACKAGE: &str = "/root/package.deb";
pub const UPGRADE: &str = "/root/upgrade.deb";
pub const POLICY: &str = "/etc/floodwall/policy.toml";
pub const ON_UPLINK: &str = "interfaces = [\"eth0\"]";
/// The rig's numbers of two clients.
pub const BLOCKED: u32 = 2;
pub const WELCOME: u32 = 3;

/// Counts probes by their source, as the first thing that the network stack does.
pub const TALLY_FILE: &str = "/etc/tally.nft";
const TALLY: &str = "table inet tally {
    set v4 { type ipv4_addr; flags dynamic; }
    set v6 { type ipv6_addr; flags dynamic; }
    chain probe { add @v4 { ip saddr counter }; add @v6 { ip6 saddr counter }; }
    chain arrival {
        type filter hook prerouting priority raw
        udp dport 9 jump probe; udp dport 9 drop
        icmp type echo-request jump probe; icmpv6 type echo-request jump probe
    }
}";

pub struct Server(Machine);

impl Deref for Server {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.0
    }
}

impl Server {
    pub fn new(machine: Machine, package: &Path, upgrade: &Path) -> Self {
        machine.copy_in(package, PACKAGE);
        machine.copy_in(upgrade, UPGRADE);
        machine.write(TALLY_FILE, TALLY);
        machine.sh(&format!("nft -f {TALLY_FILE}"));
        // Indexing man pages would take most of each installation's time.
        machine.sh("rm -f /var/lib/man-db/auto-update");
        Self(machine)
    }

    pub fn install(&self) {
        self.sh(&format!("test -e /usr/bin/floodwall || dpkg -i {PACKAGE}"));
    }

    /// Has the service run this policy, with [`BLOCKED`] in its database.
    #[track_caller]
    pub fn protect(&self, policy: &str) {
        self.install();
        self.write(POLICY, policy);
        let [v4, v6] = client(BLOCKED);
        self.sh(&format!("systemctl reload-or-restart floodwall; floodwall block add {v4} {v6}"));
    }

    /// Adds settings to the service until the result is dropped.
    #[must_use]
    pub fn override_unit(&self, settings: &str) -> Undo<'_> {
        let file = "/run/systemd/system/floodwall.service.d/check.conf";
        self.write(file, &format!("[Service]\n{settings}"));
        self.sh("systemctl daemon-reload");
        self.undo(&format!("rm {file}; systemctl daemon-reload; systemctl stop floodwall"))
    }

    /// Runs a script when the result is dropped, so that a failed check does not fail the next.
    #[must_use]
    pub fn undo(&self, script: &str) -> Undo<'_> {
        Undo { machine: self, script: format!("set +e; {script}") }
    }

    /// Starts nginx, for every [`crowd::client`]. It and floodwall stop when the result is dropped.
    #[must_use]
    pub fn serve_the_crowd(&self) -> Undo<'_> {
        let [v4, v6] = client(2);
        let undo = self
            .undo("systemctl stop floodwall nginx; ip route del default; ip -6 route del default");
        self.install();
        crowd::own_client_addresses(&self.outside);
        self.sh(&format!(
            "ip route add default via {v4}; ip route add default via {v6}; systemctl start nginx"
        ));
        undo
    }

    /// Whether nginx answers a request in time.
    pub fn answers(&self, from: IpAddr, patience: Duration) -> bool {
        let (start, mut answer) = (Instant::now(), [0; 12]);
        let to = (address(Family::of(from), 1), 80).into();
        let visit = traffic::connect(&self.outside, from, to, patience).and_then(|mut stream| {
            stream.write_all(b"HEAD / HTTP/1.0\r\n\r\n")?;
            stream.read_exact(&mut answer)
        });
        visit.is_ok() && answer.ends_with(b"200") && start.elapsed() <= patience
    }

    pub fn property(&self, name: &str) -> String {
        self.sh(&format!("systemctl show floodwall --value -p {name}")).trim().to_owned()
    }

    /// Returns once another agent than `pid` is ready.
    pub fn wait_for_successor(&self, pid: &str) {
        eventually("another agent is ready", || {
            // Asking takes time from the agent.
            thread::sleep(Duration::from_secs(3));
            self.property("MainPID") != pid && self.property("SubState") == "running"
        });
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.try_sh(&format!("floodwall --json {arguments}")).ok().json()
    }

    /// A packet count from `stats`, by a path like "reasons/reply/passed".
    pub fn packets(&self, path: &str) -> u64 {
        self.json("stats").pointer(&format!("/{path}/packets")).map_or(0, |it| it.as_u64().unwrap())
    }

    /// How many probes have reached the network stack from each group of sources.
    pub fn tally<const N: usize>(&self, groups: [[IpAddr; 2]; N]) -> [u64; N] {
        let table = self.try_sh("nft --json list table inet tally").ok().json();
        let sets = table["nftables"].as_array().unwrap().iter();
        let elements: Vec<_> =
            sets.filter_map(|it| it["set"]["elem"].as_array()).flatten().collect();
        let from = |source: IpAddr| {
            let element = elements.iter().find(|it| it["elem"]["val"] == source.to_string());
            element.map_or(0, |it| it["elem"]["counter"]["packets"].as_u64().unwrap())
        };
        groups.map(|sources| sources.map(from).iter().sum())
    }

    /// Sends a probe from each client every 2 ms, in either family by turns.
    pub fn send_probes(&self) -> Background {
        let wire = Wire::new(&self.outside);
        Background::repeat(move |n| {
            let family = Family::ALL[n as usize % 2];
            for client in [BLOCKED, WELCOME] {
                wire.send(&Packet::udp(address(family, client), 1, 9).frame());
            }
            thread::sleep(Duration::from_millis(2));
        })
    }

    /// Probes the uplink from before `action` until after it.
    pub fn probed_during(&self, action: impl FnOnce()) -> Passage {
        self.measure([client(BLOCKED), client(WELCOME)], || {
            let (probes, margin) = (self.send_probes(), Duration::from_millis(500));
            thread::sleep(margin);
            action();
            thread::sleep(margin);
            probes.finish()
        })
    }

    /// `send` returns how many probes it sent from each of the two groups.
    pub fn measure(&self, sources: [[IpAddr; 2]; 2], send: impl FnOnce() -> u64) -> Passage {
        let before = self.tally(sources);
        let sent = send();
        let after = self.tally(sources);
        Passage { sent, blocked: after[0] - before[0], welcome: after[1] - before[1] }
    }
}

pub fn client(n: u32) -> [IpAddr; 2] {
    Family::ALL.map(|family| address(family, n))
}

pub struct Undo<'a> {
    machine: &'a Machine,
    script: String,
}

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        self.machine.try_sh(&self.script);
    }
}

/// What got through from a blocked source, and from a welcome one that sent as much.
#[must_use]
#[derive(Clone, Copy)]
pub struct Passage {
    pub sent: u64,
    pub blocked: u64,
    pub welcome: u64,
}

impl Passage {
    #[track_caller]
    pub fn assert_filtered(self, when: &str) {
        println!("  {when}: {self}");
        assert!(self.blocked == 0 && self.is_most(self.welcome), "{when}: {self}");
    }

    #[track_caller]
    pub fn assert_open(self, when: &str) {
        println!("  {when}: {self}");
        assert!(self.is_most(self.blocked) && self.is_most(self.welcome), "{when}: {self}");
    }

    /// A fail-over, or a stalled emulator, loses a few.
    fn is_most(self, count: u64) -> bool {
        count > 0 && count * 10 >= self.sent * 9
    }
}

impl fmt::Display for Passage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sent, blocked, welcome } = self;
        write!(f, "of {sent} each, {blocked} blocked and {welcome} welcome probes got through")
    }
}
