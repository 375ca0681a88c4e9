//! Puts policies and list changes in force.
//!
//! A [`Draft`] is filled without the filter, so that the slow part can run on any thread.

use std::{mem::offset_of, ops::Range};

use anyhow::Result;
use filter_common::{
    BPF_F_INNER_MAP,
    generation::Generation,
    lists::{Cell, Directory, Link, NEAR_CELLS},
};

use super::{
    Filter,
    memory::{PrivateArray, SharedArray},
};
use crate::{
    host::heap,
    lists::Listed,
    policy::Policy,
    range::AddressRange,
    tables::{self, Cells, CounterName, LinkPosition, PolicyClasses, Timed},
};

/// Room for changes in place: 512 KB, or a quarter of the lists if that is more.
const LEAST_SPARE_CELLS: usize = 8192;
/// With more ranges than this in one change, building the lists anew is quicker.
const MAX_RANGES_IN_PLACE: usize = 256;

// The far cells are addressed as if they followed the generation.
const _: () = assert!(
    offset_of!(Generation, near_cells) + size_of::<[Cell; NEAR_CELLS]>() == size_of::<Generation>()
);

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

/// A generation that has its rules, and does not have its lists yet.
pub(crate) struct Draft<'a> {
    policy: &'a Policy,
    generation: PrivateArray<Generation>,
    classes: PolicyClasses,
}

/// The cells of a draft's lists, and the end of the room that they have for changes.
pub(crate) struct ListCells(Vec<Cell>, usize);

/// A complete generation. Its cells hold the lists, then spare room, then the server names.
pub(crate) struct Published {
    pub(super) generation: SharedArray<Generation>,
    pub(super) far_cells: SharedArray<Cell>,
    spare: Range<usize>,
    pub(super) classes: PolicyClasses,
}

impl<'a> Draft<'a> {
    pub fn new(
        policy: &'a Policy,
        secret: u64,
        counter: impl FnMut(CounterName) -> Result<u16>,
    ) -> Result<Self> {
        let mut generation = PrivateArray::new(1, 0)?;
        let classes = tables::compile_policy(&mut generation.values()[0], policy, secret, counter)?;
        Ok(Self { policy, generation, classes })
    }

    /// `entries` comes from [`Filter::timed`].
    pub fn compile_lists(
        &mut self,
        entries: impl FnMut(AddressRange) -> Result<Vec<Timed>>,
    ) -> Result<ListCells> {
        let cells =
            tables::compile_lists(&mut self.generation.values()[0], &self.classes, entries)?;
        let end = cells.len() + LEAST_SPARE_CELLS.max(cells.len() / 4);
        Ok(ListCells(cells, end))
    }

    /// Takes another generation's lists, if its policy says the same of every address.
    pub fn copy_lists(&mut self, other: Option<&mut Published>) -> Result<Option<ListCells>> {
        let Some(other) = other.filter(|it| it.classes == self.classes) else { return Ok(None) };
        let (generation, far) = (other.generation.view()?, other.far_cells.view()?);
        let Generation { lists, near_cells, .. } = &generation.values()[0];
        self.generation.values()[0].lists.copy_from_slice(lists);
        let cells = near_cells.iter().chain(far.values()).take(other.spare.start);
        Ok(Some(ListCells(cells.copied().collect(), other.spare.end)))
    }

    pub fn finish(self, ListCells(mut cells, end): ListCells) -> Result<Published> {
        let Self { policy, mut generation, classes } = self;
        let (tables, spare) = (&mut generation.values()[0], cells.len()..end);
        cells.resize(end, Cell::default());
        tables::compile_names(tables, policy, &mut cells);
        let far_length = cells.len().saturating_sub(NEAR_CELLS).max(1);
        let mut far = PrivateArray::new(far_length, BPF_F_INNER_MAP)?;
        Cells::new(&mut tables.near_cells, far.values(), 0).append(&cells);
        drop(cells);
        heap::release_unused();
        Ok(Published { generation: generation.share(), far_cells: far.share(), spare, classes })
    }
}

impl Published {
    /// Brings the lists up to date in place. Returns false if a change does not fit.
    pub fn patch(
        &mut self,
        entries: impl Fn(AddressRange) -> Result<Vec<Timed>>,
        changed: &[AddressRange],
    ) -> Result<bool> {
        if changed.len() > MAX_RANGES_IN_PLACE {
            return Ok(false);
        }
        let (mut generation, mut far) = (self.generation.edit()?, self.far_cells.edit()?);
        for &range in changed {
            let (tables, family) = (&generation.values()[0], range.family() as usize);
            let cell = |index: u32| match (index as usize).checked_sub(NEAR_CELLS) {
                None => tables.near_cells[index as usize],
                Some(index) => far.values()[index],
            };
            let (directory, used) = (&tables.lists[family], self.spare.start);
            let patch =
                tables::plan_patch(directory, (&cell, used), &self.classes, range, &entries)?;
            let Some(patch) = patch.filter(|patch| patch.cells.len() <= self.spare.len()) else {
                return Ok(false);
            };

            let directory = offset_of!(Generation, lists) + family * size_of::<Directory>();
            for (word, new) in patch.filter_bits {
                let bits = generation.values()[0].lists[family].bitmap[word] | new;
                generation.store(directory + offset_of!(Directory, bitmap) + word * 8, &[bits]);
            }
            let near = offset_of!(Generation, near_cells);
            let cells = patch.cells.iter().zip(used..).map(|(cell, index)| {
                (near + index * size_of::<Cell>(), bytemuck::cast_slice::<_, u32>(cell))
            });
            let links = patch.switches.iter().map(|(position, link)| {
                let (start, nth) = match *position {
                    LinkPosition::Index { slot } => {
                        (directory + offset_of!(Directory, index), slot)
                    }
                    LinkPosition::Child { cell, child } => {
                        (near + cell as usize * size_of::<Cell>(), child)
                    }
                };
                (start + nth * size_of::<Link>(), std::slice::from_ref(&link.0))
            });
            // The links come last, so a packet never follows one to a cell that is not there.
            for (offset, words) in cells.chain(links) {
                match offset.checked_sub(size_of::<Generation>()) {
                    Some(beyond) => far.store(beyond, words),
                    None => generation.store(offset, words),
                }
            }
            self.spare.start += patch.cells.len();
        }
        Ok(true)
    }
}

impl Filter {
    /// Builds a new generation and swaps it in. On an error the previous one stays in force.
    pub fn publish(&mut self, policy: &Policy, entries: &dyn EntrySource) -> Result<()> {
        let mut draft = Draft::new(policy, self.secret, |name| self.counter(name))?;
        let lists = draft.compile_lists(self.timed(entries)?)?;
        self.commit(policy, draft.finish(lists)?).map(drop)
    }

    /// Brings the lists up to date after the entries within `changed` have changed. `policy` is
    /// the one in force.
    pub fn update(
        &mut self,
        policy: &Policy,
        entries: &dyn EntrySource,
        changed: &[AddressRange],
    ) -> Result<()> {
        let timed = self.timed(entries)?;
        let is_patched = self.live().map_or(Ok(false), |it| it.patch(timed, changed))?;
        if is_patched { Ok(()) } else { self.publish(policy, entries) }
    }

    /// Puts a generation in force, and returns the one that was. It frees the counters that the
    /// policy does not use, so any other draft must be made again.
    pub(crate) fn commit(&mut self, policy: &Policy, new: Published) -> Result<Option<Published>> {
        self.swap_in(policy, &new.generation, &new.far_cells)?;
        Ok(self.published.replace(new))
    }

    /// The generation in force, if this process published it.
    pub(crate) fn live(&mut self) -> Option<&mut Published> {
        self.published.as_mut()
    }

    pub(crate) fn secret(&self) -> u64 {
        self.secret
    }

    /// Returns a function that gives the entries which overlap a range, on the kernel's clock.
    pub(crate) fn timed<'a>(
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
