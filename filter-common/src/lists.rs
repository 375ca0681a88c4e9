//! The address lists, flattened into one search structure per family.
//!
//! A lookup meets three layers. The [`Sieve`] says with one bit that most addresses are on no
//! list. The index maps the top 16 bits to a tree. The tree's nodes, one cache line each, lead to
//! the [`Class`] that all the lists together give the address.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::{Address, Family},
    branchless::{at, less, opaque},
};

pub const INDEX_BITS: u32 = 16;
/// The most nodes on the way to a class. A fresh tree of 10 million IPv6 ranges has 13; the rest
/// is room for changes made in place.
pub const MAX_DEPTH: usize = 20;
/// The logarithm of the most bits in a sieve: one for each IPv4 /24.
pub const SIEVE_BITS: u32 = 24;
/// The expiry of an entry that has none.
pub const FOREVER: u64 = u64::MAX;

/// A cache line in the array that holds nodes and classes.
pub type Cell = [u64; 8];

/// The cells in one element of that array. Finding an element is a call, so they are large: 4 MB,
/// which holds over 100,000 IPv4 addresses.
pub const PAGE_CELLS: usize = 1 << 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Page {
    pub cells: [Cell; PAGE_CELLS],
}

/// Points to a node, a class, a [`Runs`], a [`WideRuns`], or nothing. From the top: the cell, and
/// four bits for the kind, of which a `Runs` uses two for its quarter of the cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Link(pub u32);

impl Link {
    /// The address is on no list. Cell 0 is never used.
    pub const UNLISTED: Self = Self(0);

    const NODE: u32 = 1;
    const RUNS: u32 = 2;
    const WIDE_RUNS: u32 = 4;

    pub const fn to_node(cell: u32) -> Self {
        Self(cell << 4 | Self::NODE)
    }

    pub const fn to_class(cell: u32) -> Self {
        Self(cell << 4)
    }

    pub const fn to_runs(cell: u32, quarter: u32) -> Self {
        Self(cell << 4 | quarter << 2 | Self::RUNS)
    }

    pub const fn to_wide_runs(cell: u32) -> Self {
        Self(cell << 4 | Self::WIDE_RUNS)
    }

    #[inline(always)]
    pub const fn is_node(self) -> bool {
        self.0 & Self::NODE != 0
    }

    #[inline(always)]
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
    #[inline(always)]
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
    #[inline(always)]
    fn link(&self, address: Address) -> Link {
        let low = address.high >> 32 & 0xffff;
        // Place 0 is the class, and stands for "before the first range".
        let places: &[[u16; 2]; 16] = bytemuck::must_cast_ref(self);
        let mut place = 0;
        for step in [8, 4, 2, 1] {
            place += step * less(at(places, place + step)[0].into(), low + 1) as usize;
        }
        if place != 0 && low <= at(places, place)[1].into() { self.class } else { Link::UNLISTED }
    }
}

/// Everything that the lists say of an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Class {
    /// In nanoseconds of the kernel's clock; 0 if the address is not on the list.
    pub allowed_until: u64,
    pub blocked_until: u64,
    /// The rules whose `from` holds the address, as a row of the generation.
    pub from_row: u16,
    /// The same for `to`.
    pub to_row: u16,
    /// 1 for a proxy.
    pub is_proxy: u16,
    /// The slots of the first feed that blocks the address, and of the first that only observes
    /// it; 0 for none.
    pub blocking_feed: u16,
    pub observing_feed: u16,
    pub padding: [u16; 3],
}

impl Class {
    #[inline(always)]
    pub fn in_cell(cell: &Cell) -> &Self {
        &bytemuck::must_cast_ref::<_, ClassCell>(cell).class
    }

    pub fn to_cell(self) -> Cell {
        bytemuck::must_cast(ClassCell { class: self, unused: [0; 4] })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ClassCell {
    class: Class,
    unused: [u64; 4],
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

#[inline(always)]
fn child(cell: &Cell, family: Family, address: Address) -> Link {
    match family {
        Family::V4 => {
            let node: &NodeV4 = bytemuck::must_cast_ref(cell);
            let before = |i: usize| less(node.last[i].into(), address.high >> 32);
            let skipped =
                before(0) + before(1) + before(2) + before(3) + before(4) + before(5) + before(6);
            *at(&node.children, skipped as usize)
        }
        Family::V6 => {
            let node: &NodeV6 = bytemuck::must_cast_ref(cell);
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

/// Maps an address to a bit that is set if anything near it is listed.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sieve {
    /// Keeps the prefix whose addresses share a bit.
    pub prefix_mask: u64,
    /// 64 less the logarithm of the bits in use. Short lists use few, which stay in the cache.
    pub shift: u64,
}

impl Sieve {
    /// The word of the bitmap, and the bit in it, for the top half of an address.
    #[inline(always)]
    pub fn place(&self, family: Family, high: u64) -> (usize, u64) {
        /// Any large odd number; this one is 2^64 divided by the golden ratio.
        const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
        let prefix = high & self.prefix_mask;
        let bit = match family {
            // A bit for each prefix, which wide ranges cannot crowd.
            Family::V4 => high,
            // IPv6 is too sparse for that, so its prefixes are hashed.
            Family::V6 => (prefix ^ prefix >> 32).wrapping_mul(SCATTER),
        } >> (self.shift % 64);
        (bit as usize / 64 % SIEVE_WORDS, bit % 64)
    }
}

const SIEVE_WORDS: usize = 1 << (SIEVE_BITS - 6);

/// The layers of one family that have a fixed size.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Directory {
    pub sieve: Sieve,
    pub index: [Link; 1 << INDEX_BITS],
    pub bitmap: [u64; SIEVE_WORDS],
}

impl Directory {
    /// False for nearly every address that is on no list, and never for one that is.
    #[inline(always)]
    pub fn may_hold(&self, family: Family, address: Address) -> bool {
        let (word, bit) = self.sieve.place(family, address.high);
        self.bitmap[word] >> bit & 1 != 0
    }

    /// The class of an address, or `None` if it is on no list.
    #[inline(always)]
    #[expect(clippy::range_plus_one, reason = "an inclusive range costs a second test each turn")]
    pub fn search<'a>(
        &self,
        family: Family,
        address: Address,
        mut cell: impl FnMut(u32) -> Option<&'a Cell>,
    ) -> Option<&'a Class> {
        let mut link = self.index[(address.high >> (64 - INDEX_BITS)) as usize];
        for _ in 0..MAX_DEPTH + 1 {
            if link == Link::UNLISTED {
                break;
            }
            let cell = cell(link.cell())?;
            link = if link.is_node() {
                child(cell, family, address)
            } else if family == Family::V4 && link.0 & Link::RUNS != 0 {
                let quarters: &[Runs; 4] = bytemuck::must_cast_ref(cell);
                at(quarters, (link.0 >> 2) as usize).link(address)
            } else if family == Family::V4 && link.0 & Link::WIDE_RUNS != 0 {
                bytemuck::must_cast_ref::<_, WideRuns>(cell).link(address)
            } else {
                return Some(Class::in_cell(cell));
            };
        }
        None
    }
}
