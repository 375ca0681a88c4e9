//! Automatic bans: a rule's ladder, the count of a source's refusals, and the bans themselves.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::{Address, Family},
    hash::{absorb, mix},
    limit::{EPOCH_MASK, debt},
};

pub const MAX_RUNGS: usize = 8;
/// Leaves room in a [`Strikes`] for the CPUs that add to it at once.
pub const MAX_AFTER: u32 = 1_000_000;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ladder {
    /// The refusals by the defence's first limit that make an offence; 0 if the rule bans nobody.
    pub after: u32,
    /// 1 if a source need not be finishing its handshakes.
    pub spoofable: u32,
    /// Secret, and derived from the rule's name and its source prefix.
    pub salt: u64,
    /// In bucket time.
    pub within: u64,
    /// See [`crate::bucket::scale`].
    pub strikes_scale: u64,
    /// How long after its end a ban is forgotten, in nanoseconds.
    pub forgive_ns: u64,
    /// The last length fills the places that are left.
    pub lengths_ns: [u64; MAX_RUNGS],
}

/// The refusals within one window, kept as a bucket's timestamp: the window's end, with the count
/// in bits that stand for less than 0.1 ms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strikes(pub u64);

impl Strikes {
    pub const ONE: u64 = EPOCH_MASK + 1;
    const LOW_BITS: u64 = (1 << 24) - 1;

    pub const fn first(now: u64, within: u64, epoch: u64) -> Self {
        Self(now.wrapping_add(within) & !Self::LOW_BITS | Self::ONE | epoch)
    }

    pub const fn none(now: u64, epoch: u64) -> Self {
        Self(now.wrapping_sub(Self::LOW_BITS) & !Self::LOW_BITS | epoch)
    }

    pub const fn count(self, now: u64, epoch: u64) -> u32 {
        if self.0 & EPOCH_MASK == epoch && debt(self.0, now) > 0 {
            ((self.0 & Self::LOW_BITS) / Self::ONE) as u32
        } else {
            0
        }
    }
}

pub const WAYS: usize = 4;

/// The hash that picks a ban's set. `source` is masked.
pub const fn hash(salt: u64, family: Family, source: Address) -> u64 {
    mix(absorb(salt ^ family as u64, family, source))
}

const HINT_MASK: u64 = 0xffff;

/// A fingerprint, above a [`rule_hint`].
pub const fn tag(hash: u64, salt: u64) -> u64 {
    hash & !HINT_MASK | rule_hint(salt)
}

/// The same for a ladder's salt and for its tags, so that the agent can tell whose a ban is.
pub const fn rule_hint(salt_or_tag: u64) -> u64 {
    salt_or_tag & HINT_MASK | 1
}

/// From the top: the end in nanoseconds, seven bits that count offences, and whether only SYNs
/// are refused. Later bans sort higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ban(pub u64);

impl Ban {
    const MAX_OFFENCES: u64 = 127;

    pub const fn new(until_ns: u64, offences: u64, syns_only: bool) -> Self {
        let offences = if offences < Self::MAX_OFFENCES { offences } else { Self::MAX_OFFENCES };
        Self(until_ns & !0xff | offences << 1 | syns_only as u64)
    }

    pub const fn until_ns(self) -> u64 {
        self.0 & !0xff
    }

    pub const fn offences(self) -> u64 {
        self.0 >> 1 & Self::MAX_OFFENCES
    }

    pub const fn syns_only(self) -> bool {
        self.0 & 1 != 0
    }

    /// The ban for one more offence.
    #[must_use]
    pub fn next(self, ladder: &Ladder, syns_only: bool, now_ns: u64) -> Self {
        let remembered = now_ns < self.until_ns() + ladder.forgive_ns;
        let earlier = if remembered { self.offences() } else { 0 };
        let rung = earlier.min(MAX_RUNGS as u64 - 1) as usize;
        let length = *crate::branchless::at(&ladder.lengths_ns, rung);
        Self::new(now_ns + length, earlier + 1, syns_only)
    }
}
