//! Who is served first when a total runs short.
//!
//! A total is one bucket, so nothing can lift it. Each rank must leave a little more in the bucket
//! than the rank above, and so a flood of one rank never takes the tokens of a higher one.

use bytemuck::{Pod, Zeroable};

use crate::branchless::min;

/// First-time clients are owed one part in this many of a total.
pub const SHARE: u64 = 5;
/// Under pressure, one part in this many goes to SYNs that nothing vouches for, and one more SYN
/// for each newcomer that finishes its handshake. An honest crowd whose challenges are lost
/// therefore still gets in.
pub const TRIAL: u64 = 16;

/// What is known of a packet's sender: a level from 0 down to 5, and flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rank(pub u8);

impl Rank {
    const LEVEL: u8 = 0b111;
    const HAS_SHARE: u8 = 1 << 3;
    const UNVOUCHED: u8 = 1 << 4;
    /// Tells two ranks apart that are otherwise alike.
    const OTHER: u8 = 1 << 5;

    pub const PROXY: Self = Self(0);
    /// A first-time client within its share.
    pub const WITHIN_SHARE: Self = Self(1);
    /// A segment of an open connection, with an acknowledgement that fits it.
    pub const CONNECTED: Self = Self(2);
    /// A later fragment of an admitted datagram, which goes just before its source's next one.
    pub const PROVEN_FOLLOWER: Self = Self(2 | Self::OTHER);
    pub const FOLLOWER: Self = Self(4 | Self::HAS_SHARE | Self::OTHER);
    /// A SYN or datagram from a source that has finished a handshake.
    pub const PROVEN: Self = Self(3);
    /// A SYN whose challenge was answered.
    pub const ANSWERED: Self = Self(4 | Self::HAS_SHARE);
    /// A proven source's segment of no known connection.
    pub const FAMILIAR: Self = Self(4);
    /// An unknown source that cannot be challenged.
    pub const NEWCOMER: Self = Self(5 | Self::HAS_SHARE);
    /// A challenged SYN that was sent again as TCP would.
    pub const REPEATED: Self = Self(5 | Self::HAS_SHARE | Self::UNVOUCHED | Self::OTHER);
    /// An unknown source's SYN.
    pub const SUSPECT: Self = Self(5 | Self::HAS_SHARE | Self::UNVOUCHED);
    /// An unknown source's segment of no known connection.
    pub const STRAY: Self = Self(5);

    const fn level(self) -> u64 {
        (self.0 & Self::LEVEL) as u64
    }

    pub const fn is_proven(self) -> bool {
        self.level() <= Self::PROVEN.level()
    }

    pub const fn is_lowest(self) -> bool {
        self.level() == Self::STRAY.level()
    }

    pub const fn has_share(self) -> bool {
        self.0 & Self::HAS_SHARE != 0
    }

    /// Whether answering a challenge would raise it.
    pub const fn is_unvouched(self) -> bool {
        self.0 & Self::UNVOUCHED != 0
    }

    /// What this rank must leave in a total. It is at most half, since a burst holds two ticks.
    pub fn total_reserve(self, cost: u64, headroom: u64, recent: Recent) -> u64 {
        let outranked = recent.proven && !self.is_proven();
        if recent.refusal && outranked {
            // Three eighths or a half, so that a burst from the ranks above fits.
            self.level().saturating_sub(1) * (headroom / 8)
        } else if recent.refusal || outranked || recent.proxies || self == Self::STRAY {
            self.level() * min(headroom / 64 + cost, headroom / 10)
        } else {
            0
        }
    }

    /// What this rank must leave in a subnet's bucket, once that has refused a packet.
    pub fn subnet_reserve(self, cost: u64, headroom: u64) -> u64 {
        let step = min(headroom / 8 + cost, headroom / 4);
        match self {
            Self::SUSPECT => 2 * step,
            Self::REPEATED => step,
            _ => 0,
        }
    }
}

/// Who wants a total at present. Without competition any rank but a stray has the whole burst.
#[derive(Clone, Copy, Debug)]
pub struct Recent {
    pub refusal: bool,
    pub proven: bool,
    pub proxies: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_rank_always_leaves_more_and_never_over_half() {
        let ranks = [Rank::PROXY, Rank::WITHIN_SHARE, Rank::CONNECTED, Rank::PROVEN];
        let ranks = [&ranks[..], &[Rank::ANSWERED, Rank::SUSPECT]].concat();
        for burst in [2, 3, 10, 100, 1_000_000] {
            for proven in [false, true] {
                let (cost, recent) = (4096, Recent { refusal: true, proven, proxies: false });
                let headroom = cost * (burst - 1);
                let reserve = |rank: &Rank| rank.total_reserve(cost, headroom, recent);
                assert!(ranks.is_sorted_by(|a, b| reserve(a) < reserve(b)), "burst {burst}");
                assert!(reserve(&Rank::SUSPECT) <= headroom / 2);
            }
        }
    }
}
