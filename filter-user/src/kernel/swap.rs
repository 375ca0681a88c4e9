//! Swaps one generation for the next.

use std::{mem::offset_of, os::fd::AsFd, thread};

use anyhow::{Context, Result, bail};
use aya::maps::{ArrayOfMaps, Map, MapData};
use filter_common::{generation::Generation, table::Table};
use log::warn;

use super::{Filter, words::Words};
use crate::{
    policy::Policy,
    tables::{self, InterfaceRows},
};

impl Filter {
    /// Puts a filled generation of `policy` in force. On an error, the previous one stays.
    pub(super) fn swap_in(
        &mut self,
        policy: &Policy,
        generation: &MapData,
        far_cells: &MapData,
    ) -> Result<()> {
        let parity = u32::from(self.probe()?.parity == 0);
        Words::new(generation, offset_of!(Generation, parity) / 8, 1)?[0].store(parity.into());
        self.load_stages(tables::stages(policy))?;
        self.counters.write_labels()?;
        let interface_rows = InterfaceRows::of(policy).map(|it| (it, parity));
        self.write_interface_rows(interface_rows.as_ref())?;
        let budgets = self.map_tables(&[Table::Budgets])?;

        self.set_inner([("CELLS", parity, far_cells)])?;
        self.set_inner([("GENERATION", 0, generation)])?;

        (self.nat64, self.interface_rows) = (policy.nat64(), interface_rows);
        // A debt run up under one budget means nothing under another.
        if self.budgets.replace(policy.budgets) != Some(policy.budgets) {
            let all = 0..self.tables.length(Table::Budgets) as u64;
            let all = all.filter_map(|it| budgets.tables().words::<8>(Table::Budgets, it));
            all.for_each(|[full_at, ..]| full_at.store(0));
        }
        // What is left only frees memory and counters, and the next swap tries it again.
        let freed =
            self.set_inner([("GENERATION", 1, generation), ("CELLS", 1 - parity, far_cells)]);
        let retired = self.counters.retire_all_but(policy);
        if let Err(error) = freed.and(retired.and_then(|it| self.relabel_destinations(&it))) {
            warn!("the policy is in force, but the previous one is not freed: {error:#}");
        }
        Ok(())
    }

    /// Puts arrays in slots of maps of maps. Each write returns only once no packet can be using
    /// what it replaced, so they do their waiting side by side.
    pub(super) fn set_inner<'a>(
        &self,
        writes: impl IntoIterator<Item = (&'a str, u32, &'a MapData)>,
    ) -> Result<()> {
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (name, slot, inner) in writes {
                let Some(Map::ArrayOfMaps(outer)) = self.ebpf.map(name) else {
                    bail!("the kernel object has no map of maps {name}");
                };
                let outer = MapData::from_fd(outer.fd().as_fd().try_clone_to_owned()?)?;
                let mut outer = ArrayOfMaps::<_, MapData>::try_from(Map::ArrayOfMaps(outer))?;
                let write = move || outer.set(slot, inner, 0);
                threads.push(thread::Builder::new().spawn_scoped(scope, write)?);
            }
            for thread in threads {
                let written = thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it));
                written.context("the kernel refused the new tables")?;
            }
            Ok(())
        })
    }
}
