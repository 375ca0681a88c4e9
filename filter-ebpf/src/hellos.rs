//! The tables of connections whose hello is awaited or past, which both directions use. See
//! [`filter_common::hello`].

use filter_common::{
    branchless::{at, opaque},
    flow::{Flow, Note, TCP_IDLE, WAYS, oldest},
    hello::{AWAITED, HALF_READ, Progress},
    ledger::Table,
    sample::Forgetful,
};

use crate::{
    flows::Place,
    maps,
    settings::{PENDING_MASK, SECRET, region},
    tallies,
    word::{Word, words},
};

/// The set in which a connection's pending note is, or would be.
#[derive(Clone, Copy)]
pub struct Pending {
    ways: &'static [Word; WAYS],
    pub hash: u64,
}

/// A connection that has a pending note.
#[derive(Clone, Copy)]
pub struct Awaited {
    set: Pending,
    way: usize,
}

impl Pending {
    #[inline(always)]
    pub fn of(flow: &Flow) -> Option<Self> {
        Self::by_hash(flow.hash(SECRET.load()))
    }

    #[inline(always)]
    pub fn by_hash(hash: u64) -> Option<Self> {
        Some(Self { ways: words(&maps::PENDING, hash as u32 & PENDING_MASK.load())?, hash })
    }

    #[inline(always)]
    pub fn find(self) -> Option<Awaited> {
        let way = self.ways.iter().position(|way| Note(way.load()).is_for(self.hash))?;
        Some(Awaited { set: self, way: opaque(way as u64) as usize })
    }

    #[inline(always)]
    pub fn has_note(self) -> bool {
        self.ways.iter().any(|way| Note(way.load()).is_for(self.hash))
    }

    /// Never takes the place of a hello that is half read, whose rest would then pass unseen.
    #[inline(always)]
    pub fn claim(self, now: u32) -> Option<Awaited> {
        let way = oldest(self.hash, |way| Note(self.ways[way].load()).expiry().into());
        let old = Note(at(self.ways, way).load());
        if old.flag() && old.expiry() > now {
            return None;
        }
        tallies::estimate_eviction(Forgetful::Hellos, self.hash, || old.expiry() > now);
        // A note that is lost in a race only leaves its hello unfollowed.
        let awaited = Awaited { set: self, way };
        awaited.keep(false, now);
        Some(awaited)
    }

    /// Where the note that its hello is past is, or would be.
    #[inline(always)]
    pub fn greeted(self) -> Option<Place> {
        Place::in_ledger(Table::Greeted, self.hash)
    }

    #[inline(always)]
    pub fn greet(self, now: u32) {
        if let Some(place) = self.greeted().filter(|place| place.find(0).is_none()) {
            place.insert(false, now + TCP_IDLE);
        }
    }
}

impl Awaited {
    #[inline(always)]
    pub fn progress(self) -> Option<&'static mut Progress> {
        let set = u64::from(self.set.hash as u32 & PENDING_MASK.load());
        let index = region(Table::Hellos).line(set * WAYS as u64 + self.way as u64);
        // SAFETY: the value outlives this run, and any bits are a valid `Progress`. Only the
        // connection's own packets come here, and two at once can confuse nothing but it.
        unsafe { maps::LEDGER.get(0)?.look_up::<Progress>(index).as_mut() }
    }

    #[inline(always)]
    pub fn has_expired(self, now: u32) -> bool {
        Note(self.note().load()).expiry() <= now
    }

    #[inline(always)]
    pub fn keep(self, is_half_read: bool, now: u32) {
        let expiry = now + if is_half_read { HALF_READ } else { AWAITED };
        self.note().store(Note::new(self.set.hash, is_half_read, expiry).0);
    }

    #[inline(always)]
    pub fn forget(self) {
        self.note().store(0);
    }

    #[inline(always)]
    fn note(self) -> &'static Word {
        at(self.set.ways, self.way)
    }
}
