//! `[budgets]` and `[tables]`, whose defaults are in the built-in policy.

use anyhow::{Result, anyhow};

use super::{
    Reader,
    keys::{BudgetKeys, Key, TableKeys},
};
use crate::policy::{Budgets, Limit, TableSizes, Unit};

const TABLE_SIZES: std::ops::RangeInclusive<u32> = 64..=1 << 26;

impl Reader<'_> {
    pub(super) fn budgets(
        &mut self,
        keys: BudgetKeys,
        builtin: Option<Budgets>,
    ) -> Result<Budgets> {
        let mut budget = |name: &str, text, default: fn(Budgets) -> Limit| {
            let key = format!("budgets.{name}");
            let own = self.limit(&key, &text, Unit::Packets)?;
            own.or(builtin.map(default)).ok_or_else(|| anyhow!("{key} has no default"))
        };
        Ok(Budgets {
            neighbour_discovery: budget("neighbour-discovery", keys.neighbour_discovery, |it| {
                it.neighbour_discovery
            })?,
            multicast: budget("multicast", keys.multicast, |it| it.multicast)?,
            dhcp: budget("dhcp", keys.dhcp, |it| it.dhcp)?,
            icmp_errors: budget("icmp-errors", keys.icmp_errors, |it| it.icmp_errors)?,
            flow_errors: budget("flow-errors", keys.flow_errors, |it| it.flow_errors)?,
            orphan_fragments: budget("orphan-fragments", keys.orphan_fragments, |it| {
                it.orphan_fragments
            })?,
            orphan_fragments_per_source: budget(
                "orphan-fragments-per-source",
                keys.orphan_fragments_per_source,
                |it| it.orphan_fragments_per_source,
            )?,
            challenges: budget("challenges", keys.challenges, |it| it.challenges)?,
        })
    }

    pub(super) fn tables(
        &self,
        keys: TableKeys,
        builtin: Option<TableSizes>,
    ) -> Result<TableSizes> {
        let size = |name: &str, own: Key<u32>, default: fn(TableSizes) -> u32| match own {
            Some(size) if TABLE_SIZES.contains(size.get_ref()) => {
                Ok(size.get_ref().next_power_of_two())
            }
            Some(size) => {
                let message =
                    format!("use a size from {} to {}", TABLE_SIZES.start(), TABLE_SIZES.end());
                Err(self.error(&size.span(), &format!("tables.{name}"), message))
            }
            None => builtin.map(default).ok_or_else(|| anyhow!("tables.{name} has no default")),
        };
        Ok(TableSizes {
            buckets: size("buckets", keys.buckets, |it| it.buckets)?,
            opened_flows: size("opened-flows", keys.opened_flows, |it| it.opened_flows)?,
            heard_flows: size("heard-flows", keys.heard_flows, |it| it.heard_flows)?,
            accepted_flows: size("accepted-flows", keys.accepted_flows, |it| it.accepted_flows)?,
            proven_sources: size("proven-sources", keys.proven_sources, |it| it.proven_sources)?,
            challenges: size("challenges", keys.challenges, |it| it.challenges)?,
            sessions: size("sessions", keys.sessions, |it| it.sessions)?,
            destinations: size("destinations", keys.destinations, |it| it.destinations)?,
            bans: size("bans", keys.bans, |it| it.bans)?,
            hellos: size("hellos", keys.hellos, |it| it.hellos)?,
        })
    }
}
