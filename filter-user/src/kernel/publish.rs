//! Puts policies and list changes in force.

use anyhow::Result;
use aya::maps::MapData;
use filter_common::{
    BPF_F_INNER_MAP,
    generation::Generation,
    lists::{Cell, NEAR_CELLS},
};

use super::{
    Filter,
    memory::{self, Mapped, create_array},
};
use crate::{
    host::heap,
    lists::Listed,
    policy::Policy,
    range::AddressRange,
    tables::{self, Cells, Ground, Timed},
};

/// Room for changes in place: 512 KB, or a quarter of the lists if that is more.
const LEAST_SPARE_CELLS: usize = 8192;
/// With more ranges than this in one change, building the lists anew is quicker.
const MAX_RANGES_IN_PLACE: usize = 256;

/// The list entries that commands have made.
pub trait EntrySource {
    /// Calls `visit` with each entry that overlaps `range` and has not expired.
    fn overlapping(&self, range: AddressRange, visit: &mut dyn FnMut(Listed)) -> Result<()>;
}

impl<T: AsRef<[Listed]>> EntrySource for T {
    fn overlapping(&self, range: AddressRange, visit: &mut dyn FnMut(Listed)) -> Result<()> {
        self.as_ref().iter().filter(|entry| entry.range.overlaps(range)).copied().for_each(visit);
        Ok(())
    }
}

/// The generation in force.
pub(super) struct Published {
    pub generation: MapData,
    far_cells: MapData,
    cells_used: usize,
    pub ground: Ground,
}

impl Filter {
    /// Builds a new generation and swaps it in. On an error the previous one stays in force.
    pub fn publish(&mut self, policy: &Policy, entries: &dyn EntrySource) -> Result<()> {
        let built = self.build(policy, entries);
        heap::release_unused();
        let built = built?;
        self.swap_in(policy, &built.generation, &built.far_cells)?;
        self.published = Some(built);
        Ok(())
    }

    /// Brings the lists up to date after the entries within `changed` have changed. `policy` is
    /// the one in force.
    pub fn update(
        &mut self,
        policy: &Policy,
        entries: &dyn EntrySource,
        changed: &[AddressRange],
    ) -> Result<()> {
        if changed.len() <= MAX_RANGES_IN_PLACE && self.update_in_place(entries, changed)? {
            return Ok(());
        }
        self.publish(policy, entries)
    }

    fn build(&mut self, policy: &Policy, entries: &dyn EntrySource) -> Result<Published> {
        let timed = self.timed(entries)?;
        let generation = create_array::<Generation>(1, 0)?;
        let tables = &mut Mapped::<Generation>::new(&generation)?[0];
        let ground =
            tables::compile_policy(tables, policy, self.secret, |name| self.counters.index(name))?;
        let mut used = tables::compile_lists(tables, &ground, timed)?;
        tables::compile_names(tables, policy, &mut used);

        let spare = LEAST_SPARE_CELLS.max(used.len() / 4);
        let far_length = (used.len() + spare).saturating_sub(NEAR_CELLS).max(1);
        let far_cells = create_array::<Cell>(far_length, BPF_F_INNER_MAP)?;
        let far = &mut Mapped::new(&far_cells)?;
        Cells::new(&mut tables.near_cells, far, 0).append(&used);
        Ok(Published { generation, far_cells, cells_used: used.len(), ground })
    }

    /// Returns false if a change does not fit.
    fn update_in_place(
        &mut self,
        entries: &dyn EntrySource,
        changed: &[AddressRange],
    ) -> Result<bool> {
        let timed = self.timed(entries)?;
        let Some(live) = &mut self.published else { return Ok(false) };
        let generation = &mut Mapped::<Generation>::new(&live.generation)?[0];
        let far = &mut Mapped::new(&live.far_cells)?;
        let mut cells = Cells::new(&mut generation.near_cells, far, live.cells_used);

        for &range in changed {
            let directory = &mut generation.lists[range.family() as usize];
            let patch = tables::patch_lists(directory, &cells, &live.ground, range, &timed)?;
            let Some(patch) = patch.filter(|patch| patch.cells.len() <= cells.spare()) else {
                return Ok(false);
            };
            cells.append(&patch.cells);
            live.cells_used += patch.cells.len();
            for (place, link) in patch.switches {
                memory::switch(place.link(directory, &mut cells), link);
            }
        }
        Ok(true)
    }

    fn timed<'a>(
        &self,
        entries: &'a dyn EntrySource,
    ) -> Result<impl Fn(AddressRange) -> Result<Vec<Timed>> + use<'a>> {
        let timer = self.timer()?;
        Ok(move |range| {
            let mut found = Vec::new();
            entries.overlapping(range, &mut |entry| found.push(timer(entry)))?;
            Ok(found)
        })
    }
}
