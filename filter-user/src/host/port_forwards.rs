//! The ports that the firewall forwards, as Docker and Podman do for a container's published ones.
//!
//! The kernel keeps such rules in several forms, which only the firewalls' own tools can all read.

use std::{
    net::{IpAddr, SocketAddr},
    process::{Command, Stdio},
};

use filter_common::protocol::{TCP, UDP};

/// Each prints the rules that exist, and changes nothing.
const LISTINGS: [&[&str]; 3] =
    [&["nft", "--terse", "--numeric", "list", "ruleset"], &["iptables-save"], &["ip6tables-save"]];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortForward {
    pub protocol: u8,
    /// The port that packets arrive for.
    pub published: u16,
    /// `None` for a redirect to this host itself.
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// Those of single ports. A tool that is missing, or that this user may not run, adds none.
pub fn port_forwards() -> Vec<PortForward> {
    let mut found = Vec::new();
    for listing in LISTINGS {
        let mut command = Command::new(listing[0]);
        if let Ok(output) = command.args(&listing[1..]).stdin(Stdio::null()).output() {
            found.extend(String::from_utf8_lossy(&output.stdout).lines().flat_map(parse));
        }
    }
    found.sort_unstable();
    found.dedup();
    found
}

/// Reads a rule as `nft` or `iptables-save` prints it.
fn parse(rule: &str) -> Vec<PortForward> {
    // Every second part is a quoted comment or name.
    let words = rule.split('"').step_by(2).flat_map(|it| it.split([' ', '\t', ',', '{', '}']));
    let words: Vec<_> = words.filter(|it| !it.is_empty()).collect();
    let after =
        |wanted: &[&str]| Some(&words[words.iter().position(|it| wanted.contains(it))? + 1..]);

    let (Some(ports), Some(action)) = (
        after(&["dport", "--dport", "--dports"]),
        after(&["dnat", "redirect", "DNAT", "REDIRECT"]),
    ) else {
        return Vec::new();
    };
    let target =
        action.windows(2).find(|it| matches!(it[0], "to" | "--to-destination" | "--to-ports"));
    let Some((address, port)) = target.and_then(|it| parse_target(it[1])) else {
        return Vec::new();
    };
    let is_negated = words.windows(2).any(|it| it[0] == "!" && it[1].starts_with("--dport"));

    let mut found = Vec::new();
    for (protocol, name) in [(TCP, "tcp"), (UDP, "udp")] {
        // In a set of protocols, `nft --numeric` gives their numbers.
        let in_set =
            after(&["l4proto"]).into_iter().flatten().map_while(|it| it.parse::<u8>().ok());
        if is_negated || !(words.contains(&name) || in_set.into_iter().any(|it| it == protocol)) {
            continue;
        }
        for published in ports.iter().map_while(|it| it.parse().ok()) {
            found.push(PortForward {
                protocol,
                published,
                address,
                port: port.unwrap_or(published),
            });
        }
    }
    found
}

fn parse_target(text: &str) -> Option<(Option<IpAddr>, Option<u16>)> {
    let both = text.parse::<SocketAddr>().ok().map(|it| (Some(it.ip()), Some(it.port())));
    both.or_else(|| Some((Some(text.trim_matches(['[', ']']).parse().ok()?), None)))
        .or_else(|| Some((None, Some(text.trim_start_matches(':').parse().ok()?))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_firewalls_rules_are_read() {
        for (rule, expected) in [
            (
                "-A DOCKER ! -i docker0 -p tcp -m tcp --dport 8080 -j DNAT --to-destination 172.17.0.2:80",
                "6 8080 172.17.0.2 80",
            ),
            (
                "-A DOCKER -p udp -m udp --dport 5353 -j DNAT --to-destination [fd00::2]:53",
                "17 5353 fd00::2 53",
            ),
            (
                "-A PREROUTING -p tcp -m multiport --dports 80,81 -j REDIRECT --to-ports 3000",
                "6 80 host 3000; 6 81 host 3000",
            ),
            ("\t\ttcp dport 80 counter packets 6 bytes 17 redirect to :3000", "6 80 host 3000"),
            (
                "meta l4proto { 6, 17 } th dport 8080 dnat ip6 to fd00::2",
                "6 8080 fd00::2 8080; 17 8080 fd00::2 8080",
            ),
            ("udp dport 53 dnat ip to 10.0.0.2:5353 comment \"not tcp\"", "17 53 10.0.0.2 5353"),
            ("-A X -p tcp -m tcp ! --dport 22 -j DNAT --to-destination 10.0.0.2:80", ""),
            ("tcp dport != 22 dnat to 10.0.0.2:80", ""),
            ("tcp dport 8000-8099 dnat to 10.0.0.2", ""),
            ("tcp dport 22 accept", ""),
        ] {
            let show = |it: &PortForward| {
                let address = it.address.map_or("host".to_owned(), |it| it.to_string());
                format!("{} {} {address} {}", it.protocol, it.published, it.port)
            };
            assert_eq!(
                parse(rule).iter().map(show).collect::<Vec<_>>().join("; "),
                expected,
                "{rule}"
            );
        }
    }
}
