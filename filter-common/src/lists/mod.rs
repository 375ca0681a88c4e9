//! The address lists, flattened into one search structure per family.
//!
//! A lookup meets three layers. The [`PrefixFilter`] says with one word that most addresses are on no
//! list. The index gives a tree, which is mostly a single leaf. That leads to the [`Class`] which
//! all the lists together give the address.

mod tree;

use bytemuck::{Pod, Zeroable};

pub use self::tree::{Link, NodeV4, NodeV6, Prefixes, Runs, WideRuns};
use crate::address::{Address, Family};

pub const INDEX_BITS: u32 = 16;
/// The logarithm of the most bits in a prefix filter: one for each IPv4 /24.
pub const FILTER_BITS: u32 = 24;
/// The expiry of an entry that has none.
pub const FOREVER: u64 = u64::MAX;

/// The most nodes on the way to a leaf. A fresh tree has up to 6 in IPv4, and 13 with 10 million IPv6
/// ranges. The rest is room for changes made in place.
pub const fn max_depth(family: Family) -> usize {
    match family {
        Family::V4 => 12,
        Family::V6 => 20,
    }
}

/// A cache line that holds a node, leaves or a class.
pub type Cell = [u64; 8];

/// The first cells are part of the generation, where reaching one takes no call. They are 4 MB,
/// which holds 100,000 addresses of either family. The rest have an array of their own.
pub const NEAR_CELLS: usize = 1 << 16;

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
    /// 1 if some feed of that kind takes the replies to this host's own traffic too.
    pub blocks_replies: u16,
    pub observes_replies: u16,
    /// 1 for the far end of a tunnel.
    pub is_tunnel_peer: u16,
}

impl Class {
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

/// Maps an address to two bits that are set if anything near it is listed, and to its slot of the index.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PrefixFilter {
    /// Keeps the prefix that is hashed. In IPv4 that picks only the second bit, and may be empty.
    pub prefix_mask: u64,
    /// 64 less the logarithm of the bits in use. Short lists use few, which stay in the cache.
    pub shift: u64,
}

impl PrefixFilter {
    /// The word of the bitmap, and the bits in it, for the top half of an address.
    pub fn bits(&self, family: Family, high: u64) -> (usize, u64) {
        let first = self.key(family, high) >> (self.shift % 64);
        let second = self.hash(high) >> 34;
        (first as usize / 64 % FILTER_WORDS, 1 << (first % 64) | 1 << (second % 64))
    }

    /// The length of the prefixes whose addresses share their bits.
    pub fn resolution(&self, family: Family) -> u32 {
        let unhashed = if family == Family::V4 { 64 - self.shift as u32 } else { 0 };
        self.prefix_mask.count_ones().max(unhashed)
    }

    pub fn slot(&self, family: Family, high: u64) -> usize {
        (self.key(family, high) >> (64 - INDEX_BITS)) as usize
    }

    /// A number whose top bits place the address.
    fn key(&self, family: Family, high: u64) -> u64 {
        match family {
            // A bit for each prefix, which wide ranges cannot crowd.
            Family::V4 => high,
            // IPv6 is too sparse for that.
            Family::V6 => self.hash(high),
        }
    }

    fn hash(&self, high: u64) -> u64 {
        /// Any large odd number; this one is 2^64 divided by the golden ratio.
        const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
        let prefix = high & self.prefix_mask;
        (prefix ^ prefix >> 32).wrapping_mul(SCATTER)
    }
}

const FILTER_WORDS: usize = 1 << (FILTER_BITS - 6);

/// The layers of one family that have a fixed size.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Directory {
    pub filter: PrefixFilter,
    pub index: [Link; 1 << INDEX_BITS],
    pub bitmap: [u64; FILTER_WORDS],
}

impl Directory {
    /// False for nearly every address that is on no list, and never for one that is.
    pub fn may_hold(&self, family: Family, address: Address) -> bool {
        let (word, bits) = self.filter.bits(family, address.high);
        self.bitmap[word] & bits == bits
    }

    pub fn root(&self, family: Family, address: Address) -> Link {
        self.index[self.filter.slot(family, address.high)]
    }

    /// The class of an address, or `None` if it is on no list.
    pub fn search<'a>(
        &self,
        family: Family,
        address: Address,
        cell: impl Fn(u32) -> Option<&'a Cell>,
    ) -> Option<&'a Class> {
        class(descend(self.root(family, address), family, address, &cell), family, address, cell)
    }
}

/// Follows an address from a link, for as long as that leads to a node.
pub fn descend<'a>(
    mut link: Link,
    family: Family,
    address: Address,
    cell: impl Fn(u32) -> Option<&'a Cell>,
) -> Link {
    for depth in 0..max_depth(Family::V6) {
        if !link.is_node() || depth == max_depth(family) {
            break;
        }
        link = cell(link.cell()).map_or(Link::UNLISTED, |it| tree::child(it, family, address));
    }
    link
}

/// The class of an address, from a link that leads to no node.
pub fn class<'a>(
    mut link: Link,
    family: Family,
    address: Address,
    cell: impl Fn(u32) -> Option<&'a Cell>,
) -> Option<&'a Class> {
    if link.is_leaf() {
        link = tree::class_in_leaf(cell(link.cell())?, link, family, address);
    }
    if link == Link::UNLISTED { None } else { cell(link.cell()).map(Class::in_cell) }
}
