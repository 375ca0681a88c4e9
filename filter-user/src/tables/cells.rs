//! The cells that hold the lists' trees and classes: those in use, and those being made.

use std::{
    collections::HashMap,
    ops::{Index, IndexMut},
};

use filter_common::lists::{Cell, Class, Link, Runs};

/// A generation's near and far cells, as one array.
pub struct Cells<'a> {
    near: &'a mut [Cell],
    far: &'a mut [Cell],
    pub(super) used: usize,
}

impl<'a> Cells<'a> {
    pub fn new(near: &'a mut [Cell], far: &'a mut [Cell], used: usize) -> Self {
        Self { near, far, used }
    }

    pub fn spare(&self) -> usize {
        self.near.len() + self.far.len() - self.used
    }

    /// They must fit the [spare](Self::spare) ones.
    pub fn append(&mut self, cells: &[Cell]) {
        for (index, cell) in (self.used as u32..).zip(cells) {
            self[index] = *cell;
        }
        self.used += cells.len();
    }
}

impl Index<u32> for Cells<'_> {
    type Output = Cell;

    fn index(&self, index: u32) -> &Cell {
        match (index as usize).checked_sub(self.near.len()) {
            None => &self.near[index as usize],
            Some(far) => &self.far[far],
        }
    }
}

impl IndexMut<u32> for Cells<'_> {
    fn index_mut(&mut self, index: u32) -> &mut Cell {
        match (index as usize).checked_sub(self.near.len()) {
            None => &mut self.near[index as usize],
            Some(far) => &mut self.far[far],
        }
    }
}

/// Cells that will go at the end of the array.
pub struct NewCells {
    start: usize,
    cells: Vec<Cell>,
    classes: HashMap<Class, Link>,
    /// Neighbours mostly share a class, so this saves hashing.
    last_class: (Class, Link),
    /// The cell that [`Runs`] are being packed into, and how many it has.
    packing: Option<(u32, u32)>,
}

impl NewCells {
    pub fn for_empty_array() -> Self {
        let mut cells = Self::starting_at(0);
        // Its index is that of `Link::UNLISTED`.
        cells.push(Cell::default());
        cells
    }

    pub fn starting_at(start: usize) -> Self {
        Self {
            start,
            cells: Vec::new(),
            classes: HashMap::new(),
            last_class: (Class::default(), Link::UNLISTED),
            packing: None,
        }
    }

    pub fn into_vec(self) -> Vec<Cell> {
        self.cells
    }

    pub fn push(&mut self, cell: Cell) -> u32 {
        self.cells.push(cell);
        (self.start + self.cells.len() - 1) as u32
    }

    pub fn class(&mut self, class: Class) -> Link {
        if class == Class::default() {
            return Link::UNLISTED;
        }
        if class != self.last_class.0 {
            let known = self.classes.get(&class).copied();
            let link = known.unwrap_or_else(|| Link::to_class(self.push(class.to_cell())));
            self.classes.insert(class, link);
            self.last_class = (class, link);
        }
        self.last_class.1
    }

    /// Takes on a class that has a cell already. Returns the one link that stands for it from now.
    pub fn adopt(&mut self, cell: &Cell, class: Link) -> Link {
        *self.classes.entry(*Class::in_cell(cell)).or_insert(class)
    }

    pub fn pack(&mut self, runs: Runs) -> Link {
        let room = self.packing.filter(|&(_, used)| used < 4);
        let (cell, quarter) = room.unwrap_or_else(|| (self.push(Cell::default()), 0));
        bytemuck::cast_slice_mut(&mut self.cells[cell as usize - self.start])[quarter as usize] =
            runs;
        self.packing = Some((cell, quarter + 1));
        Link::to_runs(cell, quarter)
    }
}
