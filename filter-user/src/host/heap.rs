//! Returns freed heap to the system. Loading and compiling need far more than running does.

#![cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "it tunes the C allocator"))]

/// Call it before any thread starts.
pub fn set_up() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls only set numbers, which no other thread is there to read.
    unsafe {
        use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, mallopt};
        // All threads share one heap, since `release_unused` cannot shorten a second one.
        mallopt(M_ARENA_MAX, 1);
        // A larger block goes back as soon as it is freed. Left alone, glibc raises this to 32 MB.
        mallopt(M_MMAP_THRESHOLD, 128 << 10);
    }
}

pub fn release_unused() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
