//! Words of map memory that several CPUs change at once.

use core::{
    cell::UnsafeCell,
    intrinsics::{self, AtomicOrdering::SeqCst},
};

use aya_ebpf::btf_maps::Array;
use bytemuck::Pod;

/// An atomic `u64`. The target's own `AtomicU64` only loads and stores.
#[repr(transparent)]
pub struct Word(UnsafeCell<u64>);

impl Word {
    pub const fn zero() -> Self {
        Self(UnsafeCell::new(0))
    }

    #[inline(always)]
    pub fn load(&self) -> u64 {
        // SAFETY: the pointer comes from a reference, and an aligned 64-bit load is atomic.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn store(&self, value: u64) {
        // SAFETY: as for `load`.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// Writes only a new value, so that the cache line stays shared.
    #[inline(always)]
    pub fn update(&self, value: u64) {
        if self.load() != value {
            self.store(value);
        }
    }

    /// Stores `new` if the word is `old`. Returns what it was.
    #[inline(always)]
    pub fn compare_and_swap(&self, old: u64, new: u64) -> u64 {
        // SAFETY: the pointer comes from a reference, and all access to the word is atomic.
        unsafe { intrinsics::atomic_cxchg::<_, { SeqCst }, { SeqCst }>(self.0.get(), old, new).0 }
    }

    #[inline(always)]
    pub fn add(&self, value: u64) {
        // Using the result makes the compiler emit the fetching instruction, as everywhere else.
        keep(self.fetch_add(value));
    }

    /// Adds with wrap-around. Returns what the word was.
    #[inline(always)]
    pub fn fetch_add(&self, value: u64) -> u64 {
        // SAFETY: as for `compare_and_swap`.
        unsafe { intrinsics::atomic_xadd::<_, _, { SeqCst }>(self.0.get(), value) }
    }
}

/// A `u32` that is read and written whole.
#[repr(transparent)]
pub struct Field(UnsafeCell<u32>);

impl Field {
    #[inline(always)]
    pub fn get(&self) -> u32 {
        // SAFETY: the pointer comes from a reference, and an aligned 32-bit load is atomic.
        unsafe { self.0.get().read_volatile() }
    }

    /// Writes only a new value, so that the cache line stays shared.
    #[inline(always)]
    pub fn set(&self, value: u32) {
        if self.get() != value {
            // SAFETY: as for `get`.
            unsafe { self.0.get().write_volatile(value) }
        }
    }
}

/// An element of an array, as the `N` words that it is made of.
#[inline(always)]
pub fn words<const N: usize, T: Pod, const LENGTH: usize, const FLAGS: usize>(
    array: &'static Array<T, LENGTH, FLAGS>,
    index: u32,
) -> Option<&'static [Word; N]> {
    const { assert!(size_of::<T>() == N * 8) };
    // SAFETY: the kernel aligns elements to 8 bytes and keeps them for as long as the program.
    // The sizes are equal, and any bits are a valid `T`.
    array.get_ptr_mut(index).map(|element| unsafe { &*element.cast() })
}

/// Keeps the compiler from dropping a value as unused.
#[inline(always)]
pub fn keep(value: u64) {
    // SAFETY: moving a register to itself changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", in(reg) value, options(nomem, nostack)) };
}

/// The same value, which the compiler takes for a new one each time.
#[inline(always)]
pub fn afresh(mut value: u64) -> u64 {
    // SAFETY: moving a register to itself changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nostack)) };
    value
}
