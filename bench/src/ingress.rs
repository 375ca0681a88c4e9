//! The cost of an incoming packet, under more policies than [`crate::cost`] has, and beside xdp-filter.

use anyhow::{Result, ensure};
use rig::{Family, Packet};

use crate::{
    contenders::{self, Floodwall},
    policies::{EVERY_FEATURE, PORT, SMALL_TABLE, rules},
    report::{self, Targets, alternate},
    rotor::{Kind, PACKETS, Rotor},
    workloads::{self, SPOOFED},
};

pub fn run(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    for family in Family::ALL {
        let (listed, others) = workloads::addresses(family);
        let mut rotor = Rotor::load(object)?;
        let ours = Floodwall::new(&rules(1), &listed)?;
        let contenders = [
            rotor.contender("empty", Kind::Xdp)?,
            ours.ingress()?,
            Floodwall::new(&rules(1), &listed)?.into_ingress()?,
            Floodwall::new(&format!("{SMALL_TABLE}{}", rules(1)), &listed)?.into_ingress()?,
            Floodwall::new(&rules(1000), &listed)?.into_ingress()?,
            Floodwall::new("builtin-rules = true", &listed)?.into_ingress()?,
            Floodwall::new(EVERY_FEATURE, &listed)?.into_ingress()?,
            contenders::baseline(&mut rotor, &listed)?,
            contenders::xdp_filter(&listed)?,
        ];

        let name = workloads::name(family);
        report::heading(
            &format!("{name}, ns per packet net of the empty program"),
            &[
                "Sources",
                "floodwall",
                "Control",
                "Spread",
                "Small table",
                "1,000 rules",
                "Built-in",
                "Everything",
                "Baseline",
                "xdp-filter",
                "Baseline ÷ floodwall",
                "Passed",
                "Empty",
            ],
        );
        let udp = Packet::udp(others[0], 40_000, PORT).sized(64).frame();
        let syn = Packet::tcp(others[0], 40_000, PORT, Packet::SYN).sized(64).frame();
        for (workload, sources, frame) in [
            ("1, over its limit", &others[..1], &udp),
            ("1,024, over their limits", &others[..1024], &udp),
            ("65,536", &others[..65_536], &udp),
            ("1,048,576, spoofed", &others[..SPOOFED], &udp),
            ("1,048,576, spoofed SYNs", &others[..SPOOFED], &syn),
            ("65,536 listed", &listed[..65_536], &udp),
        ] {
            rotor.set_addresses(sources)?;
            let before = ours.filter.stats(&ours.policy)?.all.total;
            let [empty, rest @ ..] =
                alternate::<9>(rounds, |which| rotor.time(&contenders[which], frame))?;
            let after = ours.filter.stats(&ours.policy)?.all.total;
            let (passed, dropped) = (
                after.passed.since(before.passed).packets,
                after.dropped.since(before.dropped).packets,
            );

            ensure!(
                passed + dropped >= rounds as u64 * u64::from(PACKETS),
                "the filter did not see the packets"
            );

            let spread = rest[0].minus(&rest[1]).largest_magnitude();
            let [own, control, small, many, builtin, everything, baseline, xdp_filter] =
                rest.map(|it| it.minus(&empty).median());
            let mut cells =
                [own, control, spread, small, many, builtin, everything, baseline, xdp_filter]
                    .map(|ns| format!("{ns:.0}"))
                    .to_vec();
            cells.push(format!("{:.1}×", baseline / own));
            cells.push(format!("{:.0}%", passed as f64 * 100.0 / (passed + dropped) as f64));
            cells.push(format!("{:.0}", empty.median()));
            report::row(workload, &cells);

            if sources[0] == listed[0] {
                targets.at_least(
                    &format!("{name}, {workload}: baseline ÷ floodwall"),
                    baseline / own,
                    5.0,
                );
                targets.at_most(
                    &format!("{name}, {workload}: floodwall ÷ xdp-filter"),
                    own / xdp_filter,
                    1.5,
                );
            }
            targets.at_most(
                &format!("{name}, {workload}: ns more with 1,000 rules"),
                many - own,
                spread,
            );
        }
    }
    Ok(())
}
