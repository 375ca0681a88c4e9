//! The policies under which the builds are compared: the built-in one, the examples, and
//! generated ones.

use std::{fmt, fs};

use anyhow::{Context, Result};
use fastrand::Rng;
use rig::{Family, address};

use super::addresses::{self, PORTS, pick};

#[derive(Default)]
pub struct Case {
    pub name: String,
    pub policy: String,
    /// The ranges in each of the policy's feeds.
    pub feeds: Vec<Vec<String>>,
    pub is_ip_link: bool,
    /// For the traffic and the hash secret.
    pub seed: u64,
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let link = if self.is_ip_link { "IP" } else { "Ethernet" };
        write!(out, "# {}: {link} link, feeds {:?}\n{}", self.name, self.feeds, self.policy)
    }
}

pub fn all(generated: u64, seed: u64) -> Result<Vec<Case>> {
    let mut cases = vec![Case { name: "built-in".to_owned(), ..Case::default() }];
    for entry in fs::read_dir("examples").context("cannot list examples/; run in the checkout")? {
        let entry = entry?;
        let (name, policy) = (entry.file_name().display().to_string(), entry.path());
        cases.push(Case { name, policy: fs::read_to_string(policy)?, ..Case::default() });
    }
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    let mut seeds = Rng::with_seed(seed);
    cases.iter_mut().for_each(|case| case.seed = seeds.u64(..));
    cases.extend((0..generated).map(|number| Generator(seeds.fork()).case(number)));
    Ok(cases)
}

struct Generator(Rng);

impl Generator {
    fn case(mut self, number: u64) -> Case {
        let mut lines = vec![format!("builtin-rules = {}", self.one_in(3))];
        if self.one_in(10) {
            lines.push("mode = \"observe\"".to_owned());
        }
        for list in ["allow", "block", "proxies"] {
            if self.one_in(2) {
                lines.push(format!("{list} = {:?}", self.ranges()));
            }
        }
        lines.extend(self.budgets_and_tables());
        let mut feeds = Vec::new();
        while feeds.len() < 3 && self.one_in(3) {
            let block = "action = \"block\"\ninclude-private = true";
            let observed = format!("{block}\nmode = \"observe\"");
            let keys = pick(&mut self.0, &[block, &observed, "action = \"allow\""]);
            lines.push(format!("[[feed]]\nname = \"f{}\"\nfile = \"unread\"\n{keys}", feeds.len()));
            feeds.push(self.ranges());
        }
        for index in 0..self.0.u8(1..=6) {
            lines.push(format!("[[rule]]\nname = \"r{index}\""));
            lines.extend(self.rule(feeds.len()));
        }
        Case {
            name: format!("generated-{number}"),
            policy: lines.join("\n"),
            feeds,
            is_ip_link: self.one_in(12),
            seed: self.0.u64(..),
        }
    }

    fn budgets_and_tables(&mut self) -> Vec<String> {
        let budgets = "neighbour-discovery multicast dhcp icmp-errors flow-errors \
                       orphan-fragments orphan-fragments-per-source challenges";
        let tables = "buckets opened-flows heard-flows accepted-flows proven-sources challenges \
                      bans hellos";
        let mut lines = Vec::new();
        for budget in budgets.split(' ') {
            if self.one_in(4) {
                lines.push(format!("budgets.{budget} = {:?}", self.rate(2)));
            }
        }
        if self.one_in(3) {
            let small = |table| format!("tables.{table} = {}", 64 << self.0.u8(..4));
            lines.extend(tables.split(' ').map(small));
        }
        lines
    }

    fn rule(&mut self, feeds: usize) -> Vec<String> {
        let protocol = pick(&mut self.0, &["tcp", "tcp", "tcp", "udp", "udp", "icmp", "50", ""]);
        let has_tcp = matches!(protocol, "tcp" | "");
        let mut lines = self.matches(protocol, feeds);
        if self.one_in(8) {
            lines.push("mode = \"observe\"".to_owned());
        }
        if self.one_in(6) {
            lines.push(format!("action = {:?}", pick(&mut self.0, &["pass", "drop"])));
            return lines;
        }

        let is_plain = self.one_in(4);
        let mut limits = Vec::new();
        for (scope, scale) in [("per-source", 1), ("per-subnet", 3), ("total", 6)] {
            let is_used = if scope == "per-source" { !self.one_in(5) } else { !is_plain };
            for measure in ["packets", "bytes", "connections"] {
                if is_used && (has_tcp || measure != "connections") && self.0.u8(..5) < 2 {
                    limits.push((scope, measure, scale));
                }
            }
        }
        if limits.is_empty() {
            limits.push(("per-source", "packets", 1));
        }
        for &(scope, measure, scale) in &limits {
            let rate = if measure == "bytes" { self.byte_rate(scale) } else { self.rate(scale) };
            lines.push(format!("{scope}.{measure} = {rate:?}"));
        }

        let has = |scope| limits.iter().any(|it| it.0 == scope);
        if has("per-source") && self.one_in(4) {
            let (ipv4, ipv6) = (self.0.u8(29..=32), pick(&mut self.0, &[56, 62, 64, 128]));
            lines.push(format!("source-prefix = {{ ipv4 = {ipv4}, ipv6 = {ipv6} }}"));
        }
        if has("per-subnet") && self.one_in(4) {
            let (ipv4, ipv6) = (self.0.u8(16..=28), self.0.u8(40..=56));
            lines.push(format!("subnet-prefix = {{ ipv4 = {ipv4}, ipv6 = {ipv6} }}"));
        }
        if has_tcp && (has("per-subnet") || has("total")) && self.one_in(5) {
            lines.push("challenge = false".to_owned());
        }
        let can_ban = limits.iter().any(|it| it.0 == "per-source" && it.1 != "bytes");
        if can_ban && !is_plain && self.one_in(2) {
            lines.push(self.ban(protocol == "tcp"));
        }
        if protocol == "tcp" && !is_plain && !self.one_in(3) {
            lines.extend(self.hostnames());
        }
        lines
    }

    fn matches(&mut self, protocol: &str, feeds: usize) -> Vec<String> {
        let mut lines = match protocol {
            "" => Vec::new(),
            "50" => vec!["protocol = 50".to_owned()],
            _ => vec![format!("protocol = {protocol:?}")],
        };
        if matches!(protocol, "tcp" | "udp" | "") {
            match self.0.u8(..6) {
                0..3 => {}
                3 => lines.push(format!("ports = \"20-{}\"", pick(&mut self.0, &PORTS))),
                _ => lines.push(format!("ports = {:?}", self.0.choose_multiple(PORTS, 3))),
            }
            if self.one_in(10) {
                lines.push("source-ports = [53, 123, \"40000-50000\"]".to_owned());
            }
        }
        if self.one_in(5) {
            let mut from = self.ranges();
            from.extend((feeds > 0).then(|| format!("@f{}", self.0.usize(..feeds))));
            lines.push(format!("from = {from:?}"));
        }
        if self.one_in(10) {
            lines.push(format!("to = \"{}\"", address(pick(&mut self.0, &Family::ALL), 1)));
        }
        lines
    }

    fn ban(&mut self, is_tcp: bool) -> String {
        let (after, is_spoofable) = (self.0.u8(1..30), !is_tcp || self.one_in(3));
        let within = pick(&mut self.0, &["200ms", "5s", "1m"]);
        let lengths = pick(&mut self.0, &[&["1s"][..], &["1s", "5s", "1m"], &["10m", "1h"]]);
        let forgive = pick(&mut self.0, &["10s", "1d"]);
        format!(
            "ban = {{ after = {after}, within = {within:?}, for = {lengths:?}, \
             forgive-after = {forgive:?}, spoofable = {is_spoofable} }}"
        )
    }

    fn hostnames(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.one_in(2) {
            lines.push(format!("total.handshakes = {:?}", self.low_rate()));
        }
        match self.0.u8(..4) {
            0 => lines.push("unfollowed = \"drop\"".to_owned()),
            1 => lines.push(format!("unfollowed = {:?}", self.low_rate())),
            _ => {}
        }
        for pattern in &["*.shop.example", "good.example", "*"][..self.0.usize(1..=3)] {
            lines.push(format!("[[rule.hostname]]\nmatch = {pattern:?}"));
            if self.one_in(3) {
                lines.push(format!("action = {:?}", pick(&mut self.0, &["pass", "drop"])));
                continue;
            }
            let count = self.0.usize(1..=3);
            for scope in self.0.choose_multiple(["per-source", "each", "total"], count) {
                lines.push(format!("{scope}.handshakes = {:?}", self.low_rate()));
            }
        }
        lines
    }

    fn rate(&mut self, scale: u32) -> String {
        let most = pick(&mut self.0, &[10, 50, 500]) * scale;
        let (rate, burst) = (self.0.u32(1..most), self.0.u32(1..most));
        match self.0.u8(..4) {
            0 => format!("{rate}/min burst {burst}"),
            1 => format!("{rate}/s burst {burst}"),
            _ => format!("{rate}/s"),
        }
    }

    /// For hellos, of which few get as far as their limits.
    fn low_rate(&mut self) -> String {
        format!("{}/s burst {}", self.0.u8(1..20), self.0.u8(1..12))
    }

    fn byte_rate(&mut self, scale: u32) -> String {
        let most = pick(&mut self.0, &[5, 100]) * scale;
        format!("{}KB/s", self.0.u32(1..most))
    }

    fn ranges(&mut self) -> Vec<String> {
        (0..self.0.u8(1..=3)).map(|_| addresses::range(&mut self.0)).collect()
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.0.u8(..count) == 0
    }
}
