//! The nodes and leaves that lead from an index slot to a class.

use bytemuck::{Pod, Zeroable, must_cast_ref};

use super::Cell;
use crate::{
    address::{Address, Family},
    branchless::{at, less, opaque},
};

/// Points to a node, a leaf, a class or nothing. From the top: the cell, and four bits for the kind,
/// of which a [`Runs`] uses two for its quarter of the cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Link(pub u32);

impl Link {
    /// The address is on no list. Cell 0 is never used.
    pub const UNLISTED: Self = Self(0);

    const NODE: u32 = 1;
    const RUNS: u32 = 2;
    /// A leaf that fills its cell: [`WideRuns`] in IPv4, and [`Prefixes`] in IPv6.
    const WIDE_LEAF: u32 = 4;

    pub const fn to_node(cell: u32) -> Self {
        Self(cell << 4 | Self::NODE)
    }

    pub const fn to_class(cell: u32) -> Self {
        Self(cell << 4)
    }

    pub const fn to_runs(cell: u32, quarter: u32) -> Self {
        Self(cell << 4 | quarter << 2 | Self::RUNS)
    }

    pub const fn to_wide_leaf(cell: u32) -> Self {
        Self(cell << 4 | Self::WIDE_LEAF)
    }

    pub const fn is_node(self) -> bool {
        self.0 & Self::NODE != 0
    }

    pub const fn is_leaf(self) -> bool {
        self.0 & (Self::RUNS | Self::WIDE_LEAF) != 0
    }

    /// Which quarter of its cell a leaf is in, or `None` if it fills the cell.
    pub const fn quarter(self) -> Option<usize> {
        if self.0 & Self::RUNS != 0 { Some(self.0 as usize >> 2 & 3) } else { None }
    }

    pub const fn cell(self) -> u32 {
        self.0 >> 4
    }
}

/// Up to three IPv4 ranges of one class within a /16, with nothing listed between them. Most of a
/// list of single addresses fits these, at a quarter of a node's size and so of its cache misses.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Runs {
    pub class: Link,
    /// The low halves of the first and last address. Unused places repeat a used one.
    pub ranges: [[u16; 2]; 3],
}

impl Runs {
    fn link(&self, address: Address) -> Link {
        let low = address.high >> 32 & 0xffff;
        // Negative if the address is outside the range.
        let outside = |[first, last]: [u16; 2]| {
            opaque(low.wrapping_sub(first.into()) | u64::from(last).wrapping_sub(low))
        };
        let [a, b, c] = self.ranges;
        let in_none = opaque(outside(a) & outside(b) & outside(c)) >> 63 != 0;
        if in_none { Link::UNLISTED } else { self.class }
    }
}

/// The same as [`Runs`] in a whole cell, for a list of a million addresses.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WideRuns {
    pub class: Link,
    /// In order. Unused places repeat the last.
    pub ranges: [[u16; 2]; 15],
}

impl WideRuns {
    fn link(&self, address: Address) -> Link {
        let low = address.high >> 32 & 0xffff;
        // Place 0 is the class, and stands for "before the first range".
        let places: &[[u16; 2]; 16] = must_cast_ref(self);
        let mut place = 0;
        for step in [8, 4, 2, 1] {
            place += step * less(at(places, place + step)[0].into(), low + 1) as usize;
        }
        if place != 0 && low <= at(places, place)[1].into() { self.class } else { Link::UNLISTED }
    }
}

/// Up to three IPv6 prefixes, each with its class, with nothing listed between them. Unused places
/// repeat a used one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Prefixes {
    pub firsts: [Address; 3],
    pub classes: [Link; 3],
    /// 128 less the prefix's length, which is never 0.
    pub host_bits: [u8; 3],
    pub padding: u8,
}

impl Prefixes {
    fn link(&self, address: Address) -> Link {
        let holds = |i: usize| {
            let (first, host_bits) = (&self.firsts[i], self.host_bits[i]);
            if host_bits < 64 {
                address.high == first.high && (address.low ^ first.low) >> host_bits == 0
            } else {
                (address.high ^ first.high) >> (host_bits % 64) == 0
            }
        };
        (0..3).find(|&i| holds(i)).map_or(Link::UNLISTED, |i| self.classes[i])
    }
}

/// The class that a leaf gives an address. `cell` is the one that `leaf` points into.
pub(super) fn class_in_leaf(cell: &Cell, leaf: Link, family: Family, address: Address) -> Link {
    match (family, leaf.quarter()) {
        (Family::V4, Some(quarter)) => {
            at(must_cast_ref::<_, [Runs; 4]>(cell), quarter).link(address)
        }
        (Family::V4, None) => must_cast_ref::<_, WideRuns>(cell).link(address),
        (Family::V6, _) => must_cast_ref::<_, Prefixes>(cell).link(address),
    }
}

/// `last[i]` is the last address of child `i`. Unused places hold the highest address.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NodeV4 {
    pub children: [Link; 8],
    pub last: [u32; 8],
}

/// Like [`NodeV4`]; the last child takes whatever remains.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NodeV6 {
    pub children: [Link; 4],
    pub last: [Address; 3],
}

pub(super) fn child(cell: &Cell, family: Family, address: Address) -> Link {
    match family {
        Family::V4 => {
            let node: &NodeV4 = must_cast_ref(cell);
            let before = |i: usize| less(node.last[i].into(), address.high >> 32);
            let skipped =
                before(0) + before(1) + before(2) + before(3) + before(4) + before(5) + before(6);
            *at(&node.children, skipped as usize)
        }
        Family::V6 => {
            let node: &NodeV6 = must_cast_ref(cell);
            // Wide keys make arithmetic slow, and a jump lets the next node's load start early.
            let before = |i: usize| {
                let last = &node.last[i];
                last.high < address.high || (last.high == address.high && last.low < address.low)
            };
            let skipped =
                if before(1) { 2 + usize::from(before(2)) } else { usize::from(before(0)) };
            *at(&node.children, skipped)
        }
    }
}
