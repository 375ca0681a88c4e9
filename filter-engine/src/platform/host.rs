//! The agent's and the tests' platform. It counts, samples, logs and sends nothing, and knows no
//! sockets.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
};

use bytemuck::Pod;
use filter_common::{
    flow::Flow,
    generation::{Generation, Row},
    lists,
    table::Table,
};

use crate::parse::Frame;

/// Holds the tables.
pub trait Memory {
    /// The element that a hash or an index picks, or `None` if the table is not there.
    fn element(&self, table: Table, hash: u64) -> Option<&[Word]>;
    fn secret(&self) -> u64;
    /// The narrow rules that accept the interface which frames come in on, if that is known.
    fn interface_row(&self) -> Option<&Row> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Tables<'a> {
    pub memory: &'a dyn Memory,
    pub generation: Option<&'a Generation>,
    pub far_cells: &'a [lists::Cell],
}

#[expect(clippy::unused_self, reason = "the kernel's platform has the same methods")]
impl<'a> Tables<'a> {
    pub fn words<const N: usize>(self, table: Table, hash: u64) -> Option<&'a [Word; N]> {
        self.memory.element(table, hash)?.as_array()
    }

    pub(crate) fn secret(self) -> u64 {
        self.memory.secret()
    }

    pub(crate) fn generation(self) -> Option<&'a Generation> {
        self.generation
    }

    pub(super) fn far_cell(self, _: &Generation, index: u32) -> Option<&'a lists::Cell> {
        self.far_cells.get(index as usize)
    }

    pub(crate) fn counter(self, _: u16) -> Option<&'a [Cell<u64>; 3]> {
        None
    }

    pub(crate) fn extra_counter(self, _: u16) -> Option<&'a [Cell<u64>; 3]> {
        None
    }

    pub(crate) fn is_filtered(self, _: u32) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub struct Xdp<'a> {
    pub bytes: &'a [u8],
    pub tables: Tables<'a>,
}

pub type Tc<'a> = Xdp<'a>;

// SAFETY: the addresses are those of a slice.
unsafe impl Frame for &[u8] {
    fn start(&self) -> usize {
        self.as_ptr_range().start.expose_provenance()
    }

    fn end(&self) -> usize {
        self.as_ptr_range().end.expose_provenance()
    }

    fn whole_length(&self) -> Option<u32> {
        Some(self.len() as u32)
    }

    fn load(&self, offset: u32, to: &mut [u8]) -> bool {
        let from = self.get(offset as usize..offset as usize + to.len());
        from.map(|from| to.copy_from_slice(from)).is_some()
    }
}

#[expect(clippy::unused_self, reason = "the kernel's platform has the same methods")]
impl<'a> Xdp<'a> {
    pub(crate) fn frame(self) -> &'a [u8] {
        self.bytes
    }

    pub(crate) fn tables(self) -> Tables<'a> {
        self.tables
    }

    pub(crate) fn unoptimised(self) -> Self {
        self
    }

    pub(crate) fn interface(self) -> u32 {
        0
    }

    pub(crate) fn copy_to(self, _: &[Word]) -> u32 {
        0
    }

    pub(crate) fn interface_row(self, _: &Generation) -> Option<&'a Row> {
        self.tables.memory.interface_row()
    }

    pub(crate) fn store<T: Pod>(self, offset: u32, _: T) -> Option<()> {
        (offset as usize + size_of::<T>() <= self.bytes.len()).then_some(())
    }

    pub(crate) fn store_bytes(self, offset: u32, bytes: &[u8]) -> Option<()> {
        (offset as usize + bytes.len() <= self.bytes.len()).then_some(())
    }

    pub(crate) fn truncate(self, length: u32) -> Option<()> {
        (length as usize <= self.bytes.len()).then_some(())
    }

    pub(crate) fn has_tcp_connection(self, _: &Flow) -> bool {
        false
    }

    pub(crate) fn has_udp_socket(self, _: &Flow) -> bool {
        false
    }
}

pub(crate) fn logs_drops() -> bool {
    false
}

pub(crate) fn takes_samples() -> bool {
    false
}

pub(crate) fn cpu() -> u32 {
    0
}

pub(crate) fn monotonic_ns() -> u64 {
    0
}

pub(crate) fn random() -> u32 {
    0
}

pub(crate) fn unoptimised(value: u64) -> u64 {
    value
}

#[derive(Default)]
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    pub(crate) fn new(value: u64) -> Self {
        Self(value.into())
    }

    /// In a test, another thread may take its turn before each access.
    fn atomic(&self) -> &AtomicU64 {
        #[cfg(test)]
        shuttle::thread::yield_now();
        &self.0
    }

    pub fn load(&self) -> u64 {
        self.atomic().load(SeqCst)
    }

    pub fn store(&self, value: u64) {
        self.atomic().store(value, SeqCst);
    }

    pub(crate) fn store_in_order(&self, value: u64) {
        self.store(value);
    }

    pub(crate) fn compare_and_swap(&self, old: u64, new: u64) -> u64 {
        self.atomic().compare_exchange(old, new, SeqCst, SeqCst).unwrap_or_else(|seen| seen)
    }

    pub(crate) fn fetch_add(&self, value: u64) -> u64 {
        self.atomic().fetch_add(value, SeqCst)
    }

    pub(crate) fn add(&self, value: u64) {
        self.fetch_add(value);
    }

    pub(crate) fn clear_bits(&self, bits: u64) {
        self.atomic().fetch_and(!bits, SeqCst);
    }

    pub(crate) fn halves(&self) -> &[HalfWord; 2] {
        // SAFETY: the sizes are equal. This process never uses a word and its halves at once: a
        // word that has halves is read whole only to be copied, by the thread that has the mapping.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

#[repr(transparent)]
pub struct HalfWord(AtomicU32);

impl HalfWord {
    pub fn load(&self) -> u32 {
        self.0.load(SeqCst)
    }

    pub fn update(&self, value: u32) {
        self.0.store(value, SeqCst);
    }

    pub(crate) fn fetch_add(&self, value: u32) -> u32 {
        self.0.fetch_add(value, SeqCst)
    }
}

/// Here a subprogram is an ordinary function.
macro_rules! subprogram {
    ($function:item) => {
        $function
    };
}

pub(crate) use subprogram;
