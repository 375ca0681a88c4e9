//! Builds the lists' search trees, whole or in part.
//!
//! A change in place overwrites no cell. It appends a new version of a small subtree and then
//! switches one link to it, so a packet that is halfway down sees the old tree or the new.

use std::collections::HashMap;

use bytemuck::must_cast;
use filter_common::{
    address::{Address, Family},
    lists::{Cell, Class, Directory, INDEX_BITS, Link, MAX_DEPTH, NodeV4, NodeV6, Runs, WideRuns},
};

use super::flatten::{spans, within};
use crate::range::{AddressRange, Span};

/// A subtree with at most this many leaves is rebuilt whole, which keeps it balanced.
const SMALL_SUBTREE: usize = 128;
/// The most index slots that a change in place may touch: a /8.
const MAX_SLOTS: usize = 256;

/// Where a link is stored.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Index {
        slot: usize,
    },
    /// Both kinds of node start with their children.
    Child {
        cell: usize,
        child: usize,
    },
}

/// Cells to append, and the links to switch once they are there.
#[derive(Debug)]
pub struct Patch {
    pub cells: Vec<Cell>,
    pub switches: Vec<(Place, Link)>,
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
        let mut cells = Self::after(&[]);
        // Its index is that of `Link::UNLISTED`.
        cells.push(Cell::default());
        cells
    }

    pub fn after(used: &[Cell]) -> Self {
        let last_class = (Class::default(), Link::UNLISTED);
        Self {
            start: used.len(),
            cells: Vec::new(),
            classes: HashMap::new(),
            last_class,
            packing: None,
        }
    }

    pub fn into_vec(self) -> Vec<Cell> {
        self.cells
    }

    fn push(&mut self, cell: Cell) -> u32 {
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

    fn pack(&mut self, runs: Runs) -> Link {
        let room = self.packing.filter(|&(_, used)| used < 4);
        let (cell, quarter) = room.unwrap_or_else(|| (self.push(Cell::default()), 0));
        bytemuck::cast_slice_mut(&mut self.cells[cell as usize - self.start])[quarter as usize] =
            runs;
        self.packing = Some((cell, quarter + 1));
        Link::to_runs(cell, quarter)
    }

    /// Builds the lowest tree that holds `steps`, with its nodes as full as they can be.
    fn tree(&mut self, family: Family, steps: &[(u128, Link)]) -> Link {
        let Some(height) = height(family, steps.len()).checked_sub(1) else { return steps[0].1 };
        if let Some((class, ranges)) = as_runs(family, steps) {
            return self.pack(Runs { class, ranges });
        }
        if let Some((class, ranges)) = as_runs(family, steps) {
            return Link::to_wide_runs(self.push(must_cast(WideRuns { class, ranges })));
        }
        let mut part_length = fan_out(family).pow(height);
        if family == Family::V4 && only_class(steps).is_some() {
            // Parts of this many steps, or fewer, are one cell each.
            const WIDEST: usize = 2 * 15;
            part_length =
                WIDEST * 8_usize.pow(self::height(family, steps.len().div_ceil(WIDEST)).max(1) - 1);
        }
        let (mut children, mut last) = ([Link::UNLISTED; 8], [u128::MAX; 8]);
        for (i, part) in steps.chunks(part_length).enumerate() {
            children[i] = self.tree(family, part);
            if i > 0 {
                last[i - 1] = part[0].0 - 1;
            }
        }
        Link::to_node(self.push(match family {
            Family::V4 => must_cast(NodeV4 { children, last: last.map(|it| (it >> 96) as u32) }),
            Family::V6 => must_cast(NodeV6 {
                children: std::array::from_fn(|i| children[i]),
                last: std::array::from_fn(|i| Address::from_bits(last[i])),
            }),
        }))
    }
}

/// The class of all the listed steps, if they have the same.
fn only_class(steps: &[(u128, Link)]) -> Option<Link> {
    let mut listed = steps.iter().map(|step| step.1).filter(|&link| link != Link::UNLISTED);
    listed.next().filter(|&class| listed.all(|link| link == class))
}

/// The steps of one index slot, or of part of it, as `N` ranges of one class if they fit that.
fn as_runs<const N: usize>(
    family: Family,
    steps: &[(u128, Link)],
) -> Option<(Link, [[u16; 2]; N])> {
    if family != Family::V4 || steps.len() > 2 * N + 1 {
        return None;
    }
    let class = only_class(steps)?;
    // The first step may begin in an earlier slot.
    let start = steps[0].0.max(slot_span(slot_of(steps[1].0)).first);
    let low_half = |number: u128| (number.max(start) >> 96) as u16;
    let mut ranges = [[0; 2]; N];
    for (index, (span, _)) in spans(steps, u128::MAX).filter(|step| step.1 == class).enumerate() {
        let places = ranges.get_mut(index..).filter(|places| !places.is_empty())?;
        places.fill([span.first, span.last].map(low_half));
    }
    Some((class, ranges))
}

fn fan_out(family: Family) -> usize {
    match family {
        Family::V4 => 8,
        Family::V6 => 4,
    }
}

fn height(family: Family, leaves: usize) -> u32 {
    (leaves - 1).checked_ilog(fan_out(family)).map_or(0, |log| log + 1)
}

fn slot_of(address: u128) -> usize {
    (address >> (128 - INDEX_BITS)) as usize
}

fn slot_span(slot: usize) -> Span {
    Span::prefix((slot as u128) << (128 - INDEX_BITS), INDEX_BITS)
}

pub fn fill(
    directory: &mut Directory,
    family: Family,
    steps: &[(u128, Link)],
    cells: &mut NewCells,
) {
    for (slot, link) in directory.index.iter_mut().enumerate() {
        *link = cells.tree(family, within(steps, slot_span(slot)));
    }
}

/// A node's children, with the part of `span` that each serves.
fn children(family: Family, cell: Cell, span: Span) -> Vec<(Link, Span)> {
    let mut ends: Vec<(Link, u128)> = match family {
        Family::V4 => {
            let node: NodeV4 = must_cast(cell);
            let last = node.last.map(|it| Span::prefix(u128::from(it) << 96, 32).last);
            node.children.into_iter().zip(last).collect()
        }
        Family::V6 => {
            let node: NodeV6 = must_cast(cell);
            let last = node.last.into_iter().map(Address::to_bits).chain([u128::MAX]);
            node.children.into_iter().zip(last).collect()
        }
    };
    ends.truncate(ends.partition_point(|end| end.1 < span.last) + 1);
    let firsts = std::iter::once(span.first).chain(ends.iter().map(|end| end.1.wrapping_add(1)));
    ends.iter()
        .zip(firsts)
        .map(|(&(link, last), first)| (link, Span { first, last: last.min(span.last) }))
        .collect()
}

/// The subtrees that must be rebuilt for a change, in the order of their addresses.
pub struct Targets<'a> {
    changed: AddressRange,
    cells: &'a [Cell],
    found: Vec<(Place, Span, usize)>,
}

impl<'a> Targets<'a> {
    /// Returns `None` for a change too wide to make in place.
    pub fn find(directory: &Directory, cells: &'a [Cell], changed: AddressRange) -> Option<Self> {
        let slots = slot_of(changed.span().first)..=slot_of(changed.span().last);
        if slots.end() - slots.start() >= MAX_SLOTS {
            return None;
        }
        let mut targets = Self { changed, cells, found: Vec::new() };
        for slot in slots {
            targets.descend(Place::Index { slot }, directory.index[slot], slot_span(slot), 0);
        }
        Some(targets)
    }

    fn descend(&mut self, place: Place, link: Link, span: Span, depth: usize) {
        if self.changed.span().covers(span)
            || self.leaves(link, span, SMALL_SUBTREE) <= SMALL_SUBTREE
        {
            return self.found.push((place, span, depth));
        }
        let cell = link.cell() as usize;
        for (child, (link, span)) in self.children(link, span).into_iter().enumerate() {
            if span.overlaps(self.changed.span()) {
                self.descend(Place::Child { cell, child }, link, span, depth + 1);
            }
        }
    }

    fn children(&self, node: Link, span: Span) -> Vec<(Link, Span)> {
        children(self.changed.family(), self.cells[node.cell() as usize], span)
    }

    /// Counts a subtree's leaves, but stops soon after `enough`.
    fn leaves(&self, link: Link, span: Span, enough: usize) -> usize {
        if !link.is_node() {
            return 1;
        }
        self.children(link, span).into_iter().fold(0, |count, (link, span)| {
            if count > enough { count } else { count + self.leaves(link, span, enough - count) }
        })
    }

    /// All the addresses that the subtrees serve.
    pub fn span(&self) -> Span {
        self.found.iter().fold(self.changed.span(), |all, (_, span, _)| Span {
            first: all.first.min(span.first),
            last: all.last.max(span.last),
        })
    }

    /// Returns `None` if a tree would become deeper than the kernel searches.
    pub fn rebuild(self, steps: &[(u128, Link)], mut cells: NewCells) -> Option<Patch> {
        let family = self.changed.family();
        let rebuilt = self.found.iter().map(|&(place, span, depth)| {
            let steps = within(steps, span);
            let fits = depth + height(family, steps.len()) as usize <= MAX_DEPTH;
            fits.then(|| (place, cells.tree(family, steps)))
        });
        Some(Patch { switches: rebuilt.collect::<Option<_>>()?, cells: cells.into_vec() })
    }
}
