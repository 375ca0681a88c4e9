//! What hostname sections add to the cost of a rule's packets.

use anyhow::{Result, ensure};
use rig::{Family, Packet, hello::hello, rule};

use crate::{
    contenders::Floodwall,
    policies::{SECTIONS, WEB},
    report::{self, Targets, alternate},
    rotor::{PACKETS, Rotor},
    workloads::{self, SPOOFED},
};

fn with_names(count: u32) -> Result<Floodwall> {
    let mut ours = Floodwall::new(&rule("web", &format!("{WEB}\n{SECTIONS}")), &[])?;
    for section in ours.policy.hostnames_mut() {
        section.listed = (0..count).flat_map(|n| format!("*.shop{n}.example").parse()).collect();
    }
    ours.filter.publish(&ours.policy, &[])?;
    Ok(ours)
}

pub fn run(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    let (few, many) = (with_names(10)?, with_names(100_000)?);
    let plain = || Floodwall::new(&rule("web", WEB), &[])?.into_ingress();
    let contenders = [plain()?, plain()?, few.ingress()?, many.ingress()?];
    let mut rotor = Rotor::load(object)?;
    report::heading(
        "Nanoseconds per packet that hostnames add to a rule",
        &["Packets", "Sources", "10 names", "100,000 names", "Spread"],
    );
    for family in Family::ALL {
        let sources = workloads::addresses(family).1;
        let tcp = |flags| Packet::tcp(sources[0], 40_000, 443, flags);
        // With the hello in the SYN, each packet is a new connection that is read to its name.
        let greeting = tcp(Packet::SYN).carrying(hello(Some(b"www.shop7.example"), 1));
        for (name, packet, count, most) in [
            ("data", tcp(Packet::ACK).sized(1400), 1, Some(30.0)),
            ("data", tcp(Packet::ACK).sized(1400), 65_536, Some(30.0)),
            ("bare ACKs", tcp(Packet::ACK), 65_536, Some(30.0)),
            ("SYNs", tcp(Packet::SYN), 65_536, Some(30.0)),
            ("SYNs with a hello", greeting, SPOOFED, None),
        ] {
            let (name, frame) = (format!("{}, {name}", workloads::name(family)), packet.frame());
            rotor.set_addresses(&sources[..count])?;
            let [plain, control, few, many] =
                alternate(rounds, |which| rotor.time(&contenders[which], &frame))?;
            let [few, many] = [few, many].map(|it| it.minus(&plain).median());
            let spread = control.minus(&plain).largest_magnitude();
            report::row(&name, &[count as f64, few, many, spread].map(|it| format!("{it:.0}")));
            match most {
                Some(most) => {
                    targets.at_most(&format!("{name}, {count} sources: ns added"), many, most);
                }
                None => targets.at_most(&format!("{name}: 100,000 names ÷ 10"), many / few, 1.1),
            }
        }
    }
    let read = many.filter.stats(&many.policy)?.rules[0].hostnames[0].tally.total.passed.packets;
    ensure!(read >= 2 * rounds as u64 * u64::from(PACKETS), "the filter read only {read} hellos");
    Ok(())
}
