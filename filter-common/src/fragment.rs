//! What became of a datagram's first fragment, kept for the fragments that follow.

use crate::{
    flow::flow_time,
    generation::RULE_SLOTS,
    verdict::{Decision, Reason},
};

/// One word each, and one place for each datagram. An entry has to last only until the datagram's
/// last fragment: with 100 µs between them, a million first fragments a second overwrite 0.15%.
pub const ENTRIES: usize = 1 << 16;

/// Enough for 64 KB at an MTU of 576. Without a bound, one admitted first fragment would let in any
/// number of others.
pub const MAX_FOLLOWERS: u64 = 127;

/// The later fragments of a datagram that were admitted before its first.
#[derive(Clone, Copy)]
pub struct Orphans {
    pub count: u16,
    /// In units of 32 bytes.
    size: u16,
}

impl Orphans {
    pub const NONE: Self = Self { count: 0, size: 0 };

    #[must_use]
    pub fn and_one_of(self, length: u32) -> Self {
        let size = (u32::from(self.size) + length.div_ceil(32)).min(RULE_SLOTS as u32 - 1) as u16;
        Self { count: (self.count + 1).min(MAX_FOLLOWERS as u16), size }
    }

    pub const fn bytes(self) -> u16 {
        self.size * 32
    }
}

/// From the top: 27 bits of fingerprint, 12 of flow time, the decision, and 8 bits that count how
/// many more fragments may follow. Until the first comes, the decision is that of an orphan with
/// the orphans' size for its rule, and the 8 bits count them.
#[derive(Clone, Copy)]
pub struct Entry(pub u64);

impl Entry {
    /// In flow time: two to three seconds.
    const LIFETIME: u64 = 2;
    const DECISION_SHIFT: u32 = 8;
    const TIME_SHIFT: u32 = Self::DECISION_SHIFT + Decision::BITS;
    const TIME_MASK: u64 = 0xfff;
    const FINGERPRINT_SHIFT: u32 = 37;

    pub const fn of_first(hash: u64, now_ns: u64, decision: Decision) -> Self {
        Self::new(hash, now_ns, decision, MAX_FOLLOWERS as u8)
    }

    pub const fn of_orphans(hash: u64, now_ns: u64, orphans: Orphans) -> Self {
        Self::new(
            hash,
            now_ns,
            Decision::new(orphans.size, Reason::OrphanFragment),
            orphans.count as u8,
        )
    }

    const fn new(hash: u64, now_ns: u64, decision: Decision, count: u8) -> Self {
        Self(
            hash & !0 << Self::FINGERPRINT_SHIFT
                | (flow_time(now_ns) as u64 & Self::TIME_MASK) << Self::TIME_SHIFT
                | (decision.0 as u64) << Self::DECISION_SHIFT
                | count as u64,
        )
    }

    /// Its decision, if it is the datagram's entry.
    fn decision(self, hash: u64, now_ns: u64) -> Option<Decision> {
        let age = u64::from(flow_time(now_ns)).wrapping_sub(self.0 >> Self::TIME_SHIFT);
        ((self.0 ^ hash) >> Self::FINGERPRINT_SHIFT == 0 && age & Self::TIME_MASK <= Self::LIFETIME)
            .then_some(Decision(
                self.0 as u32 >> Self::DECISION_SHIFT & ((1 << Decision::BITS) - 1),
            ))
    }

    /// The first fragment's decision and the entry to leave behind, if this entry covers one more
    /// fragment of the datagram.
    pub fn follow(self, hash: u64, now_ns: u64) -> Option<(Decision, Self)> {
        let first = self.decision(hash, now_ns).filter(|it| !it.is(Reason::OrphanFragment))?;
        (self.0 as u8 != 0).then(|| (first, Self(self.0 - 1)))
    }

    pub fn orphans(self, hash: u64, now_ns: u64) -> Orphans {
        let own = self.decision(hash, now_ns).filter(|it| it.is(Reason::OrphanFragment));
        own.map_or(Orphans::NONE, |it| Orphans { count: (self.0 as u8).into(), size: it.rule() })
    }
}
