//! The flow tables, which both directions use. See [`filter_common::flow`].

use filter_common::{
    flow::{Flow, Note, WAYS},
    ledger::Table,
    sample::Forgetful,
};

use crate::{
    ledger, maps,
    settings::{HEARD_MASK, OPENED_MASK, SECRET},
    tallies,
    word::{Field, Word, words},
};

/// The set in which a flow's note is, or would be.
#[derive(Clone, Copy)]
pub struct Place {
    pub ways: &'static [Word; WAYS],
    hash: u64,
}

impl Place {
    #[inline(always)]
    pub fn in_opened(flow: &Flow) -> Option<Self> {
        let hash = flow.hash(SECRET.load());
        Some(Self { ways: words(&maps::OPENED, hash as u32 & OPENED_MASK.load())?, hash })
    }

    #[inline(always)]
    pub fn in_heard(flow: &Flow) -> Option<Self> {
        let hash = flow.hash(SECRET.load());
        Some(Self { ways: words(&maps::HEARD, hash as u32 & HEARD_MASK.load())?, hash })
    }

    #[inline(always)]
    pub fn in_ledger(table: Table, hash: u64) -> Option<Self> {
        Some(Self { ways: ledger::line(table, hash)?, hash })
    }

    /// The flow's note, if it has not expired.
    #[inline(always)]
    pub fn find(&self, now: u32) -> Option<Found> {
        self.find_by(32, now)
    }

    /// The same, by the first `bits` of the fingerprint.
    #[inline(always)]
    pub fn find_by(&self, bits: u32, now: u32) -> Option<Found> {
        for way in self.ways {
            let note = Note(way.load());
            if note.agrees_with(self.hash, bits) && note.expiry() > now {
                return Some(Found { way, note });
            }
        }
        None
    }

    /// The note that expires first, which is the one to replace.
    #[inline(always)]
    fn oldest(&self) -> (&'static Word, Note) {
        let expiry = |way: usize| Note(self.ways[way].load()).expiry().into();
        let way = &self.ways[filter_common::flow::oldest(self.hash, expiry)];
        (way, Note(way.load()))
    }

    /// Whether a note may have been pushed out before its time.
    #[inline(always)]
    pub fn is_full(&self, now: u32) -> bool {
        self.oldest().1.expiry() > now
    }

    #[inline(always)]
    pub fn insert(&self, flag: bool, expiry: u32) -> Replaced {
        // A second try, in case another CPU took the same way for another flow.
        for _ in 0..2 {
            let (way, old) = self.oldest();
            if way.compare_and_swap(old.0, Note::new(self.hash, flag, expiry).0) == old.0 {
                return Replaced(old);
            }
        }
        Replaced(Note(0))
    }
}

pub struct Replaced(Note);

impl Replaced {
    /// Counts it as an eviction, unless it had expired.
    #[inline(always)]
    pub fn tally(self, table: Forgetful, now: u32) {
        if self.0.expiry() > now {
            tallies::note_evictions(table, 1);
        }
    }
}

pub struct Found {
    way: &'static Word,
    pub note: Note,
}

impl Found {
    /// Writes at most once a second for a busy flow.
    #[inline(always)]
    pub fn renew(&self, flag: bool, expiry: u32) {
        self.rewrite(self.note.0, flag, expiry);
    }

    /// Returns false if another CPU has changed the note.
    #[inline(always)]
    pub fn remove(&self) -> bool {
        self.way.compare_and_swap(self.note.0, 0) == self.note.0
    }

    #[inline(always)]
    pub fn rewrite(&self, hash: u64, flag: bool, expiry: u32) {
        let renewed = Note::new(hash, flag, expiry);
        if renewed != self.note {
            // Losing the race means that the note was renewed or replaced just now.
            self.way.compare_and_swap(self.note.0, renewed.0);
        }
    }
}

/// The note of a flow that this host opened.
#[inline(always)]
pub fn opened(port: &Port, now: u32, flow: impl FnOnce() -> Option<Flow>) -> Option<Found> {
    if port.opened.get() == 0 {
        return None;
    }
    Place::in_opened(&flow()?)?.find(now)
}

/// [`filter_common::flow::Port`], as CPUs share it. Each field stands by itself, and losing a
/// race for one only miscounts a newcomer.
#[repr(C)]
pub struct Port {
    pub opened: Field,
    pub serving_until: Field,
    pub crowded_until: Field,
    pub newcomers: Field,
}

#[inline(always)]
pub fn port(number: u16) -> Option<&'static Port> {
    const { assert!(size_of::<Port>() == size_of::<filter_common::flow::Port>()) };
    // SAFETY: the layouts are the same, and the kernel keeps the value as long as the program.
    maps::PORTS.get_ptr_mut(number.into()).map(|port| unsafe { &*port.cast() })
}
