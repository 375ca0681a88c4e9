//! Swaps one generation for the next.

use anyhow::{Context, Result};
use aya::maps::{ArrayOfMaps, MapData};
use filter_common::generation::{BudgetState, Generation};
use log::warn;

use super::{Filter, memory::Mapped};
use crate::policy::Policy;

impl Filter {
    /// Puts a filled generation of `policy` in force. On an error, the previous one stays.
    pub(super) fn swap_in(
        &mut self,
        policy: &Policy,
        generation: &MapData,
        far_cells: &MapData,
    ) -> Result<()> {
        let slot = u32::from(self.probe()?.cells_slot == 0);
        Mapped::<Generation>::new(generation)?[0].cells_slot = slot.into();
        if policy.defences().next().is_some() || policy.reads_hellos() {
            self.open_ledger()?;
        }
        let mut budgets = Mapped::<BudgetState>::new(self.array("BUDGETS")?)?;

        // Each of these writes returns only once no packet can be using what it replaced.
        self.set_inner("CELLS", slot, far_cells)?;
        self.set_inner("GENERATION", 0, generation)?;

        // A debt run up under one budget means nothing under another.
        if self.budgets.replace(policy.budgets) != Some(policy.budgets) {
            budgets.fill(BudgetState::default());
        }
        // What is left only frees memory and counters, and the next swap tries it again.
        let freed = self.set_inner("CELLS", 1 - slot, far_cells);
        if let Err(error) = freed.and(self.counters.retire_all_but(policy)) {
            warn!("the policy is in force, but the previous one is not freed: {error:#}");
        }
        Ok(())
    }

    pub(super) fn set_inner(&mut self, outer: &str, slot: u32, inner: &MapData) -> Result<()> {
        ArrayOfMaps::<_, MapData>::try_from(self.map_mut(outer)?)?
            .set(slot, inner, 0)
            .context("the kernel refused the new tables")
    }
}
