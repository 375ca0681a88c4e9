//! Arrays that packets may be writing, as atomic words.

#![expect(unsafe_code, reason = "memory is shared with the kernel")]

use std::{ops::Deref, os::fd::AsFd, slice};

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use filter_engine::platform::Word;
use memmap2::{MmapOptions, MmapRaw};

/// Its pages count as resident, so keep it only briefly.
pub struct Words(MmapRaw);

impl Words {
    /// Maps `length` words of an array, from the one with the index `first`.
    pub fn new(array: &MapData, first: usize, length: usize) -> Result<Self> {
        let info = array.info()?;
        ensure!(
            (first + length) * 8 <= info.max_entries() as usize * info.value_size() as usize,
            "a pinned map has another layout; `floodwall detach` removes it"
        );
        let memory = MmapOptions::new()
            .offset(first as u64 * 8)
            .len(length * 8)
            .map_raw(&array.fd().as_fd());
        Ok(Self(memory.context("cannot map a kernel table")?))
    }
}

impl Deref for Words {
    type Target = [Word];

    fn deref(&self) -> &[Word] {
        // SAFETY: the mapping lives as long as `self`, and starts at a multiple of 8. Words are
        // atomic, so the kernel may write them meanwhile.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}
