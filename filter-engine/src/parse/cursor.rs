//! Bounds-checked access to a frame.

#![expect(unsafe_code, reason = "a frame is raw memory")]

use core::{marker::PhantomData, ops::Deref};

use filter_common::branchless::{forgotten, opaque};

/// Past the longest headers that the parser follows, and a bound for the verifier.
const FURTHEST: u32 = 0x7fff;

/// A frame at either hook. It may lie in several buffers, and some drivers leave the first empty.
///
/// # Safety
/// `start..end` must be its first buffer, and live as long as the frame.
pub unsafe trait Frame {
    fn start(&self) -> usize;
    fn end(&self) -> usize;
    /// The length of all its buffers, if known. At XDP this is a call, so ask only when the first is short.
    fn whole_length(&self) -> Option<u32>;
    /// Copies from an offset in any of its buffers.
    fn load(&self, offset: u32, to: &mut [u8]) -> bool;
}

/// A frame as if it ended with its first buffer.
pub struct FirstBuffer<'a>(InPlace<'a>);

impl<'a> FirstBuffer<'a> {
    pub fn of(frame: &'a impl Frame) -> Self {
        Self(InPlace::new(frame))
    }
}

// SAFETY: the bounds are those of a frame that outlives this one.
unsafe impl Frame for FirstBuffer<'_> {
    fn start(&self) -> usize {
        self.0.at
    }

    fn end(&self) -> usize {
        self.0.end
    }

    fn whole_length(&self) -> Option<u32> {
        None
    }

    fn load(&self, _: u32, _: &mut [u8]) -> bool {
        false
    }
}

pub trait Cursor {
    /// The header at the cursor, if the frame holds all of it.
    fn peek<T: Header>(&self) -> Option<impl Deref<Target = T> + use<Self, T>>;
    fn skip(&mut self, bytes: u32);
    /// Leaves the cursor where it is, and makes the verifier forget how it got there. Linux 6.1
    /// would otherwise check the rest again for each sequence of tags and extension headers.
    fn reset_for_verifier(&mut self, _: &impl Frame) {}
    fn offset(&self, frame: &impl Frame) -> u32;
    /// How many bytes the frame is known to hold from the cursor on.
    fn remaining(&self) -> u32;
}

/// Reads the first buffer, with no call.
pub struct InPlace<'a> {
    at: usize,
    end: usize,
    frame: PhantomData<&'a [u8]>,
}

impl<'a> InPlace<'a> {
    pub fn new(frame: &'a impl Frame) -> Self {
        Self { at: frame.start(), end: frame.end(), frame: PhantomData }
    }

    pub fn at(frame: &'a impl Frame, offset: u32) -> Self {
        let mut cursor = Self::new(frame);
        cursor.skip(offset & FURTHEST);
        cursor
    }

    /// The cursor's address, if the buffer holds this many bytes from there.
    pub fn address_of(&self, length: usize) -> Option<usize> {
        // Without the barrier the compiler may restate the check in a form that the verifier
        // does not take for one.
        if opaque((self.at + length) as u64) > self.end as u64 {
            core::hint::cold_path();
            return None;
        }
        Some(self.at)
    }
}

impl<'a> Cursor for InPlace<'a> {
    fn peek<T: Header>(&self) -> Option<impl Deref<Target = T> + use<'a, T>> {
        // SAFETY: the bytes lie within the frame, and make a valid header.
        self.address_of(size_of::<T>()).map(|start| -> &'a T { unsafe { &*(start as *const T) } })
    }

    fn skip(&mut self, bytes: u32) {
        // The verifier ties a bounds check to one register, so the sum must be computed only once.
        self.at = opaque((self.at + bytes as usize) as u64) as usize;
    }

    fn reset_for_verifier(&mut self, frame: &impl Frame) {
        let offset = forgotten(self.offset(frame).into()) as u32;
        self.at = frame.start();
        self.skip(offset & FURTHEST);
    }

    fn offset(&self, frame: &impl Frame) -> u32 {
        (opaque(self.at as u64) - frame.start() as u64) as u32
    }

    fn remaining(&self) -> u32 {
        (opaque(self.end as u64) - opaque(self.at as u64)) as u32
    }
}

/// Reads any buffer, with a call for each header.
pub struct Copying<'a, F> {
    pub frame: &'a F,
    pub offset: u32,
}

/// Aligned, because the kernel refuses a misaligned load from the stack.
#[repr(align(8))]
struct Copied<T>([u8; 40], PhantomData<T>);

impl<T: Header> Deref for Copied<T> {
    type Target = T;

    fn deref(&self) -> &T {
        const { assert!(size_of::<T>() <= 40) };
        // SAFETY: there are enough bytes, and they make a valid header.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

impl<'a, F: Frame> Cursor for Copying<'a, F> {
    fn peek<T: Header>(&self) -> Option<impl Deref<Target = T> + use<'a, F, T>> {
        let mut copy = Copied([0; _], PhantomData);
        self.frame.load(self.offset, &mut copy.0[..size_of::<T>()]).then_some(copy)
    }

    fn skip(&mut self, bytes: u32) {
        self.offset += bytes;
    }

    fn offset(&self, _: &impl Frame) -> u32 {
        self.offset
    }

    fn remaining(&self) -> u32 {
        0
    }
}

/// Types that any bytes make, at any address. The trait is not exported, so there are no others.
pub trait Header: 'static {}
impl Header for u8 {}
impl<const N: usize> Header for [u8; N] {}
impl Header for network_types::ip::Ipv4Hdr {}
impl Header for network_types::ip::Ipv6Hdr {}
impl Header for network_types::udp::UdpHdr {}
