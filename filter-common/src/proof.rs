//! Proof of address: a peer has returned this host's sequence number.
//!
//! An outgoing SYN-ACK is recorded under *handshakes*. The acknowledgement that matches it makes the
//! flow *accepted* and its source *proven*. So does outgoing data, which TCP sends only after such
//! an acknowledgement. A bare outgoing ACK proves nothing, since blind SYNs can draw one.
//!
//! A guest can send whatever segments it likes. So a proof that may be a guest's doing holds only at
//! the address where it was gained.

use crate::{
    address::{Address, Family},
    flow::{Entry, seconds},
    hash::{absorb, mix},
};

/// As long as Linux repeats a SYN-ACK.
pub const HANDSHAKE_IDLE: u32 = seconds(64);
pub const PROOF_IDLE: u32 = seconds(24 * 3600);
/// A proof is not renewed sooner than this, so its expiry tells when it was gained. Its flag is set
/// from its first renewal on.
pub const RENEWAL: u32 = seconds(3600);

/// The flow time since which a proof has held, or 0 if that is long.
pub const fn proven_since(proof: Entry) -> u32 {
    if proof.flag() { 0 } else { proof.expiry().saturating_sub(PROOF_IDLE) }
}

pub const fn source_hash(secret: u64, family: Family, source: Address) -> u64 {
    mix(absorb(secret, family, source))
}

/// For a proof that holds only at one `local` address.
pub const fn local_source_hash(source_hash: u64, (family, local): (Family, Address)) -> u64 {
    mix(absorb(source_hash, family, local))
}

pub const fn handshake_hash(flow_hash: u64, acknowledgement: u32) -> u64 {
    mix(flow_hash ^ acknowledgement as u64)
}

/// An accepted flow's entry gives part of its fingerprint to a *mark*: the megabyte of sequence
/// numbers that this host last sent in.
pub const ACCEPTED_FINGERPRINT_BITS: u32 = 20;
const MARK_MASK: u32 = 0xfff;
/// In megabytes, to either side. Linux has at most 4 in flight by default.
const MARK_REACH: u32 = 16;

pub const fn marked(flow_hash: u64, sequence: u32) -> u64 {
    flow_hash & !((MARK_MASK as u64) << 32) | (sequence as u64 >> 20) << 32
}

/// A forger who has guessed both ports passes this once in 124 tries.
pub const fn fits_mark(entry: u64, acknowledgement: u32) -> bool {
    let ahead = (acknowledgement >> 20).wrapping_sub((entry >> 32) as u32);
    ahead.wrapping_add(MARK_REACH) & MARK_MASK <= 2 * MARK_REACH
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acknowledgement_fits_near_the_mark_and_across_the_wrap() {
        let entry = marked(u64::MAX, u32::MAX - 5);
        for (offset, fits) in [(0, true), (9, true), (-15 << 20, true), (18 << 20, false)] {
            assert_eq!(fits_mark(entry, (u32::MAX - 5).wrapping_add_signed(offset)), fits);
        }
    }
}
