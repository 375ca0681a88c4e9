//! The flow tables, which both directions use. See [`filter_common::flow`].

use filter_common::{branchless::wrapped, flow::{Flow, Note, WAYS}};

use crate::{
    maps,
    settings::{HEARD_MASK, OPENED_MASK, SECRET},
    word::{Word, words},
};

/// The set in which a flow's note is, or would be.
pub struct Place {
    ways: &'static [Word; WAYS],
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

    /// The flow's note, if it has not expired.
    #[inline(always)]
    pub fn find(&self, now: u32) -> Option<Found> {
        for way in self.ways {
            let note = Note(way.load());
            if note.is_for(self.hash) && note.expiry() > now {
                return Some(Found { way, note });
            }
        }
        None
    }

    /// The note that expires first, which is the one to replace.
    #[inline(always)]
    fn oldest(&self) -> (&'static Word, Note) {
        let way = &self.ways[filter_common::flow::oldest(|way| Note(self.ways[way].load()))];
        (way, Note(way.load()))
    }

    /// Whether a note may have been pushed out before its time.
    #[inline(always)]
    pub fn is_full(&self, now: u32) -> bool {
        self.oldest().1.expiry() > now
    }

    #[inline(always)]
    pub fn insert(&self, flag: bool, expiry: u32) {
        // A second try, in case another CPU took the same way for another flow.
        for _ in 0..2 {
            let (way, old) = self.oldest();
            if way.compare_and_swap(old.0, Note::new(self.hash, flag, expiry).0) == old.0 {
                return;
            }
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
        let renewed = Note::new(self.note.0, flag, expiry);
        if renewed != self.note {
            // Losing the race means that the note was renewed or replaced just now.
            self.way.compare_and_swap(self.note.0, renewed.0);
        }
    }
}

/// The note of a flow that this host opened.
#[inline(always)]
pub fn opened(flow: &Flow, now: u32) -> Option<Found> {
    let ports = maps::PORTS.get_ptr(0)?;
    // SAFETY: the pointer is to a live map value, and a byte is read whole.
    if unsafe { (&raw const (*ports).opened[index(flow.local_port)]).read_volatile() } == 0 {
        return None;
    }
    Place::in_opened(flow)?.find(now)
}

#[inline(always)]
pub fn open(flow: &Flow, expiry: u32) {
    if let (Some(ports), Some(place)) = (maps::PORTS.get_ptr_mut(0), Place::in_opened(flow)) {
        // SAFETY: the pointer is to a live map value, and a byte is written whole.
        unsafe { (&raw mut (*ports).opened[index(flow.local_port)]).write_volatile(1) };
        place.insert(false, expiry);
    }
}

/// Until when a local UDP port counts as a server's.
#[inline(always)]
pub fn serving_until(port: u16) -> u32 {
    // SAFETY: the pointer is to a live map value, and an aligned 32-bit load is atomic.
    maps::PORTS.get_ptr(0).map_or(0, |ports| unsafe {
        (&raw const (*ports).serving_until[index(port)]).read_volatile()
    })
}

#[inline(always)]
pub fn set_serving_until(port: u16, until: u32) {
    if serving_until(port) != until
        && let Some(ports) = maps::PORTS.get_ptr_mut(0)
    {
        // SAFETY: the pointer is to a live map value, and an aligned 32-bit store is atomic.
        unsafe { (&raw mut (*ports).serving_until[index(port)]).write_volatile(until) };
    }
}

#[inline(always)]
fn index(port: u16) -> usize {
    wrapped::<{ 1 << 16 }>(port.into())
}
