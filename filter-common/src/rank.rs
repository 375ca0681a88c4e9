//! Who is served first when a total runs short.
//!
//! A total is one bucket, so nothing can lift it. Each rank must leave a little more in the bucket
//! than the rank above, and so a flood of one rank never takes the tokens of a higher one. Within a
//! rank, a [`Turn`] adds to what must be left.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{branchless::min, flow::seconds};

/// First-time clients are owed one part in this many of a total.
pub const SHARE: u64 = 5;
/// Under pressure, one part in this many goes to SYNs that nothing vouches for, and one more SYN
/// for each newcomer that finishes its handshake. An honest crowd whose challenges are lost
/// therefore still gets in.
pub const TRIAL: u64 = 16;
/// Pressure lasts this long after a refusal, so that a flood gains nothing by a pause.
pub const PRESSURE_MEMORY: u32 = seconds(60);

/// What is known of a packet's sender: a level from 0 down to 5, and flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rank(pub u8);

impl Rank {
    const LEVEL: u8 = 0b111;
    const HAS_SHARE: u8 = 1 << 3;
    const UNVOUCHED: u8 = 1 << 4;
    /// These tell ranks apart that are otherwise alike.
    const SECOND: u8 = 1 << 5;
    const THIRD: u8 = 2 << 5;
    const FOURTH: u8 = 3 << 5;

    pub const PROXY: Self = Self(0);
    /// A first-time client within its share.
    pub const WITHIN_SHARE: Self = Self(1);
    /// A segment of an open connection, with an acknowledgement that fits it.
    pub const CONNECTED: Self = Self(2);
    /// A datagram of a client that has echoed an identifier which the server chose.
    pub const ECHOED: Self = Self(2 | Self::THIRD);
    /// A datagram of a UDP session that began before the pressure.
    pub const SESSION: Self = Self(2 | Self::FOURTH);
    /// A later fragment of an admitted datagram, which goes just before its source's next one.
    pub const PROVEN_FOLLOWER: Self = Self(2 | Self::SECOND);
    pub const FOLLOWER: Self = Self(4 | Self::HAS_SHARE | Self::SECOND);
    /// A SYN or datagram from a source that was known before the pressure.
    pub const KNOWN: Self = Self(3);
    /// A source that was proven during the pressure, or a UDP flow that was first answered then.
    pub const JUNIOR: Self = Self(4 | Self::HAS_SHARE | Self::THIRD);
    /// A stranger's datagram that [resembles](crate::resemblance) real clients' first ones.
    pub const LIKELY: Self = Self(4 | Self::HAS_SHARE | Self::FOURTH);
    /// A SYN whose challenge was answered.
    pub const ANSWERED: Self = Self(4 | Self::HAS_SHARE);
    /// A proven source's segment of no known connection.
    pub const FAMILIAR: Self = Self(4);
    /// An unknown source that cannot be challenged.
    pub const NEWCOMER: Self = Self(5 | Self::HAS_SHARE);
    /// An unknown source's DNS query.
    pub const QUERY: Self = Self(5 | Self::HAS_SHARE | Self::UNVOUCHED | Self::THIRD);
    /// A challenged SYN that was sent again as TCP would.
    pub const REPEATED: Self = Self(5 | Self::HAS_SHARE | Self::UNVOUCHED | Self::SECOND);
    /// An unknown source's SYN.
    pub const SUSPECT: Self = Self(5 | Self::HAS_SHARE | Self::UNVOUCHED);
    /// An unknown source's segment of no known connection, or a datagram unlike any real client's.
    pub const STRAY: Self = Self(5);

    const fn level(self) -> u64 {
        (self.0 & Self::LEVEL) as u64
    }

    /// Whether it is above the first-time clients.
    pub const fn is_senior(self) -> bool {
        self.level() <= Self::KNOWN.level()
    }

    pub const fn is_of_sessions(self) -> bool {
        self.level() == Self::SESSION.level()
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

    /// What the first and the last of this rank must leave in a total. It is at most half, since a
    /// burst holds two ticks.
    pub fn total_reserves(self, cost: u64, headroom: u64, recent: Recent) -> Range<u64> {
        let (level, step) = (self.level(), min(headroom / 64 + cost, headroom / 10));
        // These are narrow, so that a flood's onset leaves the upper ranks their tokens. Sessions
        // and known sources get some more 64ths to take their turns in.
        let narrow = |level: u64| {
            let for_known = u64::from(recent.senior && level > Self::KNOWN.level());
            let more = for_known + 4 * u64::from(recent.sessions && level > Self::SESSION.level());
            min(level * step + more * (headroom / 64), headroom / 2)
        };
        let (mut first, mut next) = (narrow(level), narrow(level + 1));
        let is_outranked = recent.senior || (recent.junior && self.is_lowest());
        if !recent.refusal {
            let leaves_room = (is_outranked && !self.is_senior()) || recent.proxies;
            first = if leaves_room || self == Self::STRAY { first } else { 0 };
            return first..first;
        }
        // The two lowest levels move well up, so that a burst from the ranks above fits.
        if !self.is_senior() && (recent.senior || recent.junior) {
            let sixteenths = |count: u64, least: u64| (count * (headroom / 16)).max(least);
            next = sixteenths(level + 3, next);
            first = if is_outranked { sixteenths(3 * level - 8, first) } else { narrow(level - 1) };
        }
        // The last quarter is a gap to the next level.
        first..next - (next - first) / 4
    }

    /// What this rank must leave in the first-time clients' share. Half is kept for those who have
    /// shown their address and have had little.
    pub fn share_reserve(self, headroom: u64, turn: Turn) -> u64 {
        match self {
            Self::LIKELY => headroom / 2 - headroom / 16,
            Self::ANSWERED | Self::JUNIOR => min(turn.0.into(), 12) * (headroom / 16),
            _ => headroom / 2,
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
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Recent {
    pub refusal: bool,
    pub senior: bool,
    pub sessions: bool,
    pub junior: bool,
    pub proxies: bool,
}

/// A rank that a sender has only if it was there before a total's pressure began.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
pub struct Seniority {
    /// In flow time, or `u32::MAX` for never.
    pub since: u32,
    pub rank: Rank,
}

impl Seniority {
    /// The step of flow time in which a flood sets in may still count as calm.
    pub const fn holds(self, calm_at: u32) -> bool {
        (self.since as u64) + 1 < calm_at as u64
    }
}

/// A place within a rank, from 0 for the first to [`Self::LAST`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Zeroable)]
pub struct Turn(pub u16);

impl Turn {
    pub const FIRST: Self = Self(0);
    pub const LAST: Self = Self(64);

    /// From two [usages](crate::usage).
    pub fn by_usage(source: u32, subnet: u32) -> Self {
        Self(min((2 * u64::from(source) + u64::from(subnet)) / 4, Self::LAST.0.into()) as u16)
    }

    #[must_use]
    pub fn after(self, lost: Self) -> Self {
        Self(min(u64::from(self.0) + u64::from(lost.0), Self::LAST.0.into()) as u16)
    }

    /// For a session, age counts three times as much, from 4 seconds to 17 minutes.
    #[must_use]
    pub fn with_age(self, age: u32) -> Self {
        let age = min(age.into(), 1024);
        let youth = Self::LAST.0 - 4 * ((age * age / 16) | 1).ilog2() as u16;
        Self((3 * youth + self.0) / 4)
    }

    pub fn within(self, reserves: &Range<u64>) -> u64 {
        reserves.start
            + (reserves.end - reserves.start) / u64::from(Self::LAST.0) * u64::from(self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_of_a_rank_goes_before_the_first_of_the_next_and_none_leaves_over_half() {
        let ranks = [Rank::PROXY, Rank::WITHIN_SHARE, Rank::SESSION, Rank::KNOWN];
        let ranks = [&ranks[..], &[Rank::JUNIOR, Rank::SUSPECT]].concat();
        for burst in [2, 3, 10, 100, 1_000_000] {
            for (senior, junior) in [(false, false), (false, true), (true, false), (true, true)] {
                let (cost, recent) = (
                    4096,
                    Recent { refusal: true, senior, sessions: senior, junior, proxies: false },
                );
                let headroom = cost * (burst - 1);
                let reserves = |rank: &Rank| rank.total_reserves(cost, headroom, recent);
                let last = |rank| Turn::LAST.within(&reserves(rank));
                // Juniors take the place of known sources while there are none.
                let present = ranks.iter().filter(|&&it| senior || it != Rank::KNOWN);
                assert!(present.is_sorted_by(|a, b| last(a) < reserves(b).start), "burst {burst}");
                assert!(last(&Rank::SUSPECT) <= headroom / 2);
            }
        }
    }

    #[test]
    fn an_older_session_goes_first_unless_it_uses_far_more() {
        let turn = |age, usage| Turn::by_usage(usage, usage).with_age(age);
        assert!(turn(60, 49) < turn(10, 24));
        assert!(turn(60, 20) < turn(60, 40));
        assert!(turn(30, 20) < turn(60, 80));
        assert_eq!([turn(u32::MAX, 0), turn(0, 99)], [Turn::FIRST, Turn::LAST]);
    }
}
