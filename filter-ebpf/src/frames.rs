//! The frames of both hooks, for the parser. That knows nothing of aya, so it can be fuzzed.

use aya_ebpf::{
    helpers::generated::bpf_xdp_get_buff_len,
    programs::{TcContext, XdpContext},
};

use crate::parse::{Cursor, Frame};

impl Frame for XdpContext {
    #[inline(always)]
    fn start(&self) -> usize {
        self.data()
    }

    #[inline(always)]
    fn end(&self) -> usize {
        self.data_end()
    }

    #[inline(always)]
    fn whole_length(&self) -> Option<u32> {
        // SAFETY: the pointer is the context that the kernel passed to this program.
        Some(unsafe { bpf_xdp_get_buff_len(self.ctx) } as u32)
    }
}

impl Frame for TcContext {
    #[inline(always)]
    fn start(&self) -> usize {
        self.data()
    }

    #[inline(always)]
    fn end(&self) -> usize {
        self.data_end()
    }

    #[inline(always)]
    fn whole_length(&self) -> Option<u32> {
        Some(self.len())
    }
}

/// The first bytes of a frame, to write to.
#[inline(always)]
pub fn header_mut<T>(ctx: &XdpContext) -> Option<&'static mut T> {
    Cursor::new(ctx).peek::<T>()?;
    // SAFETY: `peek` checked the bounds and the alignment, and XDP may write to its frame.
    Some(unsafe { &mut *(ctx.start() as *mut T) })
}
