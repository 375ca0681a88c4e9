//! Looks a source up in all the tables at once.
//!
//! A forged source misses the cache in every one, and a miss costs more than a whole step. Begun
//! together, the misses overlap.

use filter_common::{defence::Scope, flow::flow_time, rank::Rank};

use super::{
    Arrival, Case, bans, buckets, challenge,
    hints::{self, Outlook},
    out_of_line,
};
use crate::{
    buckets::Buckets,
    parse::Role,
    proofs::{self, Connection},
};

/// From the top: an outlook, whether the source is banned, and a rank.
#[derive(Clone, Copy)]
pub struct Survey(u32);

impl Survey {
    const BANNED: u32 = 1 << 8;
    const OUTLOOK_SHIFT: u32 = 9;

    #[inline(always)]
    pub fn of(arrival: &Arrival, case: Case) -> Self {
        Self(survey(arrival, case.0))
    }

    /// By its source and its challenge. A segment's connection is not looked at.
    #[inline(always)]
    pub fn rank(self) -> Rank {
        Rank(self.0 as u8)
    }

    #[inline(always)]
    pub fn is(self, outlook: Outlook) -> bool {
        self.0 >> Self::OUTLOOK_SHIFT == outlook as u32
    }

    /// Under [`Outlook::Pressed`] the ban has not been looked up.
    #[inline(always)]
    pub fn is_banned(self) -> bool {
        self.0 & Self::BANNED != 0
    }
}

out_of_line! {
    fn survey(arrival, case) -> u32 {
        look_up(arrival, Case(case))
    }
}

#[inline(always)]
fn look_up(arrival: &Arrival, case: Case) -> u32 {
    let (packet, defence) = (arrival.packet, case.defence(arrival));
    let outlook = hints::outlook(arrival, case);
    // Asking again each time keeps it off the stack.
    let is_segment = || matches!(packet.role, Role::Segment | Role::Close | Role::SynAck);

    // These take a call each to find, so none is read until the last is found.
    let ban = (outlook != Outlook::Pressed && defence.ladder.after != 0)
        .then(|| bans::Place::of(arrival, case.slot()));
    let ranks = arrival.generation.keeps_proofs != 0
        && (!is_segment() || case.defence(arrival).limits_segments != 0);
    let proof = ranks.then(|| proofs::place(arrival.generation, packet.family, packet.source));
    let is_challenged = packet.role == Role::Syn && case.defence(arrival).challenges != 0;
    let note = is_challenged.then(|| challenge::Place::of_syn(arrival));
    let (ban, proof, note) = (ban.flatten(), proof.flatten(), note.flatten());
    if proof.is_some() && is_segment() {
        Connection::new(&packet.inbound_flow(), 0).touch();
    }
    ban.map(|it| it.set[0].load());
    proof.map(|it| it.ways[0].load());
    note.map(|it| it.ways[0].load());
    if outlook != Outlook::Pressed {
        let of = |scope: Scope| buckets::of_scope(arrival, case, scope as u32);
        let [for_source, for_subnet] =
            case.defence(arrival).lines[usize::from(packet.role == Role::Syn)];
        touch(of(Scope::Source), for_source);
        touch(of(Scope::Subnet), for_subnet);
    }

    let rank = match (
        proof.is_some_and(|it| it.find(flow_time(arrival.now_ns)).is_some()),
        is_segment(),
    ) {
        (true, true) => Rank::FAMILIAR,
        (true, false) => Rank::PROVEN,
        (false, true) => Rank::STRAY,
        (false, false) => note.map_or(Rank::NEWCOMER, challenge::Place::rank),
    };
    u32::from(rank.0)
        | (outlook as u32) << Survey::OUTLOOK_SHIFT
        | if ban.is_some_and(|it| it.refuses(arrival, case)) { Survey::BANNED } else { 0 }
}

/// `wanted` has a bit for each bucket.
#[inline(always)]
fn touch(buckets: Buckets, wanted: u16) {
    for nth in 0..3 {
        if wanted >> nth & 1 != 0 {
            buckets.touch(nth);
        }
    }
}
