//! `why` beside the kernel's own verdict, over random policies.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use fastrand::Rng;
use floodwall::{
    explain::{Question, Ruling, Subject},
    home::Home,
    lists::{Contents, Entry, List, Listed},
    policy::Protocol,
};
use rig::{Caller, Family, Offline, Packet, address, hello, in_subnet, rule};

use crate::millis;

const NAMES: [&str; 3] = ["a.example", "b.example", "c.test"];

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

fn source(random: &mut Rng) -> IpAddr {
    in_subnet(pick(random, &Family::ALL), random.u32(..2), random.u32(2..6))
}

fn random_rule(random: &mut Rng, name: usize) -> String {
    let protocol = pick(random, &["", "tcp", "tcp", "udp", "icmp"]);
    let mut keys = vec![pick(random, &["", "", "", "mode = \"observe\""]).to_owned()];
    let mut maybe = |one_in: u8, key: &dyn Fn(&mut Rng) -> String| {
        keys.extend((random.u8(..one_in) == 0).then(|| key(random)));
    };
    maybe(5, &|it| format!("from = [\"{}\", \"{}\", \"@named\"]", source(it), source(it)));
    maybe(6, &|it| format!("to = \"{}\"", address(pick(it, &Family::ALL), 1)));
    maybe(6, &|_| "ttl = \"0-30\"".to_owned());
    if protocol != "icmp" {
        maybe(2, &|it| format!("ports = {}", pick(it, &[80, 80, 81])));
        maybe(6, &|_| "source-ports = \"0-30000\"".to_owned());
    }
    keys.extend((!protocol.is_empty()).then(|| format!("protocol = \"{protocol}\"")));
    if random.u8(..5) == 0 {
        keys.push(format!("action = \"{}\"", pick(random, &["pass", "drop"])));
        return rule(&format!("r{name}"), &keys.join("\n"));
    }

    let kinds: &[_] = if protocol == "tcp" { &["connections", "packets"] } else { &["packets"] };
    for (scope, one_in, rates) in
        [("per-source", 1, 1..6), ("per-subnet", 3, 3..9), ("total", 3, 4..16)]
    {
        let (kind, rate) = (pick(random, kinds), random.u8(rates));
        keys.extend((random.u8(..one_in) == 0).then(|| format!("{scope}.{kind} = \"{rate}/s\"")));
    }
    keys.extend((name % 4 == 1).then(|| "per-destination.packets = \"4/s\"".to_owned()));
    keys.extend((random.u8(..4) == 0).then(|| {
        "ban = { after = 3, within = \"1m\", for = \"2s\", spoofable = true }".to_owned()
    }));
    if protocol == "tcp" && random.bool() {
        let own = pick(random, &["each", "per-source", "total"]);
        keys.push(format!(
            "total.handshakes = \"3/s\"
             hostname = [{{ match = \"*.example\", {own}.handshakes = \"1/s\" }}, {{ match = \"{}\", action = \"drop\" }}]",
            pick(random, &["*", "*", "c.test", "z.test"])
        ));
    }
    rule(&format!("r{name}"), &keys.join("\n"))
}

fn load_random_policy(filter: &mut Offline, random: &mut Rng) {
    let feed = |name, keys| format!("[[feed]]\nname = \"{name}\"\nfile = \"unread\"\n{keys}\n");
    let mut text =
        format!("mode = \"{}\"\n", pick(random, &["enforce", "enforce", "enforce", "observe"]));
    text.extend(
        ["allow", "block", "proxies"].map(|key| format!("{key} = \"{}\"\n", source(random))),
    );
    text.extend((0..random.usize(1..6)).map(|name| random_rule(random, name)));
    text += &feed("named", "action = \"match\"");
    text += &feed("bad", "action = \"block\"\ninclude-private = true");
    text += &feed("watched", "action = \"block\"\ninclude-private = true\nmode = \"observe\"");
    text += &feed("friends", "action = \"allow\"");
    filter.policy = rig::policy(&text);
    for feed in &mut filter.policy.feeds {
        feed.contents = Arc::new(Contents::new(&[source(random).into()]));
    }
    let entry = |list| Listed { list, range: source(random).into(), expires_at: None };
    filter.entries = [List::Allow, List::Block].map(entry).into();
    filter.filter.publish(&filter.policy, &filter.entries).unwrap();
}

/// In the words of [`Offline::verdict`].
pub fn ask(filter: &Offline, question: &Question) -> String {
    let holding = filter.entries.iter().filter(|it| it.range.contains(question.address.unwrap()));
    let entries: Vec<_> = holding
        .map(|&listed| Entry { listed, tag: "t".to_owned(), comment: None, origin: None })
        .collect();
    let subject = Subject {
        filter: &filter.filter,
        policy: &filter.policy,
        entries: &entries,
        home: &Home::new(None).unwrap(),
    };
    let Ruling { verdict, reason, rule, .. } = subject.explain(question).unwrap().ruling;
    let rule = rule.map(|it| format!(" of {}", it.trim_start_matches('@'))).unwrap_or_default();
    format!("{}: {}{rule}", verdict.replace('_', " "), reason.unwrap())
}

/// While a total refuses, the kernel may ask it before a ban or a narrower limit that would too.
#[track_caller]
fn assert_agrees(told: &str, done: &str, context: &str) {
    let without_reason = |text: &str| {
        (text.split(':').next().map(str::to_owned), text.rsplit(" of ").next().map(str::to_owned))
    };
    let is_by_total = ["total-packets", "total-connections", "per-destination", "challenged"]
        .iter()
        .any(|it| done.contains(it));
    assert!(
        told == done || (is_by_total && without_reason(told) == without_reason(done)),
        "{context}: why said {told:?}, and the kernel {done:?}"
    );
}

fn reason_in(verdict: &str) -> String {
    verdict.split_once(": ").unwrap().1.split(' ').next().unwrap().to_owned()
}

#[test]
fn why_knows_sessions_and_truncated_answers() {
    use crate::sessions::{PORT, Peer, press, service};
    for (application, refusal) in [("none", "total-packets"), ("dns", "challenged")] {
        let mut filter =
            service(&format!("total.packets = \"100/s\"\napplication = \"{application}\""));
        let [client, stranger] = [1, 2].map(|n| Peer::new(Family::V4, n));
        for _ in 0..5 {
            client.exchange(&filter);
            filter.advance(millis(1100));
        }
        press(&mut filter, &[1]);
        let about = |Peer(from, port)| Question {
            address: Some(from),
            protocol: "udp".parse().ok(),
            port: Some(PORT),
            source_port: Some(port),
            to: Some(address(Family::V4, 1)),
            ..Question::default()
        };
        assert_eq!(ask(&filter, &about(client)), "passed: within-limits of udp");
        assert_eq!(ask(&filter, &about(stranger)), format!("dropped: {refusal} of udp"));
    }
}

#[test]
fn why_foretells_the_kernels_verdict_and_spends_nothing() {
    let (mut filter, mut reasons) = (Offline::new(""), BTreeSet::new());
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        filter.advance(std::time::Duration::from_hours(25));
        load_random_policy(&mut filter, random);
        for step in 0..90 {
            filter.advance(millis(random.u64(..[5, 40][seed as usize % 2])));
            let (from, port) = (source(random), pick(random, &[80, 80, 80, 81]));
            let source_port = pick(random, &[1000, 40_000]) + seed as u16 * 100 + step;
            // With the same number, a SYN from another port would be a repeat behind a NAT.
            let start = Caller::OWN_START + u32::from(step);
            let caller = Caller { start, ..Caller::new(from, source_port) };
            let (protocol, frame) = match random.u8(..4) {
                0 => ("udp", Packet::udp(from, source_port, port).hop_limit(30).frame()),
                1 if port == 81 => ("icmp", Packet::ping(from, 1).frame()),
                _ if port == 81 => (
                    "tcp",
                    Packet::tcp(from, source_port, port, Packet::SYN).numbered(start, 0).frame(),
                ),
                _ => ("tcp", caller.syn()),
            };
            let question = Question {
                address: Some(from),
                protocol: protocol.parse::<Protocol>().ok(),
                port: Some(port).filter(|_| protocol != "icmp"),
                source_port: Some(source_port).filter(|_| protocol != "icmp"),
                to: Some(address(Family::of(from), 1)),
                ttl: Some(if protocol == "udp" { 30 } else { 64 }),
                ..Question::default()
            };
            let name = pick(random, &NAMES);
            let for_hello =
                ask(&filter, &Question { hostname: Some(name.to_owned()), ..question.clone() });
            let (told, context) =
                (ask(&filter, &question), format!("seed {seed}, step {step}, {question:?}"));
            assert_agrees(&told, &filter.verdict(&frame), &context);
            reasons.insert(reason_in(&told));

            // Most SYNs finish no handshake, so that some sources stay unproven.
            let goes_on = frame == caller.syn() && told.starts_with("passed") && step % 3 == 0;
            if goes_on && caller.finish(&filter) {
                let done = filter.verdict(&caller.ack().carrying(hello::short(name)).frame());
                // The connection's own packets may have used up a limit meanwhile.
                if !done.contains("-packets") && !done.contains("banned") {
                    assert_agrees(&for_hello, &done, &context);
                    reasons.insert(reason_in(&done));
                }
            }
        }
    }
    for reason in [
        "allow-list",
        "block-list",
        "rule-drop",
        "banned",
        "challenged",
        "per-subnet-packets",
        "total-packets",
        "per-destination-packets",
        "each-handshakes",
        "hostname-drop",
    ] {
        assert!(reasons.contains(reason), "no case had {reason}: {reasons:?}");
    }
}

#[test]
fn why_knows_upkeep_and_replies() {
    for family in Family::ALL {
        let (blocked, peer, host) = (address(family, 2), address(family, 3), address(family, 1));
        let policy = format!("block = \"{blocked}\"\nbudgets.dhcp = \"1/h burst 1\"\n");
        let filter = Offline::new(&(policy + &rule("all", "action = \"drop\"")));
        filter.send(&Packet::udp(peer, 53, 6000).reversed().frame());
        filter.send(&Packet::udp(blocked, 53, 6000).reversed().frame());
        filter.send(&Packet::tcp(peer, 443, 5000, Packet::SYN).reversed().frame());
        let (server, client) = if family == Family::V4 { (67, 68) } else { (547, 546) };
        for (protocol, from, source_port, port, verdict) in [
            ("udp", blocked, server, client, "passed: upkeep"),
            // That one has used up the budget.
            ("udp", blocked, server, client, "dropped: block-list"),
            ("udp", peer, 53, 6000, "passed: reply"),
            ("udp", peer, 53, 6001, "dropped: rule-drop of all"),
            ("udp", blocked, 53, 6000, "dropped: block-list"),
            ("tcp", peer, 443, 5000, "passed: reply"),
            ("tcp", peer, 444, 5000, "dropped: rule-drop of all"),
        ] {
            let question = Question {
                address: Some(from),
                protocol: protocol.parse().ok(),
                port: Some(port),
                source_port: Some(source_port),
                to: Some(host),
                ..Question::default()
            };
            let packet = match protocol {
                "udp" => Packet::udp(from, source_port, port),
                _ => Packet::tcp(from, source_port, port, Packet::ACK),
            };
            assert_eq!([ask(&filter, &question), filter.verdict(&packet.frame())], [verdict; 2]);
        }
    }
}
