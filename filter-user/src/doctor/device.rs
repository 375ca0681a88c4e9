//! What attaching to one interface will be like: the mode, what stands in the way of native mode,
//! and whether the link will bounce.

use super::{
    Finding,
    drivers::{self, Traits},
};
use crate::{
    host::{Driver, Framing, Interface, Offloads, Queues, SINGLE_BUFFER_MTU, XdpMode},
    policy::Attach,
    text::counted,
};

pub struct Device<'a> {
    pub interface: &'a Interface,
    /// Where native XDP would run: a bond's members, or else the interface itself.
    pub ports: Vec<Port<'a>>,
    /// A better place for the filter, if this is a VLAN or the like.
    pub beneath: Option<&'a Interface>,
    pub attach: Attach,
    /// The mode of the filter that is on it now.
    pub running: Option<XdpMode>,
    pub cpus: u64,
}

pub struct Port<'a> {
    pub interface: &'a Interface,
    pub driver: Driver,
    pub offloads: Offloads,
}

/// Why a driver cannot run the filter itself, and what would let it.
struct Obstacle {
    topic: &'static str,
    cause: String,
    remedy: String,
}

impl Device<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let seeks_native = self.attach != Attach::Generic && self.running != Some(XdpMode::Native);
        let obstacles = if seeks_native { self.obstacles() } else { Vec::new() };
        let mode = self.running.or_else(|| {
            if self.attach == Attach::Generic || !obstacles.is_empty() {
                return Some(XdpMode::Generic);
            }
            self.ports.iter().all(|it| it.has_xdp() == Some(true)).then_some(XdpMode::Native)
        });

        let mut findings: Vec<_> = obstacles.into_iter().map(|it| self.weigh(it)).collect();
        let others = [
            self.driver(mode, findings.is_empty()),
            Finding::ok("mtu", self.interface.mtu.to_string()),
            self.queues(),
            self.bounce(mode),
        ];
        let troubled: Vec<_> = findings.iter().map(|it| it.topic).collect();
        let order = others.each_ref().map(|it| it.topic);
        findings.extend(others.into_iter().filter(|it| !troubled.contains(&it.topic)));
        findings.sort_by_key(|finding| order.iter().position(|&topic| topic == finding.topic));
        findings.extend(self.ports.iter().filter_map(|port| self.lost_offloads(port, mode)));
        findings
    }

    fn obstacles(&self) -> Vec<Obstacle> {
        let of_driver = |cause: &str, remedy: &str| {
            vec![Obstacle { topic: "driver", cause: cause.to_owned(), remedy: remedy.to_owned() }]
        };
        if self.interface.framing == Some(Framing::Ip) {
            return of_driver("a device without an Ethernet header has no native XDP", "");
        }
        if self.interface.bond_refuses_xdp {
            return of_driver(
                "a bond in this mode has no native XDP",
                "filter all of its members instead, or use 802.3ad or active-backup",
            );
        }
        // Some drivers deny having XDP while their settings forbid it, so those come first.
        let settings: Vec<_> = self
            .ports
            .iter()
            .flat_map(|it| [it.merges_segments(), it.large_mtu(), it.many_queues()])
            .flatten()
            .collect();
        match self.ports.iter().find(|it| it.has_xdp() == Some(false)) {
            Some(port) if settings.is_empty() => of_driver(
                &format!("{} has no native XDP", self.name_of(port)),
                &self.beneath.map_or_else(
                    || "for more speed, use a card whose driver has it".to_owned(),
                    |it| format!("for more speed, filter {} beneath it instead", it.name),
                ),
            ),
            _ => settings,
        }
    }

    fn weigh(&self, Obstacle { topic, cause, remedy }: Obstacle) -> Finding {
        if self.attach == Attach::Native {
            let remedies = [remedy.as_str(), "set attach = \"auto\""];
            let remedies: Vec<_> = remedies.into_iter().filter(|it| !it.is_empty()).collect();
            Finding::problem(topic, format!("{cause}, and the policy insists on it"))
                .remedy(remedies.join("; or "))
        } else if remedy.is_empty() {
            Finding::ok(topic, format!("{cause}, so generic is the right mode"))
        } else {
            Finding::warning(topic, format!("{cause}, so the mode is generic, which is slower"))
                .remedy(remedy)
        }
    }

    fn name_of(&self, port: &Port) -> String {
        let driver = port.driver.name.as_deref().unwrap_or("its driver");
        if port.interface.index == self.interface.index {
            driver.to_owned()
        } else {
            format!("{driver} ({})", port.interface.name)
        }
    }

    fn names_of(&self, wanted: impl Fn(&Port) -> bool) -> String {
        let names: Vec<_> =
            self.ports.iter().filter(|it| wanted(it)).map(|it| self.name_of(it)).collect();
        names.join(" and ")
    }

    fn driver(&self, mode: Option<XdpMode>, is_unobstructed: bool) -> Finding {
        const TOPIC: &str = "driver";
        let names = if self.ports.is_empty() { "bond".to_owned() } else { self.names_of(|_| true) };
        match mode {
            Some(XdpMode::Generic) if is_unobstructed && self.attach != Attach::Generic => {
                Finding::warning(TOPIC, format!("{names}, in generic mode, which is slower"))
                    .remedy("to try native mode, reload with attach = \"native\"")
            }
            Some(mode) => Finding::ok(TOPIC, format!("{names}, in {mode} mode")),
            None => Finding::warning(TOPIC, format!("{names} may or may not have native XDP"))
                .remedy("start the agent; `floodwall status` then shows the mode"),
        }
    }

    fn queues(&self) -> Finding {
        const TOPIC: &str = "queues";
        let all = self.ports.iter().filter_map(|port| Some((port, port.driver.queues?)));
        let Some((port, Queues { used, most, setting })) = all.min_by_key(|it| it.1.used) else {
            return Finding::ok(TOPIC, "the driver has none to set");
        };
        let cpus = counted(self.cpus as usize, "CPU", "CPUs");
        let detail = format!("{used} of {most} receive queues in use, for {cpus}");
        let useful = port.queues_allowed(most).min(self.cpus);
        // A virtual device receives on the sender's CPU, however many queues it has.
        if used >= useful || port.interface.kind.is_some() {
            return Finding::ok(TOPIC, detail);
        }
        Finding::warning(TOPIC, format!("{detail}, so a flood is filtered on too few"))
            .remedy(port.set_queues(setting, useful))
    }

    /// The kernel turns these off for generic mode, and does not turn them on again.
    fn lost_offloads(&self, port: &Port, mode: Option<XdpMode>) -> Option<Finding> {
        if mode != Some(XdpMode::Generic) || self.running.is_some() {
            return None;
        }
        let (names, command) =
            port.active_offloads(Offloads { lro: true, hardware_gro: true }, "on")?;
        let detail = format!(
            "generic mode turns {names} off on {}, for which a driver may bounce the link, and \
             leaves it so",
            port.interface.name
        );
        Some(
            Finding::warning("offloads", detail)
                .remedy(format!("after taking the filter off, run {command}")),
        )
    }

    fn bounce(&self, mode: Option<XdpMode>) -> Finding {
        const TOPIC: &str = "link";
        if mode == Some(XdpMode::Generic) {
            return Finding::ok(TOPIC, "generic mode does not bounce the link");
        }
        let resetting = self.names_of(|port| port.resets() == Some(true));
        let unknown = self.names_of(|port| port.resets().is_none());
        let (culprit, does) = match (resetting.is_empty(), unknown.is_empty()) {
            (true, true) => return Finding::ok(TOPIC, "attaching does not bounce the link"),
            (true, false) => (unknown, "may bounce"),
            (false, _) => (resetting, "bounces"),
        };
        if self.running.is_some() {
            let detail = format!("{culprit} {does} the link on a stop, but not on a restart");
            return Finding::ok(TOPIC, detail);
        }
        Finding::warning(
            TOPIC,
            format!(
                "{culprit} {does} the link when the filter goes on or off, for up to some seconds"
            ),
        )
        .remedy("start at a quiet time, and restart rather than stop; or set attach = \"generic\"")
    }
}

impl Port<'_> {
    /// `None` also for a driver that has native XDP only on other kernels or cards.
    fn traits(&self) -> Option<Traits> {
        let name = self.driver.name.as_deref()?;
        let is_native = self.driver.xdp.is_some_and(|it| it.native);
        drivers::traits(name).filter(|_| is_native || !drivers::lacks_xdp(name))
    }

    fn resets(&self) -> Option<bool> {
        self.traits()?.resets
    }

    /// The names of those among the `wanted` that are on, and a command that turns them `to`.
    fn active_offloads(&self, wanted: Offloads, to: &str) -> Option<(String, String)> {
        let all = [
            (wanted.lro && self.offloads.lro, "LRO", "lro"),
            (wanted.hardware_gro && self.offloads.hardware_gro, "hardware GRO", "rx-gro-hw"),
        ];
        let active = all.into_iter().filter(|it| it.0);
        let (names, settings): (Vec<_>, Vec<_>) =
            active.map(|(_, name, setting)| (name, format!("{setting} {to}"))).unzip();
        let command = format!("`ethtool -K {} {}`", self.interface.name, settings.join(" "));
        (!names.is_empty()).then(|| (names.join(" and "), command))
    }

    fn merges_segments(&self) -> Option<Obstacle> {
        let traits = self.traits()?;
        let refused =
            Offloads { lro: traits.refuses_lro, hardware_gro: traits.refuses_hardware_gro };
        let (names, command) = self.active_offloads(refused, "off")?;
        Some(Obstacle {
            topic: "driver",
            cause: format!("{} has no native XDP with {names} on", self.interface.name),
            remedy: format!("{command}, and the same in its configuration"),
        })
    }

    fn set_queues(&self, setting: &str, count: u64) -> String {
        // Native XDP wants as many sending queues as receiving ones, where they are set apart.
        let also_sending = setting == "rx" && self.traits().is_some_and(|it| it.halves_queues);
        let sending = if also_sending { format!(" tx {count}") } else { String::new() };
        format!("`ethtool -L {} {setting} {count}{sending}`", self.interface.name)
    }

    /// `None` if there is no telling.
    fn has_xdp(&self) -> Option<bool> {
        let lacks_it = self.interface.kind.is_some()
            || self.driver.name.as_deref().is_none_or(drivers::lacks_xdp);
        let known = self.traits().map(|_| true).or(lacks_it.then_some(false));
        self.driver.xdp.map(|it| it.native).or(known)
    }

    fn large_mtu(&self) -> Option<Obstacle> {
        if self.driver.xdp.is_some_and(|it| it.multi_buffer) {
            return None;
        }
        let usual = (self.has_xdp() != Some(false)).then_some(SINGLE_BUFFER_MTU);
        let most = self.traits().map(|it| it.mtu).or(usual)?;
        let Interface { name, mtu, .. } = self.interface;
        (*mtu > most).then(|| Obstacle {
            topic: "mtu",
            cause: format!("an MTU of {mtu} is too large for native XDP on {name}"),
            remedy: format!("`ip link set {name} mtu {most}`, and the same in its configuration"),
        })
    }

    fn many_queues(&self) -> Option<Obstacle> {
        let Queues { used, most, setting } = self.driver.queues?;
        let allowed = self.queues_allowed(most);
        (used > allowed).then(|| Obstacle {
            topic: "queues",
            cause: format!("{used} of {most} queues are in use, and native XDP needs half of them"),
            remedy: self.set_queues(setting, allowed),
        })
    }

    fn queues_allowed(&self, most: u64) -> u64 {
        if self.traits().is_some_and(|it| it.halves_queues) { (most / 2).max(1) } else { most }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{doctor::Level, host::XdpFeatures};

    /// The troubles of a card with 8 queues, on a host with 8 CPUs.
    fn troubles(
        driver: (&str, Option<XdpFeatures>),
        settings: (u32, u64),
        attach: Attach,
    ) -> Vec<(&'static str, Level, String)> {
        troubles_with(Offloads::default(), driver, settings, attach)
    }

    fn troubles_with(
        offloads: Offloads,
        (name, xdp): (&str, Option<XdpFeatures>),
        (mtu, used): (u32, u64),
        attach: Attach,
    ) -> Vec<(&'static str, Level, String)> {
        let framing = Some(Framing::Ethernet);
        let interface = &Interface { name: "eth0".into(), mtu, framing, ..Interface::default() };
        let setting = if name == "gve" { "rx" } else { "combined" };
        let queues = Some(Queues { used, most: 8, setting });
        let driver = Driver { name: Some(name.into()), xdp, queues };
        let ports = vec![Port { interface, driver, offloads }];
        let device = Device { interface, ports, beneath: None, attach, running: None, cpus: 8 };
        let findings = device.findings().into_iter();
        findings.filter_map(|it| Some((it.topic, it.level, it.remedy?))).collect()
    }

    fn topics(driver: (&str, Option<XdpFeatures>), settings: (u32, u64)) -> Vec<&'static str> {
        troubles(driver, settings, Attach::Auto).into_iter().map(|it| it.0).collect()
    }

    #[test]
    fn ena_as_ec2_sets_it_up_needs_two_changes_and_then_bounces() {
        let denies = Some(XdpFeatures { native: false, multi_buffer: false });
        for xdp in [None, denies] {
            let found = troubles(("ena", xdp), (9001, 8), Attach::Native);
            let [("mtu", Level::Problem, mtu), ("queues", Level::Problem, queues)] = &found[..]
            else {
                panic!("{found:?}");
            };
            assert!(mtu.contains("ip link set eth0 mtu 3498"), "{mtu}");
            assert!(queues.contains("ethtool -L eth0 combined 4"), "{queues}");
        }
        assert_eq!(topics(("ena", None), (3498, 4)), ["link"]);
        assert_eq!(troubles(("ena", None), (9001, 8), Attach::Generic), []);
    }

    const NATIVE: Option<XdpFeatures> = Some(XdpFeatures { native: true, multi_buffer: false });
    const LRO: Offloads = Offloads { lro: true, hardware_gro: false };

    #[test]
    fn lro_is_named_where_it_prevents_native_mode() {
        for driver in ["hv_netvsc", "gve", "ixgbe", "mlx5_core"] {
            let found = troubles_with(LRO, (driver, NATIVE), (1500, 4), Attach::Native);
            let ("driver", Level::Problem, remedy) = &found[0] else { panic!("{found:?}") };
            assert!(remedy.contains("`ethtool -K eth0 lro off`"), "{remedy}");
        }
        assert_eq!(topics(("hv_netvsc", None), (1500, 8)), ["link"]);
        assert_eq!(troubles_with(LRO, ("virtio_net", None), (1500, 8), Attach::Native), []);
    }

    #[test]
    fn generic_mode_is_said_to_leave_offloads_off() {
        let both = Offloads { lro: true, hardware_gro: true };
        let found = troubles_with(both, ("bnxt_en", NATIVE), (1500, 8), Attach::Generic);
        let [("offloads", Level::Warning, remedy)] = &found[..] else { panic!("{found:?}") };
        assert!(remedy.contains("`ethtool -K eth0 lro on rx-gro-hw on`"), "{remedy}");
    }

    #[test]
    fn gve_needs_a_small_mtu_and_half_its_queues_but_only_where_it_has_xdp() {
        let found = troubles(("gve", NATIVE), (2033, 8), Attach::Auto);
        let [("mtu", _, mtu), ("queues", _, queues)] = &found[..] else { panic!("{found:?}") };
        assert!(mtu.contains("mtu 2032") && queues.contains("-L eth0 rx 4 tx 4"), "{found:?}");
        assert_eq!(topics(("gve", NATIVE), (2032, 4)), ["link"]);
        let denies = Some(XdpFeatures { native: false, multi_buffer: false });
        for xdp in [None, denies] {
            assert_eq!(topics(("gve", xdp), (8896, 8)), ["driver"]);
        }
    }

    #[test]
    fn ixgbe_takes_an_mtu_of_3046_at_most() {
        assert_eq!(topics(("ixgbe", NATIVE), (3046, 8)), ["link"]);
        assert_eq!(topics(("ixgbe", NATIVE), (3047, 8)), ["mtu"]);
    }

    #[test]
    fn what_the_kernel_says_beats_what_is_known() {
        let jumbo = Some(XdpFeatures { native: true, multi_buffer: true });
        assert_eq!(topics(("virtio_net", None), (9000, 8)), ["mtu"]);
        assert_eq!(topics(("virtio_net", jumbo), (9000, 8)), [""; 0]);
        assert_eq!(topics(("vmxnet3", None), (9000, 8)), ["driver"]);
        assert_eq!(topics(("vmxnet3", jumbo), (9000, 8)), ["link"]);
    }

    #[test]
    fn an_unknown_driver_is_promised_nothing_and_idle_queues_are_noticed() {
        assert_eq!(topics(("novel", None), (1500, 8)), ["driver", "link"]);
        assert_eq!(topics(("virtio_net", None), (1500, 1)), ["queues"]);
    }
}
