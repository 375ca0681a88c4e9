//! Returns freed heap to the system. Loading and compiling need far more than running does.

#![cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "it tunes the C allocator"))]

/// Gives all threads one heap, since [`release_unused`] cannot shorten a second one. Call it before
/// any thread starts.
pub fn share_among_threads() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call only sets a number, which no other thread is there to read.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

pub fn release_unused() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
