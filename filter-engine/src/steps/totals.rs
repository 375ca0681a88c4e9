//! A limit that all senders share, on packets or on hellos. See [`filter_common::rank`].

use core::ops::Range;

use bytemuck::Zeroable;
use filter_common::{
    flow::seconds,
    limit::{Charge, Limit},
    rank::{PRESSURE_MEMORY, Rank, Recent, SHARE, Seniority, TRIAL, Turn},
};

use super::{context::Context, counting::random};
use crate::{
    platform::subprogram,
    tables::{token_bucket::Pass, totals::Total, usage::Usage},
};

/// How long a refusal, and a packet from a proven source, count as recent.
const REFUSAL_MEMORY: u32 = seconds(1);
const PROVEN_MEMORY: u32 = seconds(600);
/// At a limit on bytes, this many count as one use.
const BYTES_OF_ONE_USE: u32 = 1500;

/// What a total is told of a sender.
#[derive(Default, Zeroable)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Sender {
    /// Secret hashes of the source and its subnet, by which usage is counted.
    pub users: [u64; 2],
    /// The salt of the total that it is meeting.
    salt: u64,
    pub session: Seniority,
    pub proof: Seniority,
    /// Its rank if neither of those holds.
    pub rank: Rank,
    pub has_proxies: bool,
    /// Turns that it loses for something other than its usage.
    pub turn: Turn,
    /// Set if a total that it met was under pressure.
    pub met_pressure: bool,
    /// Set if its usage decided whether a total admitted it.
    pub had_turn: bool,
    /// Whether it has just taken tokens under pressure, and whether for bytes.
    is_charged: bool,
    pays_bytes: bool,
}

impl Sender {
    /// Forgets the packet before.
    pub fn start(&mut self, rank: Rank, has_proxies: bool) {
        (self.session.since, self.proof.since, self.turn) = (u32::MAX, u32::MAX, Turn::FIRST);
        (self.rank, self.has_proxies, self.met_pressure) = (rank, has_proxies, false);
        self.had_turn = false;
    }

    /// `since` is `u32::MAX` without a proof.
    pub fn set_proof(&mut self, since: u32) {
        (self.proof.since, self.proof.rank) = (since, Rank::KNOWN);
    }

    /// Whether the packet belongs to a connection or a UDP session.
    pub fn is_in_session(&self) -> bool {
        self.rank.is_of_sessions() || self.session.since != u32::MAX
    }

    pub fn rank_at(&self, calm_at: u32) -> Rank {
        let senior = [&self.session, &self.proof].into_iter().find(|it| it.holds(calm_at));
        senior.map_or(self.rank, |it| it.rank)
    }
}

pub fn total<'a>(cx: &Context<'a>, limit: &Limit) -> Option<Total<'a>> {
    Total::of(cx.tables(), cx.generation, limit, cx.now_ns())
}

/// Returns false for a refusal. `is_first` is false if the packet has looked at this total before.
pub fn meet(
    cx: &Context,
    sender: &mut Sender,
    (limit, charge): (&Limit, Charge),
    pass: Pass,
    is_first: bool,
) -> bool {
    total(cx, limit)
        .is_none_or(|total| meet_at(cx, sender, &total, (limit, charge), pass, is_first))
}

pub fn meet_at(
    cx: &Context,
    sender: &mut Sender,
    total: &Total,
    (limit, charge): (&Limit, Charge),
    pass: Pass,
    is_first: bool,
) -> bool {
    if pass == Pass::Refund {
        return total.bucket.meet(Pass::Refund, charge);
    }
    let now = cx.flow_time();
    let owed = total.bucket.owes(charge);
    let is_pressed = owed > charge.headroom / 4 || has_refused_lately(total, now);
    if !is_pressed || total.calm_at.load() == 0 {
        total.calm_at.update(now);
    }
    let rank = sender.rank_at(total.calm_at.load());
    (sender.salt, sender.met_pressure) = (limit.salt, sender.met_pressure | is_pressed);
    // Usage costs two cache misses, and sessions need none until they compete among themselves.
    let has_room = rank.is_of_sessions() && owed < charge.headroom / 8 * 5;
    sender.is_charged = pass == Pass::Take && is_pressed && !has_room;
    if is_first {
        record_arrival(total, rank, limit, charge, now);
    }
    if !admits(cx, sender, total, (limit, charge), rank, pass) {
        sender.is_charged = false;
        total.refusal_until.update(now + REFUSAL_MEMORY);
        return false;
    }
    sender.pays_bytes = limit.rate.counts_bytes();
    true
}

fn has_refused_lately(total: &Total, now: u32) -> bool {
    total.refusal_until.load() + PRESSURE_MEMORY > now
}

/// A source has gained its first proof. If that was in peace, the next flood must leave room for it.
pub fn expect_return(total: &Total, now: u32) {
    if !has_refused_lately(total, now) {
        total.junior_until.update(now + PROVEN_MEMORY);
    }
}

/// Call it after [`meet`]. Within that, the two would need too much stack.
pub fn record_use(cx: &Context, sender: &mut Sender) {
    if core::mem::take(&mut sender.is_charged) {
        record_usage(cx, sender);
    }
}

/// Counts a packet towards a total that is not yet in force.
pub fn record_early_use(cx: &Context, sender: &mut Sender, limit: &Limit) {
    (sender.salt, sender.pays_bytes) = (limit.salt, false);
    record_usage(cx, sender);
}

fn record_arrival(total: &Total, rank: Rank, limit: &Limit, charge: Charge, now: u32) {
    if rank.is_senior() {
        total.senior_until.update(now + PROVEN_MEMORY);
        if rank == Rank::SESSION {
            total.session_until.update(now + PROVEN_MEMORY);
        }
    } else if rank == Rank::JUNIOR {
        total.junior_until.update(now + PROVEN_MEMORY);
    }
    // A repeat was counted when it first came.
    if limit.counts_connections != 0 && rank != Rank::ANSWERED && rank != Rank::REPEATED {
        total.demand.take(Charge { headroom: 2 * (charge.headroom + charge.cost), ..charge });
    }
}

fn admits(
    cx: &Context,
    sender: &mut Sender,
    total: &Total,
    (limit, charge): (&Limit, Charge),
    rank: Rank,
    pass: Pass,
) -> bool {
    let now = cx.flow_time();
    let on_trial =
        limit.counts_connections != 0 && rank == Rank::SUSPECT && !total.demand.admits(charge);
    if on_trial && !total.trial.admits(charge.one_part_in(TRIAL)) {
        return false;
    }
    let recent = Recent {
        refusal: total.refusal_until.load() > now,
        senior: total.senior_until.load() > now,
        sessions: total.session_until.load() > now,
        junior: total.junior_until.load() > now,
        proxies: sender.has_proxies,
    };
    let reserves = |rank: Rank| rank.total_reserves(charge.cost, charge.headroom, recent);
    let (own, share) = (reserves(rank), charge.one_part_in(SHARE));
    let turn = if recent.refusal && turns_on_usage(total, rank, charge, &own) {
        sender.had_turn = true;
        turn(cx, sender, rank, total.calm_at.load())
    } else {
        Turn::FIRST
    };
    let is_owed = rank.has_share()
        && total.share.admits(share.leaving(rank.share_reserve(share.headroom, turn)));
    let reserve = if is_owed { reserves(Rank::WITHIN_SHARE).start } else { turn.within(&own) };
    let is_admitted = total.bucket.meet(pass, charge.leaving(reserve));
    if is_admitted && pass == Pass::Take {
        if rank.has_share() {
            total.share.take(share);
        }
        if on_trial {
            total.trial.take(charge.one_part_in(TRIAL));
        }
    }
    is_admitted
}

/// Most of a flood is refused, and most above it admitted, with no look at the table of usage.
fn turns_on_usage(total: &Total, rank: Rank, charge: Charge, reserves: &Range<u64>) -> bool {
    let left = charge.headroom.wrapping_sub(total.bucket.owes(charge));
    rank == Rank::JUNIOR || rank == Rank::ANSWERED || reserves.contains(&left)
}

fn turn(cx: &Context, sender: &Sender, rank: Rank, calm_at: u32) -> Turn {
    let turn = Turn(turn_by_usage(cx, sender));
    if rank == Rank::SESSION { turn.with_age(calm_at - sender.session.since) } else { turn }
}

subprogram!(
    fn turn_by_usage(cx: &Context, sender: &Sender) -> u16 {
        let usage = |user| Usage::of(cx.tables(), sender.salt, user).get(cx.flow_time());
        Turn::by_usage(usage(sender.users[0]), usage(sender.users[1])).after(sender.turn).0
    }
);

subprogram!(
    fn record_usage(cx: &Context, sender: &Sender) {
        if sender.pays_bytes && random(BYTES_OF_ONE_USE) >= cx.packet.length {
            return;
        }
        for user in sender.users {
            Usage::of(cx.tables(), sender.salt, user).add_one(cx.flow_time());
        }
    }
);
