//! Bounds-checked access to a frame.

#![expect(unsafe_code, reason = "a frame is raw memory")]

use core::marker::PhantomData;

use filter_common::branchless::opaque;

/// Past the longest headers that the parser follows, and a bound for the verifier.
const FURTHEST: u32 = 0x7fff;

/// A frame at either hook.
///
/// # Safety
/// `start..end` must be its first buffer, which holds the headers, and live as long as the frame.
pub unsafe trait Frame {
    fn start(&self) -> usize;
    fn end(&self) -> usize;
    /// The length of all its buffers, if known. At XDP this is a call, so ask only when the first is short.
    fn whole_length(&self) -> Option<u32>;
}

/// A frame as if it ended with its first buffer.
pub struct FirstBuffer<'a>(Cursor<'a>);

impl<'a> FirstBuffer<'a> {
    pub fn of(frame: &'a impl Frame) -> Self {
        Self(Cursor::new(frame))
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
}

pub struct Cursor<'a> {
    at: usize,
    end: usize,
    frame: PhantomData<&'a [u8]>,
}

impl<'a> Cursor<'a> {
    pub fn new(frame: &'a impl Frame) -> Self {
        Self { at: frame.start(), end: frame.end(), frame: PhantomData }
    }

    pub fn at(frame: &'a impl Frame, offset: u32) -> Self {
        let mut cursor = Self::new(frame);
        cursor.skip(offset & FURTHEST);
        cursor
    }

    /// The cursor's address, if the frame holds this many bytes from there.
    pub fn address_of(&self, length: usize) -> Option<usize> {
        // Without the barrier the compiler may restate the check in a form that the verifier
        // does not take for one.
        if opaque((self.at + length) as u64) > self.end as u64 {
            core::hint::cold_path();
            return None;
        }
        Some(self.at)
    }

    /// The header at the cursor, if the frame holds all of it.
    pub fn peek<T: Header>(&self) -> Option<&'a T> {
        // SAFETY: the bytes lie within the frame, and make a valid header.
        self.address_of(size_of::<T>()).map(|start| unsafe { &*(start as *const T) })
    }

    pub fn skip(&mut self, bytes: u32) {
        // The verifier ties a bounds check to one register, so the sum must be computed only once.
        self.at = opaque((self.at + bytes as usize) as u64) as usize;
    }

    /// Leaves the cursor where it is, and makes the verifier forget how it got there. Linux 6.1
    /// would otherwise check the rest again for each sequence of tags and extension headers.
    pub fn reset_for_verifier(&mut self, frame: &impl Frame) {
        // It does not follow a swap of bytes.
        let swap = |value: u64| opaque(value.swap_bytes());
        let offset = swap(swap(self.offset(frame).into())) as u32;
        self.at = frame.start();
        self.skip(offset & FURTHEST);
    }

    pub fn offset(&self, frame: &impl Frame) -> u32 {
        (opaque(self.at as u64) - frame.start() as u64) as u32
    }

    /// The bytes from the cursor to the end of the first buffer.
    pub fn remaining(&self) -> u32 {
        (opaque(self.end as u64) - opaque(self.at as u64)) as u32
    }
}

/// Types that any bytes make, at any address. The trait is not exported, so there are no others.
pub trait Header {}
impl Header for u8 {}
impl<const N: usize> Header for [u8; N] {}
impl Header for network_types::ip::Ipv4Hdr {}
impl Header for network_types::ip::Ipv6Hdr {}
impl Header for network_types::tcp::TcpHdr {}
impl Header for network_types::udp::UdpHdr {}
