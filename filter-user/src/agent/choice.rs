//! Which interfaces get the filter.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{Settings, systemd};
use crate::{
    host::{self, Interface},
    kernel::{self, Pins},
    policy::{Attach, Ingress, InterfaceName, Policy, Side, any_matches},
};

pub struct Choice {
    /// These are waited for while they do not exist.
    pub names: BTreeSet<String>,
    pub patterns: Vec<InterfaceName>,
    inside: Vec<InterfaceName>,
    /// The rules' `interfaces`. An inside one needs the filter only if a rule names it.
    in_rules: Vec<InterfaceName>,
    pub attach: Attach,
    /// None was named, so any that gets a default route is added. At boot they come one by one.
    pub follows_routes: bool,
}

impl Choice {
    /// The arguments, else the policy's, else those of the default routes. Fails if one of them
    /// cannot be filtered.
    pub fn new(settings: &Settings, policy: &Policy, pins: &Pins) -> Result<Self> {
        let present = host::interfaces()?;
        let named =
            if settings.interfaces.is_empty() { &policy.interfaces } else { &settings.interfaces };
        let (patterns, names): (Vec<_>, Vec<_>) =
            named.iter().cloned().partition(InterfaceName::is_pattern);
        let mut names: BTreeSet<_> = names.iter().map(ToString::to_string).collect();
        if named.is_empty() {
            let mut indexes = host::default_route_interfaces()?;
            if indexes.is_empty() {
                // A default route can lapse for a while, and that is no cause to stop filtering.
                let inside = present.iter().filter(|it| any_matches(&policy.inside, &it.name));
                let inside: BTreeSet<_> = inside.map(|it| it.index).collect();
                indexes = pins.linked_interfaces()?;
                indexes.retain(|it| !inside.contains(it));
            }
            names.extend(
                present.iter().filter(|it| indexes.contains(&it.index)).map(|it| it.name.clone()),
            );
            // A service starts before the network is set up.
            ensure!(
                !names.is_empty() || systemd::is_supervised(),
                "there is no default route; name the interface, as in {}",
                settings.home.command("run eth0")
            );
        }
        for interface in present.iter().filter(|it| names.contains(&it.name)) {
            kernel::check_vacant(interface, Some(pins))?;
        }
        let in_rules: BTreeSet<_> =
            policy.rules.iter().flat_map(|it| it.interfaces.clone()).collect();
        Ok(Self {
            names,
            patterns,
            inside: policy.inside.clone(),
            in_rules: in_rules.into_iter().collect(),
            attach: policy.attach,
            follows_routes: named.is_empty(),
        })
    }

    /// Fails if none of them exists, which is more likely a slip than a device still to come.
    pub fn ensure_any_exists(&self) -> Result<()> {
        let present: Vec<_> = host::interfaces()?.into_iter().map(|it| it.name).collect();
        let patterns = self.patterns.iter().map(ToString::to_string);
        let names: Vec<_> = self.names.iter().cloned().chain(patterns).collect();
        ensure!(
            present.iter().any(|it| self.names.contains(it) || any_matches(&self.patterns, it)),
            "there is no interface called {}; this host has {}",
            names.join(" or "),
            present.join(", ")
        );
        Ok(())
    }

    pub fn side(&self, name: &str) -> Side {
        Ingress::new(name, &self.inside).side
    }

    /// Those that are wanted only for as long as they exist.
    pub fn matching<'a>(&self, present: &'a [Interface]) -> Vec<&'a Interface> {
        let is_guests = |it: &&Interface| {
            it.framing.is_some()
                && self.side(&it.name) == Side::Inside
                && (any_matches(&self.in_rules, &it.name) || any_matches(&self.patterns, &it.name))
        };
        let outside = present.iter().filter(|it| self.side(&it.name) == Side::Outside);
        let outside = host::matching(outside, |name| any_matches(&self.patterns, name));
        outside.into_iter().chain(present.iter().filter(is_guests)).collect()
    }
}
