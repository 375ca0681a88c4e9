//! What every step works with, and how a rare step is kept out of the common path.

use aya_ebpf::{bindings::xdp_md, programs::XdpContext};
use filter_common::{
    address::Address,
    generation::Generation,
    limit::{Charge, Rate},
};

use crate::{
    buckets::{Bucket, Buckets},
    parse::{self, Packet, Segment},
    word::afresh,
};

pub struct Arrival<'a> {
    pub ctx: *mut xdp_md,
    pub generation: &'a Generation,
    pub now_ns: u64,
    pub packet: &'a Packet,
    /// Whether the packet is on the stack already, rather than in registers.
    pub in_memory: bool,
}

impl Arrival<'_> {
    /// The packet, for a step that few packets reach. One in registers is parsed again, so that the
    /// common path need not keep the fields that only such steps read. The frame must be unchanged.
    #[inline(always)]
    pub fn packet_again(&self) -> Option<Packet> {
        if self.in_memory {
            return Some(*self.packet);
        }
        core::hint::cold_path();
        let frame = XdpContext::new(afresh(self.ctx as u64) as *mut xdp_md);
        parse::usual(&frame, self.packet.family, self.packet.protocol)
    }

    /// Runs steps that take the packet by its address, or that may rewrite the frame.
    #[inline(always)]
    pub fn in_memory<T>(&self, steps: impl FnOnce(&Arrival) -> T) -> Option<T> {
        let copy;
        let packet = if self.in_memory {
            self.packet
        } else {
            copy = self.packet_again()?;
            &copy
        };
        Some(steps(&Arrival { packet, in_memory: true, ..*self }))
    }

    #[inline(always)]
    pub fn charge(&self, rate: &Rate, overdraft: u64) -> Charge {
        Charge::new(rate, self.packet.length.min(u16::MAX.into()) as u16, overdraft, self.now_ns)
    }

    /// The buckets of the source's prefix.
    #[inline(always)]
    pub fn buckets(&self, salt: u64, masks: &[Address; 2]) -> Buckets {
        let Packet { family, source, .. } = *self.packet;
        Buckets::new(salt, family, source.masked(family, masks), self.now_ns)
    }

    /// One that stands alone.
    #[inline(always)]
    pub fn bucket(&self, salt: u64, scale: u32, masks: &[Address; 2]) -> Option<Bucket> {
        self.buckets(salt, masks).nth(0, 0, scale)
    }

    /// The packet must be TCP.
    #[inline(always)]
    pub fn segment(&self) -> Option<Segment> {
        Segment::read(&XdpContext::new(self.ctx), self.packet)
    }
}

/// Defines a step as a *global* BPF function, from an arrival and one number to a number.
///
/// The verifier checks such a function once, where it checks any other again for each way of
/// reaching it. The step gets a copy of the packet, so that the original can stay in registers.
macro_rules! out_of_line {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident($arrival:ident, $argument:tt) -> u32 $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name(arrival: &Arrival, argument: u64) -> u32 {
            use aya_ebpf::bindings::xdp_md;
            use filter_common::generation::Generation;
            use $crate::parse::Packet;

            /// # Safety
            /// The pointers must be valid or null.
            #[unsafe(no_mangle)]
            #[inline(never)]
            unsafe extern "C" fn $name(
                ctx: *mut xdp_md,
                generation: *const Generation,
                packet: *const Packet,
                now_ns: u64,
                argument: u64,
            ) -> u32 {
                // SAFETY: the caller vouches for the pointers. The verifier wants the null checks.
                let (generation, packet) = unsafe { (generation.as_ref(), packet.as_ref()) };
                let Some(generation) = generation else { return 0 };
                let Some(packet) = packet else { return 0 };
                // It also wants all five arguments set, so none may be optimised away as unused.
                for value in [ctx as u64, now_ns, argument] {
                    $crate::word::keep(value);
                }
                let $argument = argument;
                let $arrival = &Arrival { ctx, generation, now_ns, packet, in_memory: true };
                $body
            }

            arrival.in_memory(#[inline(always)] |it| {
                // SAFETY: both pointers come from references.
                unsafe { $name(it.ctx, it.generation, it.packet, it.now_ns, argument) }
            }).unwrap_or(0)
        }
    };
}

pub(super) use out_of_line;
