//! Rules on length, flags, types, fragments, payloads and `not-from`, and invalid packets.

use std::net::IpAddr;

use fastrand::Rng;
use floodwall::{explain::Question, policy::Protocol};
use rig::{Family, Offline, Packet, address, rule, tagged};

use crate::{buffers, why};

const FLAGS: [&str; 8] = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"];
/// Few, so that patterns often match. They differ in either half.
const BYTES: [u8; 3] = [0x00, 0x0f, 0xa0];
/// Types that no step before the rules takes.
const TYPES: [u8; 4] = [0, 8, 13, 128];
/// What a first fragment holds after its IP headers.
const FRAGMENT: usize = 48;

/// What the test knows of a packet that it made.
#[derive(Debug)]
struct Sent {
    source: IpAddr,
    protocol: u8,
    length: usize,
    /// TCP's flags, or ICMP's type.
    kind: u8,
    is_fragment: bool,
    /// As far as the first frame holds it.
    payload: Vec<u8>,
    frames: Vec<Vec<u8>>,
}

fn random_packet(random: &mut Rng) -> Sent {
    let family = Family::ALL[random.usize(..2)];
    let (source, options) = (address(family, random.u32(2..8)), random.usize(..4));
    let (flags, icmp_type) = (random.u8(..), TYPES[random.usize(..4)]);
    let (protocol, kind, header, packet) = match random.u8(..4) {
        0 => (6, flags, 20 + 4 * options, Packet::tcp(source, 1, 2, flags).tcp_options(options)),
        1 => (17, 0, 8, Packet::udp(source, 1, 2)),
        2 => (
            if family == Family::V4 { 1 } else { 58 },
            icmp_type,
            8,
            Packet::icmp(source, icmp_type, [0; 4]),
        ),
        _ => (47, 0, 0, Packet::raw(source, 47)),
    };
    let length = if random.bool() { random.usize(..8) } else { random.usize(..140) };
    let mut payload: Vec<_> = (0..length).map(|_| BYTES[random.usize(..3)]).collect();
    let extras = if random.bool() { 0 } else { random.usize(..4) };
    let packet = packet.carrying(payload.clone()).extras(extras);
    let is_fragment = header + length > FRAGMENT && random.u8(..3) == 0;
    let mut frames = vec![packet.frame()];
    if is_fragment {
        frames = packet.fragments(random.u16(..), FRAGMENT);
        payload.truncate(FRAGMENT - header);
    }
    let (length, tags) = (frames[0].len() - 14, random.usize(..5).saturating_sub(2));
    // Ethernet's padding is no payload.
    let frames = frames.iter().map(|it| [tagged(it, tags), vec![0; 6]].concat()).collect();
    Sent { source, protocol, length, kind, is_fragment, payload, frames }
}

type Test = Box<dyn Fn(&Sent) -> bool>;

/// A key, and the obvious way to test for it.
fn random_condition(random: &mut Rng, kind: u8) -> (String, Test) {
    match kind {
        0 => {
            let first = random.usize(20..200);
            let last = first + random.usize(..60);
            (
                format!("length = \"{first}-{last}\""),
                Box::new(move |it| (first..=last).contains(&it.length)),
            )
        }
        1 => {
            let set = random.u8(..) & random.u8(..) & random.u8(..) | 1 << random.u8(..8);
            let clear = random.u8(..) & random.u8(..) & !set;
            let names = |bits: u8| {
                (0..8).filter(|it| bits >> it & 1 != 0).map(|it| FLAGS[it]).collect::<Vec<_>>()
            };
            (
                format!("tcp-flags = {{ set = {:?}, clear = {:?} }}", names(set), names(clear)),
                Box::new(move |it| it.protocol == 6 && it.kind & (set | clear) == set),
            )
        }
        2 => {
            let types = [(); 2].map(|()| TYPES[random.usize(..4)]);
            (
                format!("icmp-types = {types:?}"),
                Box::new(move |it| [1, 58].contains(&it.protocol) && types.contains(&it.kind)),
            )
        }
        3 => {
            let wanted = random.bool();
            (format!("fragment = {wanted}"), Box::new(move |it| it.is_fragment == wanted))
        }
        4 => {
            let sources =
                [(); 4].map(|()| address(Family::ALL[random.usize(..2)], random.u32(2..8)));
            (
                format!("not-from = {:?}", sources.map(|it| it.to_string())),
                Box::new(move |it| !sources.contains(&it.source)),
            )
        }
        _ => {
            let (texts, tests): (Vec<_>, Vec<_>) =
                (0..random.u8(1..3)).map(|_| random_payload(random)).unzip();
            (
                format!("payload = [{}]", texts.join(", ")),
                Box::new(move |it| tests.iter().any(|test| test(it))),
            )
        }
    }
}

fn random_payload(random: &mut Rng) -> (String, Test) {
    let offset = if random.bool() { random.usize(..6) } else { random.usize(..=124) };
    let mask: Vec<u8> =
        (0..random.usize(2..=4)).map(|_| [0xff, 0xff, 0x0f, 0x81, 0][random.usize(..5)]).collect();
    let bytes: Vec<_> = mask.iter().map(|mask| BYTES[random.usize(..3)] & mask).collect();
    let hex = |all: &[u8]| all.iter().map(|it| format!("{it:02x}")).collect::<Vec<_>>().concat();
    let text =
        format!("{{ offset = {offset}, hex = \"{}\", mask = \"{}\" }}", hex(&bytes), hex(&mask));
    let test = move |it: &Sent| {
        let found = it.payload.get(offset..offset + bytes.len());
        found.is_some_and(|it| it.iter().zip(&mask).map(|(a, b)| a & b).eq(bytes.iter().copied()))
    };
    (text, Box::new(test))
}

/// Loads rules of which the first `inert` can never match, and returns the others' tests.
fn load_random_rules(
    filter: &mut Offline,
    random: &mut Rng,
    inert: usize,
    count: usize,
) -> Vec<Vec<Test>> {
    let (mut text, mut rules) = (String::new(), Vec::new());
    for index in 0..inert {
        text += &rule(
            &format!("inert{index}"),
            &format!("payload.hex = \"77{index:04x}\"\naction = \"drop\""),
        );
    }
    for index in 0..count {
        let mut kinds = vec![0, random.u8(1..3), 3, 4, 5];
        random.shuffle(&mut kinds);
        kinds.truncate(if count < 20 { random.usize(1..3) } else { 4 });
        let (keys, tests): (Vec<_>, _) =
            kinds.into_iter().map(|it| random_condition(random, it)).unzip();
        text += &rule(&format!("r{index}"), &format!("{}\naction = \"drop\"", keys.join("\n")));
        rules.push(tests);
    }
    filter.reload(&text);
    rules
}

fn first_match(rules: &[Vec<Test>], sent: &Sent) -> Option<String> {
    rules.iter().position(|tests| tests.iter().all(|test| test(sent))).map(|it| format!("r{it}"))
}

fn check_against_the_model(filter: &mut Offline, seed: u64, inert: usize, count: usize) {
    let random = &mut Rng::with_seed(seed);
    let rules = load_random_rules(filter, random, inert, count);
    for _ in 0..60 {
        let sent = random_packet(random);
        let expected = first_match(&rules, &sent)
            .map_or("passed: no-rule".to_owned(), |it| format!("dropped: rule-drop of {it}"));
        for frame in &sent.frames {
            assert_eq!(filter.verdict(frame), expected, "seed {seed}: {sent:02x?}");
        }
    }
}

#[test]
fn each_match_agrees_with_a_naive_model() {
    let mut filter = Offline::new("");
    for seed in 0..24 {
        check_against_the_model(&mut filter, seed, 0, 1 + seed as usize % 6);
    }
    check_against_the_model(&mut filter, 24, 700, 150);
}

#[test]
fn so_it_does_wherever_the_buffers_split() {
    let (mut filter, random) = (Offline::new(""), &mut Rng::with_seed(1));
    let rules = load_random_rules(&mut filter, random, 0, 200);
    let (program, mut dropped) = (buffers::fast_path(&filter), 0);
    for _ in 0..300 {
        let sent = random_packet(random);
        let (frame, is_dropped) = (&sent.frames[0], first_match(&rules, &sent).is_some());
        for split in [0, 14, random.usize(14..frame.len()), random.usize(14..frame.len())] {
            assert_eq!(
                buffers::run(&program, frame, split).0 == 1,
                is_dropped,
                "{split}: {sent:02x?}"
            );
        }
        dropped += usize::from(is_dropped);
    }
    assert!((20..280).contains(&dropped), "{dropped}");
}

#[test]
fn why_names_the_same_rule() {
    let (mut filter, random) = (Offline::new(""), &mut Rng::with_seed(2));
    let rules = load_random_rules(&mut filter, random, 0, 40);
    for _ in 0..2000 {
        let sent = random_packet(random);
        // A question tells only how a payload starts, so a shorter one leaves rules open.
        if sent.payload.len() < 128 {
            continue;
        }
        let question = Question {
            address: Some(sent.source),
            protocol: Some(Protocol::Number(sent.protocol)),
            port: [6, 17].contains(&sent.protocol).then_some(2),
            length: Some(sent.length as u16),
            tcp_flags: (sent.protocol == 6).then_some(sent.kind),
            icmp_type: [1, 58].contains(&sent.protocol).then_some(sent.kind),
            fragment: Some(sent.is_fragment),
            payload: sent.payload.clone(),
            ..Question::default()
        };
        let told = why::ask(&filter, &question);
        if let Some(name) = first_match(&rules, &sent) {
            assert_eq!(told, format!("dropped: rule-drop of {name}"), "{question:?}");
        } else {
            assert!(told.starts_with("passed"), "{told}: {question:?}");
        }
    }
}

mod every_kernel {
    use super::*;

    #[test]
    fn matches_agree_with_the_model_across_groups_of_rules() {
        check_against_the_model(&mut Offline::new(""), 1, 240, 30);
    }

    #[test]
    fn the_built_in_policy_drops_what_no_stack_sends() {
        const DROPPED: &str = "dropped: invalid";
        let own = rule("own", "ports = 22\naction = \"pass\"")
            + &rule("web", "ports = 80\nper-source.packets = \"100/s\"");
        let filter = Offline::new(&format!("builtin-rules = true\n{own}"));
        for (family, loopback) in Family::ALL.into_iter().zip(["127.1.2.3", "::1"]) {
            let (client, server) = (address(family, 2), address(family, 1));
            // Null, Xmas, all flags, SYN with FIN or RST, and a lone FIN. Then a real stack's.
            let invalid = [0, 0x29, 0xff, 0x03, 0x06, 0x01].map(|it| (it, true));
            let valid =
                [0x02, 0xc2, 0x12, 0x10, 0x18, 0x19, 0x39, 0x04, 0x14].map(|it| (it, false));
            for (flags, is_invalid) in invalid.into_iter().chain(valid) {
                for tags in 0..2 {
                    let frame = tagged(&Packet::tcp(client, 1, 80, flags).frame(), tags);
                    assert_eq!(filter.verdict(&frame) == DROPPED, is_invalid, "{flags:02x}");
                }
            }
            for source in [server, loopback.parse().unwrap()] {
                for packet in [Packet::udp(source, 1, 2), Packet::ping(source, 1)] {
                    let mut frame = packet.frame();
                    assert_eq!(filter.verdict(&frame), DROPPED, "{source}");
                    frame[..12].fill(0);
                    assert!(filter.passes(&frame), "on the loopback interface, {source}");
                }
            }
            assert_eq!(
                filter.verdict(&Packet::tcp(client, 1, 22, 0).frame()),
                "passed: rule-pass of own"
            );
        }
    }
}
