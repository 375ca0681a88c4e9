//! BPF arrays as slices.

#![expect(unsafe_code, reason = "memory is shared with the kernel")]

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
    os::fd::AsFd,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, IterableMap, MapData};
use bytemuck::Pod;
use filter_common::{BPF_F_MMAPABLE, lists::Link};
use memmap2::{MmapMut, MmapOptions};

/// Lets aya move any plain type.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises what `aya::Pod` asks: no padding, and any bits are valid.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// Creates a zeroed array that can be mapped.
pub fn create_array<T: Pod>(length: usize, flags: usize) -> Result<MapData> {
    let megabytes = (length * size_of::<T>()).div_ceil(1_000_000);
    let array = Array::<_, Plain<T>>::create(length.try_into()?, (BPF_F_MMAPABLE | flags) as u32)
        .with_context(|| format!("the kernel has no {megabytes} MB for a table"))?;
    Ok(MapData::from_fd(array.map().fd().as_fd().try_clone_to_owned()?)?)
}

/// Opens the array that is pinned at `pin`, or creates it there.
pub fn open_array<T: Pod>(pin: Option<PathBuf>, length: usize, flags: usize) -> Result<MapData> {
    let Some(pin) = pin else { return create_array::<T>(length, flags) };
    if !pin.exists() {
        create_array::<T>(length, flags)?.pin(&pin)?;
    }
    Ok(MapData::from_pin(pin)?)
}

/// An array, mapped into this process. Its pages count as resident, so keep it only briefly.
pub struct Mapped<T> {
    memory: MmapMut,
    element: PhantomData<T>,
}

impl<T: Pod> Mapped<T> {
    pub fn new(array: &MapData) -> Result<Self> {
        let info = array.info()?;
        // The kernel pads each value to 8 bytes.
        ensure!(
            info.value_size() as usize == size_of::<T>() && size_of::<T>().is_multiple_of(8),
            "a pinned map has another layout; `floodwall detach` removes it"
        );
        let length = info.max_entries() as usize * size_of::<T>();
        // SAFETY: an array never changes size, and any bits are a valid `T`. Where the kernel
        // programs write to one, they write whole words, each of which stands by itself.
        let memory = unsafe { MmapOptions::new().len(length).map_mut(&array.fd().as_fd()) };
        Ok(Self { memory: memory.context("cannot map a kernel table")?, element: PhantomData })
    }
}

impl<T: Pod> Deref for Mapped<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.memory)
    }
}

impl<T: Pod> DerefMut for Mapped<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.memory)
    }
}

/// Changes a link that packets are following, after all that was written before is visible.
pub fn switch(place: &mut Link, link: Link) {
    // SAFETY: the pointer comes from a unique reference to a `u32`, so it is valid and aligned.
    unsafe { AtomicU32::from_ptr(&raw mut place.0) }.store(link.0, Ordering::Release);
}
