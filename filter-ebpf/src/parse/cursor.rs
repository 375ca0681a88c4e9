//! Bounds-checked access to a frame.

use filter_common::branchless::opaque;

/// A frame at either hook. `start..end` is its first buffer, which holds the headers.
pub trait Frame {
    fn start(&self) -> usize;
    fn end(&self) -> usize;
    /// The length of all its buffers, if known. At XDP this is a call, so ask only when the first is short.
    fn whole_length(&self) -> Option<u32>;
}

pub struct Cursor {
    at: usize,
    end: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn new(frame: &impl Frame) -> Self {
        Self { at: frame.start(), end: frame.end() }
    }

    /// The header at the cursor, if the frame holds all of it. `T` must be plain bytes.
    #[inline(always)]
    pub fn peek<T>(&self) -> Option<&'static T> {
        const { assert!(align_of::<T>() == 1) };
        // Without the barrier the compiler may restate the check in a form that the verifier
        // does not take for one.
        if opaque((self.at + size_of::<T>()) as u64) > self.end as u64 {
            core::hint::cold_path();
            return None;
        }
        // SAFETY: the bytes lie within the frame, which outlives the program's run, and a header
        // needs no alignment.
        Some(unsafe { &*(self.at as *const T) })
    }

    #[inline(always)]
    pub fn skip(&mut self, bytes: u32) {
        // The verifier ties a bounds check to one register, so the sum must be computed only once.
        self.at = opaque((self.at + bytes as usize) as u64) as usize;
    }

    #[inline(always)]
    pub fn offset(&self, frame: &impl Frame) -> u32 {
        (opaque(self.at as u64) - frame.start() as u64) as u32
    }

    /// The bytes from the cursor to the end of the first buffer.
    #[inline(always)]
    pub fn remaining(&self) -> u32 {
        (opaque(self.end as u64) - opaque(self.at as u64)) as u32
    }
}
