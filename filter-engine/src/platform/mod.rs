//! What the engine runs on. Both platforms define the same items:
//!
//! - [`Xdp`], a frame that has arrived, and [`Tc`], one that is leaving.
//! - [`Tables`], the way to all state.
//! - [`Word`] and [`HalfWord`], which CPUs share.

#[cfg_attr(target_arch = "bpf", path = "kernel/mod.rs")]
#[cfg_attr(not(target_arch = "bpf"), path = "host.rs")]
#[expect(unsafe_code, reason = "frames and tables are raw memory")]
mod chosen;

use bytemuck::Pod;
pub use chosen::*;
use filter_common::{
    branchless::at,
    generation::Generation,
    lists::{Cell, NEAR_CELLS},
};

impl Word {
    /// Writes only a new value, so that the cache line stays shared.
    pub fn update(&self, value: u64) {
        if self.load() != value {
            self.store(value);
        }
    }

    /// Stores `new` if the word is still `old`, and says whether it was.
    pub fn replace(&self, old: u64, new: u64) -> bool {
        self.compare_and_swap(old, new) == old
    }
}

/// Copies a value out of words. Another CPU may be halfway through writing it.
pub fn read_words<T: Pod, const N: usize>(words: &[Word; N]) -> T {
    bytemuck::must_cast(words.each_ref().map(Word::load))
}

pub fn write_words<T: Pod, const N: usize>(words: &[Word; N], value: T) {
    let values: [u64; N] = bytemuck::must_cast(value);
    words.iter().zip(values).for_each(|(word, value)| word.store(value));
}

impl<'a> Tables<'a> {
    /// A cell of the generation's lists or names.
    pub(crate) fn cell(self, generation: &'a Generation, index: u32) -> Option<&'a Cell> {
        match index.checked_sub(NEAR_CELLS as u32) {
            None => Some(at(&generation.near_cells, index as usize)),
            Some(far) => self.far_cell(generation, far),
        }
    }
}
