//! Words of map memory that several CPUs change at once.

use core::{
    cell::UnsafeCell,
    intrinsics::{self, AtomicOrdering::SeqCst},
};

/// An atomic `u64`. The target's own `AtomicU64` only loads and stores.
#[repr(transparent)]
pub struct Word(UnsafeCell<u64>);

impl Word {
    pub fn load(&self) -> u64 {
        // SAFETY: the pointer comes from a reference, and an aligned 64-bit load is atomic.
        unsafe { self.0.get().read_volatile() }
    }

    pub fn store(&self, value: u64) {
        // SAFETY: as for `load`.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// A store that other CPUs see after all earlier ones, and before all later ones.
    pub(crate) fn store_in_order(&self, value: u64) {
        // SAFETY: as for `compare_and_swap`.
        keep(unsafe { intrinsics::atomic_xchg::<_, { SeqCst }>(self.0.get(), value) });
    }

    /// Stores `new` if the word is `old`. Returns what it was.
    pub(crate) fn compare_and_swap(&self, old: u64, new: u64) -> u64 {
        // SAFETY: the pointer comes from a reference, and all access to the word is atomic.
        unsafe { intrinsics::atomic_cxchg::<_, { SeqCst }, { SeqCst }>(self.0.get(), old, new).0 }
    }

    /// Adds with wrap-around. Returns what the word was.
    pub(crate) fn fetch_add(&self, value: u64) -> u64 {
        // SAFETY: as for `compare_and_swap`.
        unsafe { intrinsics::atomic_xadd::<_, _, { SeqCst }>(self.0.get(), value) }
    }

    pub(crate) fn add(&self, value: u64) {
        // Using the result makes the compiler emit the fetching instruction, as everywhere else.
        keep(self.fetch_add(value));
    }

    pub(crate) fn clear_bits(&self, bits: u64) {
        // SAFETY: as for `compare_and_swap`.
        keep(unsafe { intrinsics::atomic_and::<_, _, { SeqCst }>(self.0.get(), !bits) });
    }

    pub(crate) fn halves(&self) -> &[HalfWord; 2] {
        // SAFETY: the sizes are equal, and both types allow writes through a shared reference.
        unsafe { &*self.0.get().cast() }
    }
}

/// A `u32` that is read and written whole.
#[repr(transparent)]
pub struct HalfWord(UnsafeCell<u32>);

impl HalfWord {
    pub fn load(&self) -> u32 {
        // SAFETY: the pointer comes from a reference, and an aligned 32-bit load is atomic.
        unsafe { self.0.get().read_volatile() }
    }

    /// Writes only a new value, so that the cache line stays shared.
    pub fn update(&self, value: u32) {
        if self.load() != value {
            // SAFETY: as for `load`.
            unsafe { self.0.get().write_volatile(value) }
        }
    }

    /// Adds with wrap-around. Returns what it was.
    pub(crate) fn fetch_add(&self, value: u32) -> u32 {
        // SAFETY: the pointer comes from a reference, and all access to it is atomic.
        let before = unsafe { intrinsics::atomic_xadd::<_, _, { SeqCst }>(self.0.get(), value) };
        keep(before.into());
        before
    }
}

/// Keeps the compiler from dropping a value as unused.
pub fn keep(value: u64) {
    // SAFETY: moving a register to itself changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", in(reg) value, options(nomem, nostack)) };
}

/// The same value, which the compiler takes for a new one each time. What it cannot work out ahead,
/// it need not keep on the stack.
pub fn unoptimised(mut value: u64) -> u64 {
    // SAFETY: moving a register to itself changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nostack)) };
    value
}
