//! The drills, each with its policy and with the nftables rules that suit it best.

use std::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use rig::{Family, Packet};

use super::{
    clients::{Flood, Group, Habit, RETURNING},
    stage::{client, forged},
};

/// The requests a second that the server can answer.
pub const CAPACITY: u32 = 400;
const CEILING: u32 = 300;
/// A first SYN that is lost costs a second.
const AT_ONCE: Duration = Duration::from_millis(900);

#[derive(Clone, Default)]
pub struct Drill {
    pub name: &'static str,
    pub policy: String,
    /// The inside of a table.
    pub nftables: String,
    pub groups: Vec<Group>,
    pub flood: Option<Flood>,
    /// The SYNs a second that may reach the server.
    pub ceiling: Option<u32>,
    pub behind_nat: bool,
    pub loses_challenges: bool,
    /// Whether the clients are behind a NAT that picks a new port for each mapping.
    pub random_ports: bool,
}

/// What floodwall must achieve for a group.
#[derive(Clone, Copy)]
pub enum Goal {
    /// At least this percentage is served.
    Share(f64),
    /// Between these many are served a second.
    Rate(f64, f64),
    Report,
}

pub fn all() -> Vec<Drill> {
    [rotations(), spoofed_syns(), vec![spoofed_acks()], crowds(), vec![botnet(), retry_storm()]]
        .concat()
}

fn policy(limits: &str) -> String {
    format!("[[rule]]\nname = \"web\"\nprotocol = \"tcp\"\nports = 8080\n{limits}")
}

/// A chain that sees each SYN for the service before connection tracking does.
fn for_each_syn(sets: &str, rules: &str) -> String {
    format!(
        "{sets}
         chain syns {{\n{rules}\n}}
         chain early {{
             type filter hook prerouting priority raw
             tcp dport 8080 tcp flags & (syn | ack) == syn jump syns
         }}"
    )
}

/// A set for each family, and a rule that drops what exceeds `rate` for one of its members.
fn meter(name: &str, masks: [&str; 2], rate: u32) -> (String, String) {
    let families = [("ip", "ipv4"), ("ip6", "ipv6")].into_iter().zip(masks);
    families
        .map(|((header, kind), mask)| {
            let limit = format!("limit rate over {rate}/second burst {rate} packets");
            (
                format!("set {name}_{kind} {{ type {kind}_addr; flags dynamic; timeout 10s; size 65536; }}\n"),
                format!("update @{name}_{kind} {{ {header} saddr & {mask} {limit} }} drop\n"),
            )
        })
        .unzip()
}

const SOURCE: [&str; 2] = ["255.255.255.255", "ffff:ffff:ffff:ffff::"];
const SUBNET: [&str; 2] = ["255.255.240.0", "ffff:ffff:ffff::"];

/// Sources that have finished a handshake get four fifths of the ceiling, and others the rest.
fn known_first(before: &str) -> String {
    let (known, others) = (CEILING * 4 / 5, CEILING / 5);
    let sets = "set known4 { type ipv4_addr; flags dynamic; timeout 1d; size 262144; }
         set known6 { type ipv6_addr; flags dynamic; timeout 1d; size 262144; }
         chain learn {
             type filter hook prerouting priority filter
             ct direction original ct status assured update @known4 { ip saddr }
             ct direction original ct status assured update @known6 { ip6 saddr }
         }";
    let known =
        format!("chain known {{ limit rate {known}/second burst {known} packets accept; drop; }}");
    for_each_syn(
        &format!("{sets}\n{known}"),
        &format!(
            "{before}\nip saddr @known4 goto known\nip6 saddr @known6 goto known
             limit rate over {others}/second burst {others} packets drop"
        ),
    )
}

fn first_timers(per_second: u32, patience: Duration, goal: Goal) -> Group {
    let source = |family, n| client(family, 1000 + n % 3000, n / 3000);
    Group { name: "First-time clients", habit: Habit::Visits, source, per_second, patience, goal }
}

fn returning(per_second: u32, goal: Goal) -> Group {
    let source = |family, n| client(family, 100 + n % RETURNING, 0);
    Group {
        name: "Returning clients",
        habit: Habit::Returns,
        source,
        per_second,
        patience: AT_ONCE,
        goal,
    }
}

fn open_connections(per_second: u32) -> Group {
    Group {
        name: "Open connections",
        habit: Habit::StaysConnected,
        source: |family, n| client(family, 50 + n, 0),
        per_second,
        patience: AT_ONCE,
        goal: Goal::Share(100.0),
    }
}

/// Gives up soon and comes again, as bots and impatient people do.
fn hasty(
    name: &'static str,
    source: fn(Family, u32) -> IpAddr,
    per_second: u32,
    goal: Goal,
) -> Group {
    Group {
        name,
        habit: Habit::Visits,
        source,
        per_second,
        patience: Duration::from_millis(300),
        goal,
    }
}

fn rotations() -> Vec<Drill> {
    let in_one_source = |family, n: u32| match client(family, 1, 0) {
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() + (u128::from(n) << 40)).into(),
        only @ IpAddr::V4(_) => only,
    };
    let in_one_subnet =
        |family, n| client(family, 1, n % if family == Family::V4 { 4000 } else { 65_536 });
    let ((source_sets, per_source), (subnet_sets, per_subnet)) =
        (meter("source", SOURCE, 10), meter("subnet", SUBNET, 30));
    let drill = |name, source, budget: f64| Drill {
        name,
        policy: policy(
            "per-source.connections = \"10/s\"\nper-subnet.connections = \"30/s\"\nsubnet-prefix.ipv4 = 20",
        ),
        nftables: for_each_syn(
            &format!("{source_sets}{subnet_sets}"),
            &format!("{per_source}{per_subnet}"),
        ),
        groups: vec![
            first_timers(150, Duration::from_secs(2), Goal::Share(99.9)),
            hasty("The attacker", source, 2000, Goal::Rate(budget * 0.9, budget * 1.05)),
        ],
        ..Drill::default()
    };
    vec![
        drill(
            "Rotation, 10,000 addresses in four subnets",
            |family, n| client(family, 1 + n % 4, n / 4 % 2500),
            120.0,
        ),
        drill("Rotation, a whole subnet", in_one_subnet, 30.0),
        drill("Rotation, a whole /64 or one IPv4 address", in_one_source, 10.0),
    ]
}

fn spoofed_syns() -> Vec<Drill> {
    const RATE: u32 = 100 * CEILING;
    fn syn(family: Family, n: u32, port: u16) -> Packet {
        Packet::tcp(forged(family, n), n as u16 | 1024, port, Packet::SYN).numbered(n, 0)
    }
    // Every other packet is the one from a second earlier.
    let repeating =
        |family, n: u32, port| syn(family, (n - n % 2).saturating_sub(n % 2 * RATE), port);
    let synproxy = format!(
        "chain early {{
             type filter hook prerouting priority raw
             iifname eth0 tcp dport 8080 tcp flags & (syn | ack) == syn notrack
         }}
         chain local {{
             type filter hook input priority filter
             iifname eth0 tcp dport 8080 ct state {{ invalid, untracked }} synproxy mss 1440 wscale 7 timestamp sack-perm
             ct state invalid drop
             tcp dport 8080 ct state new limit rate over {CEILING}/second burst {CEILING} packets drop
         }}"
    );
    let plain = Drill {
        name: "Spoofed SYNs",
        policy: policy(&format!(
            "per-source.connections = \"10/s\"\ntotal.connections = \"{CEILING}/s\""
        )),
        nftables: synproxy,
        groups: vec![
            returning(150, Goal::Share(99.9)),
            first_timers(60, Duration::from_secs(2), Goal::Share(99.0)),
        ],
        flood: Some(Flood { per_second: RATE, packet: syn }),
        ceiling: Some(CEILING),
        ..Drill::default()
    };
    let patient = |goal| vec![plain.groups[0], first_timers(60, Duration::from_secs(4), goal)];
    let repeats = Some(Flood { per_second: RATE, packet: repeating });
    vec![
        plain.clone(),
        // A SYN that synproxy answers is untracked, and so is never translated.
        Drill {
            name: "Spoofed SYNs, behind DNAT",
            behind_nat: true,
            nftables: known_first(""),
            ..plain.clone()
        },
        Drill { name: "Spoofed SYNs, clients behind NAT", random_ports: true, ..plain.clone() },
        Drill { name: "Spoofed SYNs, repeated", flood: repeats, ..plain.clone() },
        Drill {
            name: "Spoofed SYNs, challenges lost",
            loses_challenges: true,
            groups: patient(Goal::Share(99.0)),
            ..plain.clone()
        },
        Drill {
            name: "Spoofed SYNs, repeated, challenges lost",
            loses_challenges: true,
            flood: repeats,
            groups: patient(Goal::Report),
            ..plain.clone()
        },
    ]
}

fn spoofed_acks() -> Drill {
    let packet = |family, n: u32, port| {
        let flags = [Packet::ACK, Packet::RST, Packet::RST | Packet::ACK][n as usize % 3];
        Packet::tcp(forged(family, n), n as u16 | 1024, port, flags)
            .numbered(n, n.wrapping_mul(77_777))
    };
    Drill {
        name: "Spoofed ACKs and resets",
        policy: policy("total.packets = \"3000/s\""),
        nftables: "chain local {
                 type filter hook input priority filter
                 tcp dport 8080 ct state invalid drop
                 tcp dport 8080 limit rate over 3000/second burst 3000 packets drop
             }"
        .to_owned(),
        groups: vec![
            open_connections(200),
            first_timers(50, Duration::from_secs(2), Goal::Share(99.0)),
        ],
        flood: Some(Flood { per_second: 30_000, packet }),
        ..Drill::default()
    }
}

fn crowds() -> Vec<Drill> {
    let [v4, v6] = Family::ALL.map(|family| client(family, 9, 0));
    let limits = format!(
        "per-source.connections = \"20/s\"\ntotal.connections = \"{CEILING}/s\"\n\
         ban = {{ after = 20, within = \"10s\", for = \"1m\" }}"
    );
    let balancer = format!("ip saddr {v4} accept\nip6 saddr {v6} accept");
    let health = Group {
        name: "The load balancer's checks",
        habit: Habit::ChecksHealth,
        source: |family, _| client(family, 9, 0),
        per_second: 10,
        patience: AT_ONCE,
        goal: Goal::Share(100.0),
    };
    let left = f64::from(CEILING - health.per_second);
    // Each comes three times, a tenth of a second apart.
    let crowd = |family, n: u32| {
        let who = n / 3 + n % 3 * 100;
        client(family, 1000 + who % 3000, who / 3000)
    };
    let plain = Drill {
        name: "A crowd at ten times the ceiling",
        policy: format!("proxies = [\"{v4}\", \"{v6}\"]\n{}", policy(&limits)),
        nftables: for_each_syn(
            "",
            &format!("{balancer}\nlimit rate over {left}/second burst {left} packets drop"),
        ),
        groups: vec![
            hasty("The crowd", crowd, 10 * CEILING, Goal::Rate(left * 0.95, left * 1.05)),
            open_connections(50),
            health,
        ],
        ..Drill::default()
    };
    let regulars =
        Group { patience: Duration::from_millis(300), ..returning(5 * CEILING, Goal::Report) };
    vec![
        plain.clone(),
        Drill {
            name: "A crowd of returning clients",
            nftables: known_first(&balancer),
            groups: vec![
                regulars,
                first_timers(50, Duration::from_secs(2), Goal::Share(99.0)),
                health,
            ],
            ..plain
        },
    ]
}

fn botnet() -> Drill {
    let (sets, per_source) = meter("source", SOURCE, 20);
    Drill {
        name: "300 bots at five times the ceiling",
        policy: policy(&format!(
            "per-source.connections = \"20/s\"\ntotal.connections = \"{CEILING}/s\""
        )),
        nftables: sets + &known_first(&per_source),
        groups: vec![
            returning(100, Goal::Share(99.0)),
            first_timers(100, Duration::from_secs(2), Goal::Share(99.0)),
            hasty(
                "The bots",
                |family, n| client(family, 400 + n % 300, 7),
                5 * CEILING,
                Goal::Rate(0.0, CEILING.into()),
            ),
        ],
        ..Drill::default()
    }
}

fn retry_storm() -> Drill {
    let (sets, per_source) = meter("source", SOURCE, 5);
    // At random gaps, one device that made all these requests would often exceed its own limit.
    let others = Group {
        name: "Four other devices",
        source: |family, n| client(family, 1, 25 + n % 4),
        ..first_timers(4, AT_ONCE, Goal::Share(100.0))
    };
    Drill {
        name: "A retry storm",
        policy: policy(&format!(
            "per-source.connections = \"5/s\"\ntotal.connections = \"{CEILING}/s\""
        )),
        nftables: for_each_syn(&sets, &per_source),
        groups: vec![
            hasty(
                "25 devices",
                |family, n| client(family, 1, n % 25),
                2500,
                Goal::Rate(118.0, 132.0),
            ),
            others,
        ],
        ..Drill::default()
    }
}
