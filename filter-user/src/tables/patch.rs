//! Changes the lists' search trees in place.
//!
//! A change overwrites no cell. It appends a new version of a small subtree and then switches one
//! link to it, so a packet that is halfway down sees the old tree or the new.

use std::collections::HashSet;

use filter_common::{
    address::Family,
    lists::{Cell, Directory, Link, max_depth},
};

use super::{
    cells::{Cells, NewCells},
    flatten::{cut, spans_within},
    tree::{self, Part, Slots},
};
use crate::range::{AddressRange, Span};

/// A subtree with at most this many listed ranges is rebuilt whole, which keeps it balanced.
const SMALL_SUBTREE: usize = 64;
/// The most index slots that a change in place may touch: an IPv4 /8.
const MAX_SLOTS: u64 = 256;

/// Where a link is stored.
#[derive(Clone, Copy, Debug)]
pub enum LinkPosition {
    Index { slot: usize },
    Child { cell: u32, child: usize },
}

impl LinkPosition {
    pub fn link<'a>(self, directory: &'a mut Directory, cells: &'a mut Cells) -> &'a mut Link {
        match self {
            Self::Index { slot } => &mut directory.index[slot],
            // Both kinds of node start with their children.
            Self::Child { cell, child } => &mut bytemuck::cast_slice_mut(&mut cells[cell])[child],
        }
    }
}

/// Cells to append, and the links to switch once they are there.
#[derive(Debug)]
pub struct Patch {
    pub cells: Vec<Cell>,
    pub switches: Vec<(LinkPosition, Link)>,
    /// The word and the bit of each that must be set in the prefix filter.
    pub(crate) filter_bits: Vec<(usize, u64)>,
}

/// A subtree that must be rebuilt.
struct Target {
    position: LinkPosition,
    depth: usize,
    bounds: Span,
    /// The addresses within the bounds that have changed.
    changed: Span,
    /// What it lists besides those.
    kept: Vec<Part>,
}

pub struct Targets<'a> {
    family: Family,
    cell: &'a dyn Fn(u32) -> Cell,
    found: Vec<Target>,
}

impl<'a> Targets<'a> {
    /// Returns `None` for a change too wide to make in place.
    pub fn find(
        directory: &Directory,
        cell: &'a dyn Fn(u32) -> Cell,
        changed: AddressRange,
        new_cells: &mut NewCells,
    ) -> Option<Self> {
        let family = changed.family();
        let slots = Slots::new(directory, family);
        let count = Some(slots.pieces(changed.span())).filter(|&count| count <= MAX_SLOTS)?;
        let (mut targets, mut seen) = (Self { family, cell, found: Vec::new() }, HashSet::new());
        for piece in (0..count).map(|nth| slots.piece(changed.span(), nth)) {
            // A second version of one tree would undo the first.
            let slot = Some(slots.of(piece)).filter(|&slot| seen.insert(slot))?;
            let root = (slots.bounds(piece), directory.index[slot]);
            targets.descend(LinkPosition::Index { slot }, root, piece, 0);
        }
        for (_, class) in targets.found.iter_mut().flat_map(|it| &mut it.kept) {
            *class = new_cells.adopt(&cell(class.cell()), *class);
        }
        Some(targets)
    }

    fn descend(
        &mut self,
        position: LinkPosition,
        (bounds, link): Part,
        changed: Span,
        depth: usize,
    ) {
        let mut listed = Vec::new();
        if changed.covers(bounds) || self.gather((bounds, link), &mut listed) {
            let outside = |&(span, class): &Part| without(span, changed).map(move |it| (it, class));
            let kept = listed.iter().flat_map(outside).collect();
            let changed = cut(changed, bounds);
            return self.found.push(Target { position, depth, bounds, changed, kept });
        }
        let children = tree::children(self.family, (self.cell)(link.cell()), bounds);
        for (child, part) in children.into_iter().enumerate() {
            if part.0.overlaps(changed) {
                self.descend(
                    LinkPosition::Child { cell: link.cell(), child },
                    part,
                    changed,
                    depth + 1,
                );
            }
        }
    }

    /// Adds what a subtree lists. Gives up and returns false once it is not small.
    fn gather(&self, (bounds, link): Part, listed: &mut Vec<Part>) -> bool {
        let cell = (self.cell)(link.cell());
        if link.is_node() {
            let children = tree::children(self.family, cell, bounds);
            return children.into_iter().all(|part| self.gather(part, listed));
        } else if link.is_leaf() {
            listed.extend(tree::listed_in_leaf(self.family, cell, link, bounds));
        } else if link != Link::UNLISTED {
            listed.push((bounds, link));
        }
        listed.len() <= SMALL_SUBTREE
    }

    /// `steps` hold for the changed range. Returns `None` if a tree would become deeper than the
    /// kernel searches.
    pub fn rebuild(
        self,
        steps: &[(u128, Link)],
        mut cells: NewCells,
        filter_bits: Vec<(usize, u64)>,
    ) -> Option<Patch> {
        let mut switches = Vec::new();
        for Target { position, depth, bounds, changed, kept: mut listed } in self.found {
            listed.extend(spans_within(steps, changed).filter(|it| it.1 != Link::UNLISTED));
            listed.sort_unstable_by_key(|it| it.0);
            listed.dedup_by(|next, joined| {
                let joins = next.1 == joined.1 && next.0.first - 1 == joined.0.last;
                if joins {
                    joined.0.last = next.0.last;
                }
                joins
            });
            if depth + tree::height(self.family, listed.len()) > max_depth(self.family) {
                return None;
            }
            switches.push((position, tree::build(&mut cells, self.family, bounds, &listed)));
        }
        Some(Patch { cells: cells.into_vec(), switches, filter_bits })
    }
}

/// What is left of a span on either side of a hole.
fn without(span: Span, hole: Span) -> impl Iterator<Item = Span> {
    let before = hole.first.checked_sub(1).map(|last| Span { first: 0, last });
    let after = hole.last.checked_add(1).map(|first| Span { first, last: u128::MAX });
    let sides = before.into_iter().chain(after);
    sides.filter(move |side| side.overlaps(span)).map(move |side| cut(span, side))
}
