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
        ],
    );
    let mut programs = Rotor::load(object)?;
    for (name, mode) in [("native", XdpMode::Driver), ("generic", XdpMode::Skb)] {
        for who in ["Host", "Container"] {
            let speeds = alternate::<4>(rounds, |which| {
                let network = Network::default();
                let container = (who == "Container").then(|| network.add_container());
                let _origin = traffic::file_server(&network.clients, 80);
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
                traffic::download(&mut stream, BYTES)?;
                let speed = BYTES as f64 * 8.0 / 1e9 / start.elapsed().as_secs_f64();
                // The peer's router solicitations are ICMP, and are rightly dropped.
                ensure!(
                    home.iter().all(|home| home.packets("dropped") < 5),
                    "replies were dropped"
                );
                Ok(speed)
            })?
            .map(|it| it.median());
            report::row(&format!("{who}, {name}"), &speeds.map(|it| format!("{it:.2}")));
            let share = speeds[2].min(speeds[3]) / speeds[1];
            targets.at_least(
                &format!("{who}, {name}: share of the empty program's speed"),
                share,
                0.9,
            );
        }
    }
    Ok(())
}
