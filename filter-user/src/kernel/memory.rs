//! BPF arrays that only the agent writes, as slices. [`super::words`] is for the others.

#![expect(unsafe_code, reason = "memory is shared with the kernel")]

use std::{
    marker::PhantomData,
    ops::Deref,
    os::fd::AsFd,
    path::PathBuf,
    slice,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Context, Result};
use aya::maps::{Array, IterableMap, MapData};
use bytemuck::Pod;
use filter_common::BPF_F_MMAPABLE;
use memmap2::{MmapMut, MmapOptions, MmapRaw};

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

/// A new array that is being filled. Nothing else has its descriptor, so no program can see it.
pub struct PrivateArray<T> {
    map: MapData,
    memory: MmapMut,
    element: PhantomData<T>,
}

impl<T: Pod> PrivateArray<T> {
    pub fn new(length: usize, flags: usize) -> Result<Self> {
        let map = create_array::<T>(length, flags)?;
        // SAFETY: an array never changes size, and `map` leaves this type only when the mapping
        // ends, so nothing else reaches the memory.
        let memory =
            unsafe { MmapOptions::new().len(length * size_of::<T>()).map_mut(&map.fd().as_fd()) };
        Ok(Self { memory: memory.context("cannot map a kernel table")?, map, element: PhantomData })
    }

    pub fn values(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.memory)
    }

    pub fn share(self) -> SharedArray<T> {
        SharedArray { map: self.map, bytes: self.memory.len(), element: PhantomData }
    }
}

/// An array that packets may be reading, and that only its owner writes.
pub struct SharedArray<T> {
    map: MapData,
    bytes: usize,
    element: PhantomData<T>,
}

impl<T> SharedArray<T> {
    /// Its pages count as resident while it is mapped, so keep the view only briefly.
    pub fn view(&self) -> Result<View<'_, T>> {
        let memory = MmapOptions::new().len(self.bytes).map_raw(&self.map.fd().as_fd());
        Ok(View { memory: memory.context("cannot map a kernel table")?, array: PhantomData })
    }

    pub fn edit(&mut self) -> Result<Editor<'_, T>> {
        self.view().map(Editor)
    }
}

impl<T> Deref for SharedArray<T> {
    type Target = MapData;

    fn deref(&self) -> &MapData {
        &self.map
    }
}

/// A [`SharedArray`], mapped. It borrows the array, so no [`Editor`] can be made meanwhile.
pub struct View<'a, T> {
    memory: MmapRaw,
    array: PhantomData<&'a T>,
}

impl<T: Pod> View<'_, T> {
    pub fn values(&self) -> &[T] {
        // SAFETY: the mapping lives as long as `self`. The kernel programs only read it, and
        // `store` cannot run while `self` is borrowed.
        let bytes = unsafe { slice::from_raw_parts(self.memory.as_ptr(), self.memory.len()) };
        bytemuck::cast_slice(bytes)
    }
}

/// The only view of its array.
pub struct Editor<'a, T>(View<'a, T>);

impl<T: Pod> Editor<'_, T> {
    pub fn values(&self) -> &[T] {
        self.0.values()
    }

    /// Writes a value at an offset in bytes, 32 bits at a time. A packet that sees one of those
    /// words also sees all that was stored before it.
    pub fn store(&mut self, offset: usize, value: &[impl Pod]) {
        let (first, length) = (self.0.memory.as_mut_ptr().cast(), self.0.memory.len() / 4);
        // SAFETY: a mapping starts on a page, so the words are aligned. `&mut self` rules out any
        // reference from `values`.
        let words: &[AtomicU32] = unsafe { slice::from_raw_parts(first, length) };
        for (word, &new) in words[offset / 4..].iter().zip(bytemuck::cast_slice(value)) {
            word.store(new, Ordering::Release);
        }
    }
}
