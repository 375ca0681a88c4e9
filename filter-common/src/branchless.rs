//! Comparisons without jumps.
//!
//! BPF has no conditional move, so an ordinary `if` on an attacker's address is a jump that the
//! processor mispredicts half the time. These helpers use the sign of a subtraction instead.

/// Hides a value from the optimiser, which would otherwise turn the arithmetic here back into
/// jumps, or drop a bound that the verifier needs to see.
pub fn opaque(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    #[expect(unsafe_code, reason = "an optimisation barrier needs inline assembly")]
    let value = {
        let mut value = value;
        // An empty template would give two lines of source one instruction, which the kernel
        // refuses. The JIT drops this one.
        // SAFETY: moving a register to itself changes nothing.
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(pure, nomem, nostack)) };
        value
    };
    value
}

/// The same value, of which the verifier knows nothing: it does not follow a swap of bytes. Ways
/// through a program that differ only in the value are then checked once.
pub fn forgotten(value: u64) -> u64 {
    let swap = |value: u64| opaque(value.swap_bytes());
    swap(swap(value))
}

/// An element of an array whose length is a power of two. The index wraps, and the verifier sees
/// that it does even where the compiler knows that it need not.
pub fn at<T, const N: usize>(array: &[T; N], index: usize) -> &T {
    const { assert!(N.is_power_of_two()) };
    &array[opaque(index as u64) as usize % N]
}

/// 1 if `a < b`, else 0. Both must be below 2^63.
pub fn less(a: u64, b: u64) -> u64 {
    opaque(a.wrapping_sub(b)) >> 63
}

/// The smaller of two values below 2^63.
pub fn min(a: u64, b: u64) -> u64 {
    let difference = opaque(a.wrapping_sub(b));
    b.wrapping_add(difference & opaque((difference.cast_signed() >> 63).cast_unsigned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EDGES: [u64; 5] = [0, 1, 2, (1 << 63) - 2, (1 << 63) - 1];

    #[test]
    fn they_agree_with_ordinary_comparisons() {
        for a in EDGES {
            for b in EDGES {
                assert_eq!(less(a, b), u64::from(a < b));
                assert_eq!(min(a, b), a.min(b));
            }
        }
    }
}
