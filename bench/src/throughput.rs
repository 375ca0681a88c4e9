//! What attaching costs a download over veth, in each mode.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use aya::programs::{Xdp, XdpMode};
use rig::{
    Family, Home, Network, address,
    traffic::{self, PATIENCE},
};

use crate::{
    report::{self, Targets, alternate},
    rotor::Rotor,
};

const BYTES: u64 = 1_000_000_000;
const LIMIT: &str = "[[rule]]\nname = \"all\"\nper-source.packets = \"100/s\"";
const DROP: &str = "[[rule]]\nname = \"all\"\naction = \"drop\"";

pub fn run(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    report::heading(
        "A 1 GB download over veth, Gbit/s",
        &[
            "Downloader, mode",
            "No program",
            "Empty program",
            "100 packets/s on everything",
            "Drop everything",
            "The slower ÷ empty",
        ],
    );
    let mut programs = Rotor::load(object)?;
    for (name, mode) in [("native", XdpMode::Driver), ("generic", XdpMode::Skb)] {
        for who in ["Host", "Container"] {
            let speeds = alternate::<4>(rounds, |which| {
                let network = Network::default();
                let container = (who == "Container").then(|| network.add_container());
                // Each end keeps to its own CPU, or where they happen to run decides the figure.
                let _origin = network.clients.run(|| {
                    rig::pin_to_cpu(0);
                    traffic::file_server(&network.clients, 80)
                });
                if which == 1 {
                    let empty: &mut Xdp =
                        programs.0.program_mut("empty").context("no such program")?.try_into()?;
                    network.server.run(|| empty.attach("eth0", mode))?;
                }
                let home = [LIMIT, DROP].get(which.wrapping_sub(2)).map(|rule| {
                    Home::new(&network.server, &format!("attach = \"{name}\"\n{rule}"))
                });
                let _agent = home.as_ref().map(Home::start);

                let downloader = container.as_ref().unwrap_or(&network.server);
                let origin = (address(Family::V4, 2), 80).into();
                let mut stream =
                    traffic::connect(downloader, traffic::any(Family::V4), origin, PATIENCE)?;
                let start = Instant::now();
                downloader.run(|| {
                    rig::pin_to_cpu(1);
                    traffic::download(&mut stream, BYTES)
                })?;
                let speed = BYTES as f64 * 8.0 / 1e9 / start.elapsed().as_secs_f64();
                // The peer's router solicitations are ICMP, and are rightly dropped.
                ensure!(
                    home.iter().all(|home| home.packets("dropped") < 5),
                    "replies were dropped"
                );
                Ok(speed)
            })?;
            let [_, empty, limit, drop] = &speeds;
            let share = limit.over(empty).median().min(drop.over(empty).median());
            let mut cells = speeds.map(|it| format!("{:.2}", it.median())).to_vec();
            cells.push(format!("{:.0}%", share * 100.0));
            report::row(&format!("{who}, {name}"), &cells);
            targets.at_least(
                &format!("{who}, {name}: share of the empty program's speed"),
                share,
                0.9,
            );
        }
    }
    Ok(())
}
