//! What a packet costs while the autopilot protects its service.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use rig::{
    Family, Home, Packet, address,
    crowd::{Flooding, forged},
    eventually,
    servers::Server,
};

use super::cost::start;
use crate::{
    contenders,
    drills::stage,
    report::{self, Targets, alternate},
    rotor::{Kind, Rotor},
    workloads::{self, SPOOFED},
};

const PORT: u16 = 4000;

pub fn run(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    let columns = ["Datagrams", "Baseline", "floodwall"];
    report::heading("At a protected service, ns per packet net of the empty program", &columns);
    let network = stage::network_of_many_clients();
    let _server = Server::game(&network.server, PORT, Duration::from_micros(250));
    for family in Family::ALL {
        let ((listed, others), name) = (workloads::addresses(family), workloads::name(family));
        let home = Home::new(&network.server, "");
        let (agent, [ingress, _]) = start(&home)?;
        home.write("list", &floodwall::text::joined(&listed).replace(", ", "\n"));
        home.cli("block import list --force");
        let _usual = Flooding::start(&network.clients, 200, move |_| {
            Packet::udp(address(family, 2), 1, PORT).carrying(rig::servers::INPUT.to_vec())
        });
        thread::sleep(Duration::from_secs(4));
        let flood = Flooding::start(&network.clients, 20_000, move |n| {
            Packet::udp(forged(family, n), 40_000, PORT).sized(64)
        });
        eventually("the service is protected", || {
            home.cli("service list").stdout.contains("protected")
        });
        thread::sleep(Duration::from_secs(1));
        // The ceiling holds for minutes without its agent, which would otherwise share the CPU.
        agent.signal(Signal::SIGSTOP);
        drop(flood);

        let (baseline, own) = network.server.run(|| {
            rig::pin_to_cpu(1);
            let mut rotor = Rotor::load(object)?;
            let all = [
                rotor.contender("empty", Kind::Xdp)?,
                contenders::baseline(&mut rotor, &listed)?,
                ingress,
            ];
            rotor.set_addresses(&others[..SPOOFED])?;
            let frame = Packet::udp(others[0], 40_000, PORT).sized(64).frame();
            let [empty, baseline, own] = alternate(rounds, |turn| rotor.time(&all[turn], &frame))?;
            anyhow::Ok((baseline.minus(&empty).median(), own.minus(&empty).median()))
        })?;
        agent.signal(Signal::SIGCONT);
        let refused = home.packets("reasons/service-ceiling/dropped");
        ensure!(refused > (rounds * SPOOFED) as u64, "the ceiling refused only {refused} packets");
        report::row(
            &format!("{name}, forged and refused"),
            &[format!("{baseline:.0}"), format!("{own:.0} ({:.1}×)", baseline / own)],
        );
        targets.at_least(
            &format!("{name}, refused by the autopilot: baseline ÷ floodwall"),
            baseline / own,
            15.0,
        );
    }
    Ok(())
}
