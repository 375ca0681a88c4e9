//! Challenges a SYN, and takes the answer. See [`filter_common::challenge`].

use filter_common::{
    challenge::{Cookie, Note, Stage, digest, syn_hash},
    flow::oldest,
    generation::Budget,
    ledger::Table,
    rank::Rank,
    verdict::{Decision, Reason},
};

use super::{Arrival, Case, out_of_line};
use crate::{answer, ledger, meter, settings::SECRET, word::Word};

/// The set in which a SYN's note is, or would be.
#[derive(Clone, Copy)]
pub struct Place {
    pub ways: &'static ledger::Line,
    hash: u64,
    now_ns: u64,
}

impl Place {
    #[inline(always)]
    fn of(arrival: &Arrival, digest: u32) -> Option<Self> {
        let hash = syn_hash(arrival.packet.inbound_flow().hash(SECRET.load()), digest);
        Some(Self { ways: ledger::line(Table::Challenges, hash)?, hash, now_ns: arrival.now_ns })
    }

    #[inline(always)]
    pub fn of_syn(arrival: &Arrival) -> Option<Self> {
        Self::of(arrival, digest(arrival.segment()?.sequence))
    }

    #[inline(always)]
    fn find(&self) -> Option<&'static Word> {
        self.ways.iter().find(|way| Note(way.load()).is_for(self.hash, self.now_ns))
    }

    /// The SYN's rank, if its source is not proven.
    #[inline(always)]
    pub fn rank(self) -> Rank {
        self.find().map_or(Rank::SUSPECT, |way| Note(way.load()).rank(self.now_ns))
    }

    #[inline(always)]
    fn oldest(&self) -> &'static Word {
        &self.ways[oldest(self.hash, |way| Note(self.ways[way].load()).youth(self.now_ns))]
    }

    /// A note that is lost in a race costs its client one more try.
    #[inline(always)]
    fn write(&self, way: &Word, stage: Stage) {
        way.store(Note::new(self.hash, stage, self.now_ns).0);
    }
}

/// Decides on a SYN that a limit refused for its rank.
#[inline(always)]
pub fn challenge(arrival: &Arrival, case: u64) -> u32 {
    let challenged = Decision::new(Case(case).slot(), Reason::Challenged);
    if !arrival.generation.outcome(challenged).drops() {
        return challenged.0;
    }
    if note_challenge(arrival, 0) == 0 {
        return Decision::new(challenged.rule(), Reason::ChallengeBudget).0;
    }
    if send_challenge(arrival, make_cookie(arrival, 0).into()) == 0 {
        return Case(case).refusal(arrival).0;
    }
    challenged.0
}

out_of_line! {
    /// Returns 1 if the budget allows a challenge. The note is made either way.
    fn note_challenge(arrival, _) -> u32 {
        if let Some(place) = Place::of_syn(arrival)
            && place.find().is_none()
        {
            let way = place.oldest();
            if Note(way.load()).age(arrival.now_ns) >= Note::HOLD {
                place.write(way, Stage::Challenged);
            }
        }
        meter::spend(arrival.generation, Budget::Challenges as u32, arrival.now_ns).into()
    }
}

out_of_line! {
    fn make_cookie(arrival, _) -> u32 {
        let Some(syn) = arrival.segment() else { return 0 };
        let (key, flow) = (&arrival.generation.cookie_key, arrival.packet.inbound_flow());
        Cookie::new(key, &flow, digest(syn.sequence), arrival.now_ns).0
    }
}

out_of_line! {
    fn send_challenge(arrival, cookie) -> u32 {
        answer::acknowledge(arrival.ctx, arrival.packet, cookie as u32).is_some().into()
    }
}

out_of_line! {
    /// Returns 1 if the packet returns a cookie.
    pub fn take_answer(arrival, _) -> u32 {
        let Some(reset) = arrival.segment().filter(|it| it.resets()) else { return 0 };
        let (cookie, flow) = (Cookie(reset.sequence), arrival.packet.inbound_flow());
        if !cookie.is_valid(&arrival.generation.cookie_key, &flow, arrival.now_ns) {
            return 0;
        }
        if let Some(place) = Place::of(arrival, cookie.digest()) {
            match place.find() {
                Some(way) if Note(way.load()).is(Stage::Spent) => {}
                Some(way) => place.write(way, Stage::Answered),
                None => place.write(place.oldest(), Stage::Answered),
            }
        }
        1
    }
}

out_of_line! {
    /// A host whose address was forged answers too, so an answer admits one SYN and no more.
    pub fn spend_cookie(arrival, _) -> u32 {
        if let Some(place) = Place::of_syn(arrival)
            && let Some(way) = place.find()
        {
            place.write(way, Stage::Spent);
        }
        0
    }
}
