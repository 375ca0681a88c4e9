//! The frames of both hooks.

use core::marker::PhantomData;

use aya_ebpf::{
    bindings::{__sk_buff, xdp_md},
    helpers::generated::{
        bpf_skb_load_bytes, bpf_xdp_adjust_tail, bpf_xdp_get_buff_len, bpf_xdp_load_bytes,
        bpf_xdp_store_bytes,
    },
    programs::{TcContext, XdpContext},
};
use bytemuck::Pod;
use filter_common::generation::{Generation, Row, interface_key};

use super::{Argument, Tables, Word, unoptimised};
use crate::parse::{Frame, InPlace};

#[derive(Clone, Copy)]
pub struct Xdp<'a> {
    /// The context that the kernel passed to this program.
    pub(super) context: *mut xdp_md,
    run: PhantomData<&'a ()>,
}

impl<'a> Xdp<'a> {
    pub fn new(context: &'a XdpContext) -> Self {
        Self { context: context.ctx, run: PhantomData }
    }

    pub(crate) fn frame(self) -> XdpContext {
        XdpContext::new(self.context)
    }

    pub fn tables(self) -> Tables<'a> {
        Tables::default()
    }

    pub(crate) fn unoptimised(self) -> Self {
        Self { context: unoptimised(self.context as u64) as *mut xdp_md, ..self }
    }

    /// The index of the interface that the frame came in on.
    pub(crate) fn interface(self) -> u32 {
        // SAFETY: the pointer is the context that the kernel passed to this program.
        unsafe { (*self.context).ingress_ifindex }
    }

    /// The narrow rules that accept that interface.
    pub(crate) fn interface_row(self, generation: &Generation) -> Option<&'a Row> {
        self.tables().interface_row(interface_key(self.interface(), generation.parity))
    }

    /// Copies as much of the frame as fits. Returns the length of the whole.
    pub(crate) fn copy_to(self, to: &[Word]) -> u32 {
        let whole = self.frame().whole_length().unwrap_or(0);
        let last = unoptimised(whole.into()).wrapping_sub(1).min(size_of_val(to) as u64 - 1);
        // SAFETY: words may be written through a shared reference, and the length fits them.
        unsafe {
            bpf_xdp_load_bytes(self.context, 0, to.as_ptr().cast_mut().cast(), last as u32 + 1)
        };
        whole
    }

    /// Overwrites part of the frame.
    pub fn store<T: Pod>(self, offset: u32, value: T) -> Option<()> {
        let (frame, length) = (self.frame(), size_of::<T>());
        let Some(start) = InPlace::at(&frame, offset).address_of(length) else {
            return self.store_bytes(offset, bytemuck::bytes_of(&{ value }));
        };
        // SAFETY: the bytes lie within the frame, which XDP may write to.
        unsafe { (start as *mut T).write_unaligned(value) };
        Some(())
    }

    pub(crate) fn store_bytes(self, offset: u32, bytes: &[u8]) -> Option<()> {
        let (from, length) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as u32);
        // SAFETY: the helper checks the offset, and only reads `length` bytes.
        (unsafe { bpf_xdp_store_bytes(self.context, offset, from, length) } == 0).then_some(())
    }

    pub(crate) fn truncate(self, length: u32) -> Option<()> {
        let excess = self.frame().whole_length()?.wrapping_sub(length).cast_signed();
        // SAFETY: the verifier refuses any later use of an earlier pointer into the frame.
        (excess == 0 || unsafe { bpf_xdp_adjust_tail(self.context, -excess) } == 0).then_some(())
    }
}

impl Argument for Xdp<'_> {
    type Raw = *mut xdp_md;

    fn into_raw(self) -> Self::Raw {
        self.context
    }

    unsafe fn from_raw(context: Self::Raw) -> Option<Self> {
        Some(Self { context, run: PhantomData })
    }
}

#[derive(Clone, Copy)]
pub struct Tc<'a> {
    context: *mut __sk_buff,
    run: PhantomData<&'a ()>,
}

impl<'a> Tc<'a> {
    pub fn new(context: &'a TcContext) -> Self {
        Self { context: context.skb.skb, run: PhantomData }
    }

    pub(crate) fn frame(self) -> TcContext {
        TcContext::new(self.context)
    }

    pub fn tables(self) -> Tables<'a> {
        Tables::default()
    }
}

impl Argument for Tc<'_> {
    type Raw = *mut __sk_buff;

    fn into_raw(self) -> Self::Raw {
        self.context
    }

    unsafe fn from_raw(context: Self::Raw) -> Option<Self> {
        Some(Self { context, run: PhantomData })
    }
}

// SAFETY: the kernel gives the bounds of the frame's first buffer.
unsafe impl Frame for XdpContext {
    fn start(&self) -> usize {
        self.data()
    }

    fn end(&self) -> usize {
        self.data_end()
    }

    fn whole_length(&self) -> Option<u32> {
        // SAFETY: the pointer is the context that the kernel passed to this program.
        Some(unsafe { bpf_xdp_get_buff_len(self.ctx) } as u32)
    }

    fn load(&self, offset: u32, to: &mut [u8]) -> bool {
        // SAFETY: the helper checks the offset, and fills `to` exactly.
        unsafe {
            bpf_xdp_load_bytes(self.ctx, offset, to.as_mut_ptr().cast(), to.len() as u32) == 0
        }
    }
}

// SAFETY: as above.
unsafe impl Frame for TcContext {
    fn start(&self) -> usize {
        self.data()
    }

    fn end(&self) -> usize {
        self.data_end()
    }

    fn whole_length(&self) -> Option<u32> {
        Some(self.len())
    }

    fn load(&self, offset: u32, to: &mut [u8]) -> bool {
        let (skb, length) = (self.skb.skb.cast(), to.len() as u32);
        // SAFETY: as above.
        unsafe { bpf_skb_load_bytes(skb, offset, to.as_mut_ptr().cast(), length) == 0 }
    }
}
