//! What became of a datagram's first fragment, kept for the fragments that follow.

use crate::{flow::flow_time, verdict::Decision};

/// One word each, and one place for each datagram. An entry has to last only until the datagram's
/// last fragment: with 100 µs between them, a million first fragments a second overwrite 0.15%.
pub const ENTRIES: usize = 1 << 16;

/// From the top: 27 bits of fingerprint, 12 of flow time, the decision, and 8 bits that count how
/// many more fragments may follow.
#[derive(Clone, Copy)]
pub struct Entry(pub u64);

impl Entry {
    /// Enough for 64 KB at an MTU of 576. Without a bound, one admitted first fragment would let
    /// in any number of others.
    const FOLLOWERS: u64 = 127;
    /// In flow time: two to three seconds.
    const LIFETIME: u64 = 2;
    const DECISION_SHIFT: u32 = 8;
    const TIME_SHIFT: u32 = Self::DECISION_SHIFT + Decision::BITS;
    const TIME_MASK: u64 = 0xfff;
    const FINGERPRINT_SHIFT: u32 = 37;

    pub const fn new(hash: u64, now_ns: u64, decision: Decision) -> Self {
        Self(
            hash & !0 << Self::FINGERPRINT_SHIFT
                | (flow_time(now_ns) as u64 & Self::TIME_MASK) << Self::TIME_SHIFT
                | (decision.0 as u64) << Self::DECISION_SHIFT
                | Self::FOLLOWERS,
        )
    }

    /// The first fragment's decision and the entry to leave behind, if this entry covers one more
    /// fragment of the datagram.
    pub const fn follow(self, hash: u64, now_ns: u64) -> Option<(Decision, Self)> {
        let age = (flow_time(now_ns) as u64).wrapping_sub(self.0 >> Self::TIME_SHIFT);
        if (self.0 ^ hash) >> Self::FINGERPRINT_SHIFT != 0
            || age & Self::TIME_MASK > Self::LIFETIME
            || self.0 as u8 == 0
        {
            return None;
        }
        let decision = self.0 as u32 >> Self::DECISION_SHIFT & ((1 << Decision::BITS) - 1);
        Some((Decision(decision), Self(self.0 - 1)))
    }
}
