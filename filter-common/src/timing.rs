//! How long a service takes to answer.
//!
//! Over TCP the egress program sees it all: the SYN-ACK, then the ACK with which the server's kernel
//! takes a request, then the server's first data. Over UDP a session's datagram is the request. A
//! flow has one place in the table, so some go untimed.

/// No other flow takes the place of a request that is younger than this, in milliseconds.
pub const KEPT_FOR: u32 = 4000;
/// A datagram that has had no answer for this long is lost, and the flow's next one is timed.
pub const LOST_AFTER: u32 = 250;

/// From the top: 23 bits of fingerprint, a flag for a request, the low 16 bits of the SYN-ACK's
/// acknowledgement, and 24 bits of time. That runs in steps of 2^20 ns, about a millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing(pub u64);

impl Timing {
    const FINGERPRINT_SHIFT: u32 = 41;
    const REQUEST: u64 = 1 << 40;
    const TIME_BITS: u32 = 24;
    const TIME_MASK: u64 = (1 << Self::TIME_BITS) - 1;

    pub const fn handshake(hash: u64, acknowledgement: u32, now_ns: u64) -> Self {
        let fingerprint = hash >> Self::FINGERPRINT_SHIFT << Self::FINGERPRINT_SHIFT;
        let time = now_ns >> 20 & Self::TIME_MASK;
        Self(fingerprint | (acknowledgement as u16 as u64) << Self::TIME_BITS | time)
    }

    pub const fn request(hash: u64, now_ns: u64) -> Self {
        Self(Self::handshake(hash, 0, now_ns).0 | Self::REQUEST)
    }

    pub const fn is_for(self, hash: u64) -> bool {
        (self.0 ^ hash) >> Self::FINGERPRINT_SHIFT == 0 && self.0 != 0
    }

    pub const fn is_request(self) -> bool {
        self.0 & Self::REQUEST != 0
    }

    /// In milliseconds.
    pub const fn age(self, now_ns: u64) -> u32 {
        ((now_ns >> 20).wrapping_sub(self.0) & Self::TIME_MASK) as u32
    }

    /// How far the peer has come since the handshake. A FIN alone makes 1.
    pub const fn received(self, acknowledgement: u32) -> u16 {
        (acknowledgement as u16).wrapping_sub((self.0 >> Self::TIME_BITS) as u16)
    }
}
