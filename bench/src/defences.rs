//! The cost of a spoofed packet on a rule with source, subnet and total limits and a ban.

use anyhow::Result;
use rig::{Family, Packet};

use crate::{
    contenders::{self, Floodwall},
    policies::{HIGH, LOW, NO_CAP, PLAIN, SMALL_TABLES, everything, one_each},
    report::{self, Targets, alternate},
    rotor::{Contender, Kind, Rotor},
    workloads::{self, SPOOFED},
};

pub fn run(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    for family in Family::ALL {
        let name = workloads::name(family);
        let (listed, others) = workloads::addresses(family);
        let mut rotor = Rotor::load(object)?;
        rotor.set_addresses(&others[..SPOOFED])?;
        let floodwall = |policy: &str| {
            let mut ours = Floodwall::new(policy, &listed)?;
            if ours.policy.keeps_proofs() {
                ours.filter.note_proven(&ours.policy, &others[SPOOFED..])?;
            }
            ours.into_ingress().map(Contender::restoring)
        };
        let empty = rotor.contender("empty", Kind::RestoringXdp)?;
        let baseline = contenders::baseline(&mut rotor, &listed)?.restoring();

        report::heading(
            &format!("{name}, a million spoofed sources, ns per packet net of the empty program"),
            &["Packets", "Baseline", "Three limits", "Nine limits", "Three, in small tables"],
        );
        let udp = |port| Packet::udp(others[0], 40_000, port).sized(64).frame();
        let tcp = |flags| Packet::tcp(others[0], 40_000, 9999, flags).sized(64).frame();
        // The targets for refusals are those of `cost`.
        for (workload, frame, measure, total, cap, target) in [
            ("UDP, over the total", udp(9999), "packets", LOW, "", None),
            ("ACKs, over the total", tcp(Packet::ACK), "packets", LOW, "", None),
            ("SYNs, over the total", tcp(Packet::SYN), "connections", LOW, "", None),
            ("SYNs, each one challenged", tcp(Packet::SYN), "connections", LOW, NO_CAP, None),
            ("UDP, all admitted", udp(9999), "packets", HIGH, "", Some(3.0)),
            ("SYNs, all admitted", tcp(Packet::SYN), "connections", HIGH, "", Some(3.0)),
        ] {
            let three = floodwall(&(cap.to_owned() + &one_each(measure, total)))?;
            let nine = floodwall(&(cap.to_owned() + &everything(total)))?;
            let small = format!("{SMALL_TABLES}{cap}{}", one_each(measure, total));
            let small =
                Floodwall::new(&small, &listed)?.into_ingress().map(Contender::restoring)?;
            let all = [&empty, &baseline, &three, &nine, &small];
            let [empty, rest @ ..] = alternate::<5>(rounds, |turn| rotor.time(all[turn], &frame))?;
            let [baseline, own @ .., small] = rest.map(|it| it.minus(&empty).median());
            let mut cells = vec![format!("{baseline:.0}")];
            for (own, limits) in own.into_iter().zip(["three", "nine"]) {
                cells.push(format!("{own:.0} ({:.1}×)", baseline / own));
                let what = format!("{name}, {workload}, {limits} limits: baseline ÷ floodwall");
                target.inspect(|&it| targets.at_least(&what, baseline / own, it));
            }
            cells.push(format!("{small:.0}"));
            report::row(workload, &cells);
        }

        let plain = [floodwall(&everything(LOW))?, floodwall(PLAIN)?, floodwall(PLAIN)?];
        let [beside, alone, control] =
            alternate(rounds, |turn| rotor.time(&plain[turn], &udp(9998)))?;
        let (more, spread) =
            (beside.minus(&alone).median(), alone.minus(&control).largest_magnitude());
        println!(
            "\nA plain rule beside the nine limits costs {more:+.0} ns, with a spread of {spread:.0}."
        );
        targets.at_most(
            &format!("{name}: ns more for a plain rule beside a defence"),
            more,
            spread,
        );
    }
    Ok(())
}
