//! Builds the lists' search trees, and reads them back.
//!
//! Each slot of the index has a tree. In IPv4 it serves one /16, and in IPv6 all the prefixes that
//! hash to the slot.

use std::array;

use bytemuck::must_cast;
use filter_common::{
    address::{Address, Family},
    lists::{
        Cell, Directory, INDEX_BITS, Link, NodeV4, NodeV6, PrefixFilter, Prefixes, Runs, WideRuns,
    },
};

use super::{
    cells::NewCells,
    flatten::{cut, spans},
    prefix_filter::prefix_count,
};
use crate::range::Span;

/// Some addresses, and the class or the subtree that serves them.
pub type Part = (Span, Link);

/// How addresses are shared out between the slots of one family's index.
#[derive(Clone, Copy)]
pub struct Slots {
    family: Family,
    filter: PrefixFilter,
    /// The addresses of a prefix this long have the same slot.
    length: u32,
}

impl Slots {
    pub fn new(directory: &Directory, family: Family) -> Self {
        let length = match family {
            Family::V4 => INDEX_BITS,
            Family::V6 => directory.filter.prefix_mask.count_ones(),
        };
        Self { family, filter: directory.filter, length }
    }

    /// How many pieces a span falls into, when it is cut between the prefixes.
    pub fn pieces(self, span: Span) -> u64 {
        prefix_count(span, self.length)
    }

    pub fn piece(self, span: Span, nth: u64) -> Span {
        let inside = span.first.saturating_add(u128::from(nth) << (128 - self.length));
        cut(span, Span::prefix(inside, self.length))
    }

    pub fn of(self, piece: Span) -> usize {
        self.filter.slot(self.family, (piece.first >> 64) as u64)
    }

    /// All the addresses that may come to the tree of this piece.
    pub fn bounds(self, piece: Span) -> Span {
        match self.family {
            Family::V4 => Span::prefix(piece.first, INDEX_BITS),
            Family::V6 => Span::ALL,
        }
    }
}

/// Fills the index of a directory whose prefix filter is set.
pub fn fill(
    directory: &mut Directory,
    family: Family,
    steps: &[(u128, Link)],
    cells: &mut NewCells,
) {
    let slots = Slots::new(directory, family);
    // A piece is kept as its slot, step and number, which take a quarter of the memory.
    let mut pieces = Vec::new();
    for (step, (span, class)) in spans(steps, u128::MAX).enumerate() {
        if class != Link::UNLISTED {
            let piece = |nth| (slots.of(slots.piece(span, nth)) as u32, step as u32, nth as u32);
            pieces.extend((0..slots.pieces(span)).map(piece));
        }
    }
    pieces.sort_unstable();

    let part = |&(_, step, nth): &(u32, u32, u32)| {
        let (span, class) = spans(&steps[step as usize..], u128::MAX).next()?;
        Some((slots.piece(span, nth.into()), class))
    };
    for of_slot in pieces.chunk_by(|a, b| a.0 == b.0) {
        let listed: Vec<_> = of_slot.iter().filter_map(part).collect();
        directory.index[of_slot[0].0 as usize] =
            build(cells, family, slots.bounds(listed[0].0), &listed);
    }
}

/// Builds a low tree for the addresses in `bounds`. `listed` is in order, and lies within them.
pub fn build(cells: &mut NewCells, family: Family, bounds: Span, listed: &[Part]) -> Link {
    match listed {
        [] => return Link::UNLISTED,
        [(span, class)] if *span == bounds => return *class,
        _ => {}
    }
    if let Some(leaf) = leaf(cells, family, listed) {
        return leaf;
    }
    if let Some(parts) = with_gaps(bounds, listed, fan_out(family)) {
        return node(cells, family, &parts);
    }

    let in_a_cell = if family == Family::V4 && only_class(listed).is_some() { 15 } else { 3 };
    let group_length = match levels(family, listed.len().div_ceil(in_a_cell)) {
        0 => 1,
        levels => in_a_cell * fan_out(family).pow(levels - 1),
    };
    let (mut parts, mut first) = (Vec::new(), bounds.first);
    let mut groups = listed.chunks(group_length).peekable();
    while let Some(group) = groups.next() {
        let span = Span { first, last: groups.peek().map_or(bounds.last, |it| it[0].0.first - 1) };
        parts.push((span, build(cells, family, span, group)));
        first = span.last.wrapping_add(1);
    }
    node(cells, family, &parts)
}

/// The most nodes on any way through the tree that [`build`] makes of this many parts.
pub fn height(family: Family, listed: usize) -> usize {
    levels(family, listed) as usize + 2
}

fn levels(family: Family, leaves: usize) -> u32 {
    leaves.saturating_sub(1).checked_ilog(fan_out(family)).map_or(0, |log| log + 1)
}

fn fan_out(family: Family) -> usize {
    match family {
        Family::V4 => 8,
        Family::V6 => 4,
    }
}

/// The listed parts and the gaps around them, if there are at most `most` in all.
fn with_gaps(bounds: Span, listed: &[Part], most: usize) -> Option<Vec<Part>> {
    let (mut parts, mut next) = (Vec::new(), Some(bounds.first));
    for &(span, class) in listed.iter().take(most + 1) {
        let gap = next.filter(|&first| first < span.first);
        parts.extend(gap.map(|first| (Span { first, last: span.first - 1 }, Link::UNLISTED)));
        parts.push((span, class));
        next = span.last.checked_add(1).filter(|&first| first <= bounds.last);
    }
    parts.extend(next.map(|first| (Span { first, last: bounds.last }, Link::UNLISTED)));
    (parts.len() <= most).then_some(parts)
}

fn node(cells: &mut NewCells, family: Family, parts: &[Part]) -> Link {
    let child = |i: usize| parts.get(i).map_or(Link::UNLISTED, |it| it.1);
    let last = |i: usize| parts.get(i + 1).map_or(u128::MAX, |next| next.0.first - 1);
    Link::to_node(cells.push(match family {
        Family::V4 => must_cast(NodeV4 {
            children: array::from_fn(child),
            last: array::from_fn(|i| (last(i) >> 96) as u32),
        }),
        Family::V6 => must_cast(NodeV6 {
            children: array::from_fn(child),
            last: array::from_fn(|i| Address::from_bits(last(i))),
        }),
    }))
}

/// A node's children, with the part of `bounds` that each serves.
pub fn children(family: Family, node: Cell, bounds: Span) -> Vec<Part> {
    let mut ends: Vec<(Link, u128)> = match family {
        Family::V4 => {
            let node: NodeV4 = must_cast(node);
            let last = node.last.map(|it| Span::prefix(u128::from(it) << 96, 32).last);
            node.children.into_iter().zip(last).collect()
        }
        Family::V6 => {
            let node: NodeV6 = must_cast(node);
            let last = node.last.into_iter().map(Address::to_bits).chain([u128::MAX]);
            node.children.into_iter().zip(last).collect()
        }
    };
    ends.truncate(ends.partition_point(|end| end.1 < bounds.last) + 1);
    let firsts = std::iter::once(bounds.first).chain(ends.iter().map(|end| end.1.wrapping_add(1)));
    ends.iter()
        .zip(firsts)
        .map(|(&(link, last), first)| (Span { first, last: last.min(bounds.last) }, link))
        .collect()
}

fn leaf(cells: &mut NewCells, family: Family, listed: &[Part]) -> Option<Link> {
    let nth = |i: usize| listed[i.min(listed.len() - 1)];
    let run = |i| [nth(i).0.first, nth(i).0.last].map(|it| (it >> 96) as u16);
    let cell = match (family, listed.len()) {
        (Family::V4, ..=3) => {
            return Some(
                cells.pack(Runs { class: only_class(listed)?, ranges: array::from_fn(run) }),
            );
        }
        (Family::V4, ..=15) => {
            must_cast(WideRuns { class: only_class(listed)?, ranges: array::from_fn(run) })
        }
        (Family::V6, ..=3) => {
            let [a, b, c] = array::from_fn(|i| host_bits(nth(i).0));
            must_cast(Prefixes {
                firsts: array::from_fn(|i| Address::from_bits(nth(i).0.first)),
                classes: array::from_fn(|i| nth(i).1),
                host_bits: [a?, b?, c?],
                padding: 0,
            })
        }
        _ => return None,
    };
    Some(Link::to_wide_leaf(cells.push(cell)))
}

/// What a leaf lists. `cell` is the one that it points into, and `bounds` what it serves.
pub fn listed_in_leaf(family: Family, cell: Cell, leaf: Link, bounds: Span) -> Vec<Part> {
    let runs = |class: Link, ranges: &[[u16; 2]]| {
        let slot = Span::prefix(bounds.first, INDEX_BITS).first;
        let address = |low: u16| Span::prefix(slot | u128::from(low) << 96, 32);
        let span =
            |&[first, last]: &[u16; 2]| Span { first: address(first).first, ..address(last) };
        ranges.iter().map(|range| (span(range), class)).collect()
    };
    let mut listed: Vec<_> = match (family, leaf.quarter()) {
        (Family::V4, Some(quarter)) => {
            let leaf = must_cast::<_, [Runs; 4]>(cell)[quarter];
            runs(leaf.class, &leaf.ranges)
        }
        (Family::V4, None) => {
            let leaf: WideRuns = must_cast(cell);
            runs(leaf.class, &leaf.ranges)
        }
        (Family::V6, _) => {
            let Prefixes { firsts, classes, host_bits, .. } = must_cast(cell);
            let span = |i: usize| Span::prefix(firsts[i].to_bits(), 128 - u32::from(host_bits[i]));
            (0..3).map(span).zip(classes).collect()
        }
    };
    listed.dedup();
    listed
}

/// The class of all the parts, if they have the same.
fn only_class(listed: &[Part]) -> Option<Link> {
    Some(listed.first()?.1).filter(|&class| listed.iter().all(|it| it.1 == class))
}

/// The bits that vary within a span, if it is a prefix and not everything.
fn host_bits(span: Span) -> Option<u8> {
    let length = (span.first ^ span.last).leading_zeros();
    (length > 0 && Span::prefix(span.first, length) == span).then_some((128 - length) as u8)
}
