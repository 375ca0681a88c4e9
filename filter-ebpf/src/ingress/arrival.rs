//! What every step works with, and how a rare step is kept out of the common path.

use aya_ebpf::bindings::xdp_md;
use filter_common::generation::Generation;

use crate::parse::Packet;

pub struct Arrival<'a> {
    pub ctx: *mut xdp_md,
    pub generation: &'a Generation,
    pub now_ns: u64,
    pub packet: &'a Packet,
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
                    $crate::ingress::arrival::keep(value);
                }
                let $argument = argument;
                let $arrival = &Arrival { ctx, generation, now_ns, packet };
                $body
            }

            core::hint::cold_path();
            let packet = *arrival.packet;
            // SAFETY: both pointers come from references.
            unsafe { $name(arrival.ctx, arrival.generation, &raw const packet, arrival.now_ns, argument) }
        }
    };
}

pub(super) use out_of_line;

#[inline(always)]
pub fn keep(value: u64) {
    // SAFETY: moving a register to itself changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", in(reg) value, options(nomem, nostack)) };
}
