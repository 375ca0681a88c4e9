//! What rules on lengths, flags and payloads cost, and how that grows with their number.

use anyhow::{Result, ensure};
use rig::{Family, Packet, rule};

use crate::{
    contenders::Floodwall,
    report::{self, Targets, alternate},
    rotor::{Kind, Rotor},
    workloads,
};

/// Rules for one port. Number 0 comes last.
fn rules(count: usize, keys: impl Fn(usize) -> String) -> String {
    let one = |n| rule(&format!("r{n}"), &format!("ports = 27015\n{}\naction = \"drop\"", keys(n)));
    (0..count).rev().map(one).collect()
}

type Keys = fn(usize) -> String;

/// Only rule 0 of each kind matches the packet.
const KINDS: [(&str, Keys); 4] = [
    ("length and TTL", |n| format!("length = {}\nttl = \"1-64\"", 200 + n)),
    ("TCP flags and length", |n| format!("tcp-flags.set = \"ack\"\nlength = {}", 200 + n)),
    ("5 bytes at offset 0", |n| format!("payload.hex = \"ffffffff{:02x}\"", 255 - n)),
    ("4 bytes at one of 16 offsets", |n| {
        format!("payload = {{ offset = {}, hex = \"{:02x}ffffff\" }}", 4 * (n % 16), 255 - n)
    }),
];

pub fn run(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    let mut rotor = Rotor::load(object)?;
    report::heading(
        "Nanoseconds per packet that meets the last rule on its port",
        &["Rules match on", "The port alone", "1 rule", "200 rules", "200 ÷ 1"],
    );
    let plain = Floodwall::new(&rules(1, |_| String::new()), &[])?.into_ingress()?;
    let empty = rotor.contender("empty", Kind::Xdp)?;
    for (name, keys) in KINDS {
        let [one, many] =
            [Floodwall::new(&rules(1, keys), &[])?, Floodwall::new(&rules(200, keys), &[])?];
        let contenders = [&empty, &plain, &one.ingress()?, &many.ingress()?];
        for family in Family::ALL {
            let sources = workloads::addresses(family).1;
            rotor.set_addresses(&sources[..1024])?;
            let packet = Packet::tcp(sources[0], 40_000, 27015, Packet::ACK);
            let frame = packet.clone().carrying(vec![0xff; 200 - packet.ip().len()]).frame();
            let [empty, rest @ ..] =
                alternate::<4>(rounds, |which| rotor.time(contenders[which], &frame))?;
            let [plain, one, many] = rest.map(|it| it.minus(&empty));
            let (name, ratio) =
                (format!("{}, {name}", workloads::name(family)), many.over(&one).median());
            let cells = [plain, one, many].map(|it| format!("{:.0}", it.median()));
            report::row(&name, &[&cells[..], &[format!("{ratio:.2}×")]].concat());
            targets.at_most(&format!("{name}: 200 rules ÷ 1"), ratio, 2.0);
        }
        let stats = many.filter.stats(&many.policy)?;
        ensure!(
            stats.rules[199].tally.total == stats.all.total,
            "some packets did not meet the last rule"
        );
    }
    Ok(())
}
