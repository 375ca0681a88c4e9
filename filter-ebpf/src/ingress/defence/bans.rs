//! Counts a source's refusals, and bans it. See [`filter_common::ban`].

use filter_common::{
    address::Address,
    ban::{self, Sentence, Strikes, WAYS},
    branchless::{min, opaque},
    defence::ScopedLimit,
    ledger::Table,
    limit::{Charge, bucket_time},
    rank::Rank,
    sample::Forgetful,
    verdict::{Decision, Reason},
};

use super::{Arrival, Case, hints, out_of_line};
use crate::{buckets::Bucket, ledger, parse::Role, tallies, word::Word};

// These make a ladder's salt key three kinds of bucket.
const SYN_STRIKES: u64 = 0x5555_5555_5555_5555;
const OTHER_STRIKES: u64 = 0xaaaa_aaaa_aaaa_aaaa;
const FINISHED: u64 = u64::MAX;

/// Where a source's ban by one rule is, or would be.
#[derive(Clone, Copy)]
pub struct Place {
    pub set: &'static ledger::Line,
    hash: u64,
    tag: u64,
}

impl Place {
    #[inline(always)]
    pub fn of(arrival: &Arrival, slot: u16) -> Option<Self> {
        let salt = arrival.generation.defence(slot).ladder.salt;
        let hash = ban::hash(salt, arrival.packet.family, source(arrival, slot));
        Some(Self { set: ledger::line(Table::Bans, hash)?, hash, tag: ban::tag(hash, salt) })
    }

    #[inline(always)]
    fn find(&self) -> Option<&'static Word> {
        self.set.as_chunks().0.iter().find(|[tag, _]| tag.load() == self.tag).map(|[_, it]| it)
    }

    #[inline(always)]
    pub fn refuses(&self, arrival: &Arrival, case: Case) -> bool {
        let sentence = Sentence(self.find().map_or(0, Word::load));
        let covers = !sentence.syns_only() || arrival.packet.role == Role::Syn;
        let refuses = covers && sentence.until_ns() > arrival.now_ns;
        if refuses {
            hints::note_own_refusal(arrival, case);
        }
        refuses
    }

    /// Takes over the way whose ban ends first.
    #[inline(always)]
    fn claim(&self, source: Address, now_ns: u64) -> Option<&'static Word> {
        let end = |way: usize| (self.set[way * 2 + 1].load() >> 8) * WAYS as u64 + way as u64;
        let first = opaque(min(min(end(0), end(1)), min(end(2), end(3)))) as usize % WAYS * 2;
        let addresses = ledger::line(Table::BannedAddresses, self.hash)?;
        let old = self.set[first].load();
        if self.set[first].compare_and_swap(old, self.tag) != old {
            return None;
        }
        if Sentence(self.set[first + 1].load()).until_ns() > now_ns {
            tallies::note_evictions(Forgetful::Bans, 1);
        }
        self.set[first + 1].store(0);
        addresses[first].store(source.high);
        addresses[first + 1].store(source.low);
        Some(&self.set[first + 1])
    }
}

#[inline(always)]
fn source(arrival: &Arrival, slot: u16) -> Address {
    arrival.packet.source.masked(arrival.packet.family, &arrival.generation.rule(slot).source_mask)
}

out_of_line! {
    pub fn is_banned(arrival, case) -> u32 {
        let case = Case(case);
        Place::of(arrival, case.slot()).is_some_and(|place| place.refuses(arrival, case)).into()
    }
}

/// Counts a refusal by the limit that the ladder watches.
#[inline(always)]
pub fn strike(arrival: &Arrival, case: u64) {
    if completes_offence(arrival, case) != 0 {
        impose(arrival, Case(case).slot().into());
    }
}

out_of_line! {
    fn completes_offence(arrival, case) -> u32 {
        offends(arrival, Case(case)).is_some().into()
    }
}

/// Succeeds once for each offence, on one CPU.
#[inline(always)]
fn offends(arrival: &Arrival, case: Case) -> Option<()> {
    let (slot, ladder, counted) =
        (case.slot(), &case.defence(arrival).ladder, case.limit(arrival)?);
    let needs_proof = ladder.spoofable == 0;
    let observes = !arrival.generation.outcome(Decision::new(slot, Reason::Banned)).drops();
    let may_be_forged = counted.syns_only == 0 && case.rank() != Rank::CONNECTED;
    if observes || case.rank() == Rank::FOLLOWER || (needs_proof && may_be_forged) {
        return None;
    }

    let kind = if arrival.packet.role == Role::Syn { SYN_STRIKES } else { OTHER_STRIKES };
    let masks = &arrival.generation.rule(slot).source_mask;
    let bucket = arrival.bucket(ladder.salt ^ kind, ladder.strikes_scale as u32, masks)?;
    let meter = bucket.find_or_claim(arrival.now_ns)?.meter;
    let now = bucket_time(arrival.now_ns);
    let mut seen = meter.full_at.load();
    match Strikes(seen).count(now, meter.epoch) {
        0 => {
            let first = Strikes::first(now, ladder.within, meter.epoch).0;
            (meter.full_at.compare_and_swap(seen, first) == seen).then_some(())?;
            seen = first;
        }
        count if count < ladder.after => {
            seen = meter.full_at.fetch_add(Strikes::ONE).wrapping_add(Strikes::ONE);
        }
        _ => {}
    }
    if Strikes(seen).count(now, meter.epoch) < ladder.after
        || (needs_proof && counted.syns_only != 0 && !finishes_handshakes(arrival, slot, counted))
    {
        return None;
    }
    (meter.full_at.compare_and_swap(seen, Strikes::none(now, meter.epoch).0) == seen).then_some(())
}

out_of_line! {
    fn impose(arrival, slot) -> u32 {
        let slot = slot as u16;
        let Some(place) = Place::of(arrival, slot) else { return 0 };
        let claim = || place.claim(source(arrival, slot), arrival.now_ns);
        let Some(word) = place.find().or_else(claim) else { return 0 };
        let ladder = &arrival.generation.defence(slot).ladder;
        let syns_only = arrival.packet.role == Role::Syn;
        word.store(Sentence(word.load()).next(ladder, syns_only, arrival.now_ns).0);
        if let Some([imposed, ..]) = ledger::line(Table::Events, 0) {
            imposed.add(1);
        }
        0
    }
}

/// A second bucket like the source's own for connections, which only finished handshakes drain.
/// Each weighs a quarter more, so it runs past its burst when they alone use four fifths of the
/// limit. Forged SYNs finish nothing, and so never take it there.
#[inline(always)]
fn finished(arrival: &Arrival, slot: u16, counted: &ScopedLimit) -> Option<Bucket> {
    let masks = &arrival.generation.rule(slot).source_mask;
    arrival.bucket(counted.limit.salt.rotate_left(17) ^ FINISHED, counted.limit.scale, masks)
}

#[inline(always)]
pub fn note_finished(arrival: &Arrival, slot: u16) {
    let counted = &arrival.generation.defence(slot).limits[0];
    if counted.syns_only == 0 {
        return;
    }
    let Some(bucket) = finished(arrival, slot, counted) else { return };
    let one = arrival.charge(&counted.limit.rate, 0);
    let (cost, burst) = ((one.cost + one.cost / 4) & !7, one.headroom + one.cost);
    bucket.take(Charge { cost, headroom: burst + burst / 2, ..one }, arrival.now_ns);
}

#[inline(always)]
fn finishes_handshakes(arrival: &Arrival, slot: u16, counted: &ScopedLimit) -> bool {
    let one = arrival.charge(&counted.limit.rate, 0);
    let way = finished(arrival, slot, counted).and_then(|bucket| bucket.find());
    way.is_some_and(|way| way.meter.owes(one) > one.headroom + one.cost)
}
