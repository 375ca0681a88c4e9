//! A full gigabit of forged packets beside real clients, on a clock that the benchmark sets.

use std::{net::IpAddr, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use floodwall::host::Framing;
use rig::{Caller, Family, Offline, Packet, rule};

use crate::{
    report::{self, Targets},
    rotor::{Contender, Kind, Rotor},
    workloads::{self, SPOOFED},
};

const TICK: Duration = Duration::from_millis(4);
const TICKS: u32 = 500;
/// 1.49 million packets a second.
const FORGED_PER_TICK: u32 = 5952;
/// Clients count from here, when the burst has been spent.
const FIRST_COUNTED_TICK: u32 = 50;
const PORT: u16 = 443;

struct Scene<'a> {
    filter: Offline,
    program: Contender,
    rotor: &'a mut Rotor,
    random: Rng,
}

impl<'a> Scene<'a> {
    fn new(policy: &str, known: &[IpAddr], rotor: &'a mut Rotor, seed: u64) -> Result<Self> {
        let mut filter = Offline::new(policy);
        if !known.is_empty() {
            filter.filter.note_proven(&filter.policy, known)?;
        }
        filter.advance(Duration::from_mins(1));
        let program = filter.filter.ingress_fd(Framing::Ethernet)?.try_clone()?;
        let program = Contender::new(Kind::RestoringXdp, program);
        Ok(Self { filter, program, rotor, random: Rng::with_seed(seed) })
    }

    /// Runs one tick of the flood, and `clients` at a random place within it.
    fn tick<T>(
        &mut self,
        forged: Packet,
        clients: impl FnOnce(&Offline, &mut Rng) -> T,
    ) -> Result<T> {
        let (frame, before) = (forged.sized(64).frame(), self.random.u32(1..FORGED_PER_TICK));
        self.filter.advance(TICK);
        self.rotor.send(before, &self.program, &frame)?;
        let result = clients(&self.filter, &mut self.random);
        self.rotor.send(FORGED_PER_TICK - before, &self.program, &frame)?;
        Ok(result)
    }
}

pub fn run(object: &[u8], seed: u64, targets: &mut Targets) -> Result<()> {
    report::heading(
        "1.49 million forged packets a second, for 2 s",
        &["Flood", "Known clients, %", "First-time clients, %"],
    );
    let mut rotor = Rotor::load(object)?;
    let mut limits = Vec::new();
    for family in Family::ALL {
        let ((new, others), name) = (workloads::addresses(family), workloads::name(family));
        let (forged, known) = others.split_at(SPOOFED);
        rotor.set_addresses(forged)?;
        for (flood, measure, budget) in [
            ("UDP", "packets", "250k"),
            ("SYNs, 250,000 challenges a second", "connections", "250k"),
            ("SYNs, 2,000,000 challenges a second", "connections", "2M"),
        ] {
            let total = rule("service", &format!("total.{measure} = \"5000/s\""));
            let mut scene = Scene::new(
                &format!("budgets.challenges = \"{budget}/s\"\n{total}"),
                known,
                &mut rotor,
                seed,
            )?;
            let [known, new] = serve(&mut scene, measure == "connections", [known, &new])?;
            report::row(&format!("{name}, {flood}"), &[format!("{known:.2}"), format!("{new:.1}")]);
            targets.at_least(&format!("{name}, {flood}: known clients"), known, 99.9);
        }
        let limit = rule("service", "per-source.packets = \"1000/s burst 10\"");
        limits.push((name, limit_each(&mut Scene::new(&limit, &[], &mut rotor, seed)?, known)?));
    }
    report::heading(
        "The same, with each source limited to 1,000 a second",
        &["Family", "A flooder's packets a second", "Others' packets refused"],
    );
    for (name, (rate, refused)) in limits {
        report::row(name, &[format!("{rate:.0}"), refused.to_string()]);
        targets.at_most(
            &format!("{name}: a flooder's distance from its rate"),
            (rate - 1000.0).abs(),
            20.0,
        );
        targets.at_most(
            &format!("{name}: packets refused within their limit"),
            refused as f64,
            0.0,
        );
    }
    Ok(())
}

/// The percentages of known and of first-time clients whose first try gets in.
fn serve(scene: &mut Scene, is_tcp: bool, [known, new]: [&[IpAddr]; 2]) -> Result<[f64; 2]> {
    let (mut tried, mut served, mut new) = ([0_u32; 2], [0_u32; 2], new.iter());
    for tick in 0..TICKS {
        let port = scene.random.u16(1024..);
        let forged = if is_tcp {
            Packet::tcp(known[0], port, PORT, Packet::SYN).numbered(scene.random.u32(..), 0)
        } else {
            Packet::udp(known[0], port, PORT)
        };
        scene.tick(forged, |filter, random| {
            let known: Vec<_> =
                (0..random.u8(..=16)).map(|_| (0, known[random.usize(..known.len())])).collect();
            for (kind, client) in
                known.into_iter().chain(new.by_ref().take(random.usize(..=2)).map(|&it| (1, it)))
            {
                let port = random.u16(1024..);
                let is_served = if is_tcp {
                    Caller::new(client, port).connect(filter)
                } else {
                    filter.passes(&Packet::udp(client, port, PORT).frame())
                };
                tried[kind] += u32::from(tick >= FIRST_COUNTED_TICK);
                served[kind] += u32::from(tick >= FIRST_COUNTED_TICK && is_served);
            }
        })?;
    }
    Ok([0, 1].map(|kind| 100.0 * f64::from(served[kind]) / f64::from(tried[kind])))
}

/// The rate at which a flooder passes, and how many packets of modest senders are refused.
fn limit_each(scene: &mut Scene, senders: &[IpAddr]) -> Result<(f64, usize)> {
    let frame = |sender: IpAddr| Packet::udp(sender, 40_000, PORT).frame();
    let (mut admitted, mut refused) = (0, 0);
    for _ in 0..TICKS {
        scene.tick(Packet::udp(senders[0], 40_000, PORT), |filter, random| {
            admitted += filter.admitted(&frame(senders[0]), 40);
            for &modest in &senders[1..6] {
                let count = random.usize(..=3);
                refused += count - filter.admitted(&frame(modest), count);
            }
        })?;
    }
    Ok((admitted as f64 / (TICK * TICKS).as_secs_f64(), refused))
}
